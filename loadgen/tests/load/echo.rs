use std::{
    net::{SocketAddr, UdpSocket},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use ringway_loadgen::{
    Distribution, Ending, Error, Hooks, Outcome, Plan, Progress, Protocol, Rate, Report, run,
};

/// An echo that returns each datagram as often as `treat` says, given its number and its bytes.
fn echo(mut treat: impl FnMut(u64, &mut [u8]) -> usize + Send + 'static) -> SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&socket).set_recv_buffer_size(8 << 20).unwrap();
    let address = socket.local_addr().unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 2048];
        for number in 0.. {
            let (length, sender) = socket.recv_from(&mut buffer).unwrap();
            for _ in 0..treat(number, &mut buffer[..length]) {
                socket.send_to(&buffer[..length], sender).unwrap();
            }
        }
    });
    address
}

fn plan(target: SocketAddr, requests: u64) -> Plan {
    Plan { protocol: Protocol::Echo, batch: Some(1), ..super::plan(target, requests) }
}

fn report(plan: &Plan) -> Report {
    let report = run(plan, Hooks::default()).unwrap();
    assert_eq!(report.sent, report.replied + report.failed + report.lost, "{report:?}");
    report
}

#[test]
fn a_stall_shows_in_the_latency_of_all_that_were_due_during_it() {
    let target = echo(|number, _| {
        thread::sleep(Duration::from_millis(if number == 0 { 400 } else { 0 }));
        1
    });
    let report = report(&plan(target, 200));
    assert_eq!((report.sent, report.replied, report.mismatched), (200, 200, 0));
    assert!(report.latency_us.p50 > 290_000.0, "{report:?}");
}

#[test]
fn the_generators_own_stall_counts_as_latency_and_is_owned_up_to() {
    let stall = |progress: Progress| {
        thread::sleep(Duration::from_millis(if progress.sent < 200 { 300 } else { 0 }));
    };
    let hooks = Hooks { progress: Some(&stall), ..Hooks::default() };
    let report = run(&plan(echo(|_, _| 1), 200), hooks).unwrap();
    assert!(report.latency_us.p90 > 100_000.0 && report.generator.lag_us.p90 > 100_000.0);
    assert!(report.generator.limit.is_some(), "{report:?}");
}

#[test]
fn lost_changed_and_repeated_replies_are_counted() {
    let target = echo(|number, bytes| {
        bytes[20] ^= u8::from(number % 10 == 1);
        [0, 1, 2].get(number as usize % 10).copied().unwrap_or(1)
    });
    let report = report(&Plan { timeout: Duration::from_secs(2), ..plan(target, 100) });
    assert_eq!((report.lost, report.mismatched, report.unexpected), (10, 10, 10));
}

#[test]
fn the_highest_rate_does_not_drown_a_slow_server() {
    let target = echo(|_, _| {
        thread::sleep(Duration::from_millis(2));
        1
    });
    let duration = Duration::from_millis(800);
    let report = report(&Plan { rate: Rate::Max, duration, ..plan(target, 1) });
    // The server can take 400 in that time, and a full window would add 512.
    assert!(report.lost == 0 && report.sent < 700, "{report:?}");
}

#[test]
fn an_impossible_rate_is_blamed_on_the_generator() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let timeout = Duration::from_millis(10);
    let report = report(&Plan { timeout, ..plan(silent.local_addr().unwrap(), 200_000_000) });
    assert_eq!(report.sent + report.generator.unsent, 200_000_000);
    assert!(report.generator.limit.is_some_and(|why| why.contains("requested rate")));
}

#[test]
fn threads_share_the_rate_and_batches_keep_to_their_bound() {
    let target = echo(|_, bytes| usize::from(bytes.len() <= 4 * 64));
    let replies = AtomicU64::new(0);
    let count = |outcome: &Outcome<'_>| {
        assert!(matches!(outcome.ending, Ending::Replied(_)) && outcome.key < 10);
        replies.fetch_add(1, Relaxed);
    };
    // All are due within a microsecond, so they must be packed.
    let plan = Plan {
        rate: Rate::PerSecond(500_000_000),
        duration: Duration::from_micros(1),
        threads: 3,
        batch: Some(4),
        keys: 10,
        distribution: Distribution::Zipf(1.0),
        ..plan(target, 1)
    };
    let report = run(&plan, Hooks { outcome: Some(&count), ..Hooks::default() }).unwrap();
    assert_eq!((report.sent, replies.into_inner()), (500, 500));
    assert!(report.messages_per_second > 3.0 * report.datagrams_per_second, "{report:?}");
}

#[test]
fn a_stopped_run_waits_for_its_replies() {
    let stop = AtomicBool::new(false);
    let stop_soon = |progress: Progress| stop.store(progress.sent > 10, Relaxed);
    let hooks = Hooks { stop: Some(&stop), progress: Some(&stop_soon), outcome: None };
    let plan = Plan { duration: Duration::from_secs(3600), ..plan(echo(|_, _| 1), 50) };
    let report = run(&plan, hooks).unwrap();
    assert!(report.sent > 10 && report.replied == report.sent, "{report:?}");
    assert_eq!(report.generator.unsent, 0);
}

#[test]
fn a_closed_port_is_named() {
    // Connected elsewhere, it holds the port and takes nothing from the generator.
    let closed = UdpSocket::bind("127.0.0.1:0").unwrap();
    let target = closed.local_addr().unwrap();
    closed.connect(target).unwrap();
    for protocol in [Protocol::Plain, Protocol::Echo] {
        let plan = Plan { protocol, timeout: Duration::from_secs(1), ..plan(target, 100) };
        let error = run(&plan, Hooks::default()).unwrap_err().to_string();
        assert!(
            error.contains("nothing listens") && error.contains(&target.to_string()),
            "{error}"
        );
    }
}

#[test]
fn a_bad_plan_names_its_field() {
    let good = || plan(echo(|_, _| 1), 1);
    for (field, plan) in [
        ("size", Plan { size: 1 << 20, ..good() }),
        ("size", Plan { size: 7, ..good() }),
        ("batch", Plan { batch: Some(0), ..good() }),
        ("threads", Plan { threads: 0, ..good() }),
        ("keys", Plan { keys: 0, ..good() }),
        ("keys", Plan { keys: u32::MAX, distribution: Distribution::Zipf(1.0), ..good() }),
        ("rate", Plan { rate: Rate::PerSecond(0), ..good() }),
        ("distribution", Plan { distribution: Distribution::Zipf(f64::NAN), ..good() }),
        ("duration", Plan { duration: Duration::ZERO, ..good() }),
        ("timeout", Plan { timeout: Duration::MAX, ..good() }),
    ] {
        let error = run(&plan, Hooks::default()).unwrap_err();
        assert!(matches!(&error, Error::BadPlan(why) if why.starts_with(field)), "{error}");
    }
}

#[test]
fn rates_and_distributions_are_read_as_people_type_them() {
    for text in ["20000", "20_000", "2e4", " 20000 "] {
        assert_eq!(text.parse(), Ok(Rate::PerSecond(20_000)));
    }
    assert_eq!("MAX".parse(), Ok(Rate::Max));
    assert!(["0", "-1", "inf", "nan", "fast"].iter().all(|text| text.parse::<Rate>().is_err()));
    assert_eq!("Zipf:0.9".parse(), Ok(Distribution::Zipf(0.9)));
    assert!("normal".parse::<Distribution>().is_err());
}
