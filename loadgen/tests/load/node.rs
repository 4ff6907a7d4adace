use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use ringway::{Builder, Node};
use ringway_loadgen::{Ending, Hooks, Outcome, Plan, Progress, Protocol, Rate, run};
use ringway_proto::seal::Keyring;
use tempfile::TempDir;

use super::plan;

fn keys() -> Keyring {
    Keyring::new([7; 32])
}

fn start(finish: fn(Builder) -> Builder) -> (SocketAddr, Node, TempDir) {
    let directory = TempDir::new().unwrap();
    let any: SocketAddr = "127.0.0.1:0".parse().unwrap();
    let builder = Node::builder().init(true).keys(keys()).data_dir(directory.path());
    let builder = builder.name("only").listen(any).advertise(any).client(any).shards(2);
    let node = finish(builder).start().unwrap();
    node.wait_ready(Duration::from_secs(30)).unwrap();
    (node.addresses().client.unwrap(), node, directory)
}

#[test]
fn every_request_is_echoed_plain_and_sealed_at_any_size() {
    let (target, _node, _directory) = start(Builder::echo);
    let check = |outcome: &Outcome<'_>| {
        assert!(matches!(outcome.ending, Ending::Replied(answer) if answer.owner == "only"));
    };
    for protocol in [Protocol::Plain, Protocol::Sealed(keys())] {
        for size in [0, 64, 16_384, 1 << 20] {
            let plan = Plan { protocol: protocol.clone(), size, threads: 2, ..plan(target, 10) };
            let report = run(&plan, Hooks { outcome: Some(&check), ..Hooks::default() }).unwrap();
            assert_eq!((report.replied, report.mismatched, report.hops), (10, 0, vec![10]));
        }
        let plan = Plan { protocol, rate: Rate::Max, ..plan(target, 1) };
        let report = run(&plan, Hooks::default()).unwrap();
        assert_eq!((report.replied, report.mismatched, report.unexpected), (report.sent, 0, 0));
    }
}

#[test]
fn with_a_batch_of_one_requests_do_not_wait_to_share_datagrams() {
    let (target, _node, _directory) = start(Builder::echo);
    // It ends by count, since in a short time one stall could hold back most of the requests.
    let (duration, stop) = (Duration::from_secs(60), AtomicBool::new(false));
    let plan = Plan { rate: Rate::Max, batch: Some(1), duration, ..plan(target, 1) };
    let count = |progress: Progress| stop.store(progress.sent >= 20_000, Relaxed);
    let hooks = Hooks { stop: Some(&stop), progress: Some(&count), outcome: None };
    let report = run(&plan, hooks).unwrap();
    // The flow's window still packs what it holds back.
    assert!(report.datagrams_per_second > 0.5 * report.sent_per_second, "{report:?}");
}

#[test]
fn several_clients_take_turns_and_each_hears_its_replies() {
    let (target, _node, _directory) = start(Builder::echo);
    let protocol = Protocol::Sealed(keys());
    let plan = Plan { protocol, clients: 20, batch: Some(1), ..plan(target, 200) };
    let report = run(&plan, Hooks::default()).unwrap();
    assert_eq!((report.replied, report.mismatched, report.unexpected), (200, 0, 0));
}

#[test]
fn errors_are_counted_by_name() {
    let (target, _node, _directory) = start(|builder| builder);
    let report = run(&plan(target, 20), Hooks::default()).unwrap();
    assert_eq!((report.failed, report.errors), (20, [("no_handler", 20)].into()));
}
