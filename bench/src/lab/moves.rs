//! Nodes that keep a payload for each key, and how long it takes one to hand that over.

use std::{
    fs,
    net::Ipv4Addr,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use ringway::{Client, ClientOptions, Event, Id, Message, Range, stateful};
use ringway_loadgen::{Ending, Hooks, Outcome, Plan, Protocol, Rate, key};
use ringway_testbed::Site;
use tempfile::TempDir;

use super::{Lab, Process, visits::VisitsNode, wait_until};
use crate::data::{Figures, figures};

/// Requests a second for the keys that move. As many again are for those that stay.
pub const MOVING_RATE: u64 = 20_000;

const MIB: f64 = (1 << 20) as f64;

/// How much state there is.
#[derive(Clone, Copy)]
pub struct Cargo {
    pub keys: usize,
    /// For each key, at least 8.
    pub bytes: usize,
}

impl Cargo {
    /// The state of the key with this number, which starts with that and does not compress.
    pub fn state(self, number: u32) -> Vec<u8> {
        let mut state = vec![0; self.bytes];
        fastrand::Rng::with_seed(number.into()).fill(&mut state);
        state[..8].copy_from_slice(&u64::from(number).to_le_bytes());
        state
    }

    /// Whether a reply showed its key's state, if there was one.
    pub fn has_state(outcome: &Outcome) -> Option<bool> {
        let Ending::Replied(reply) = outcome.ending else { return None };
        Some(reply.payload == u64::from(outcome.key).to_le_bytes())
    }

    /// The figures of a move that took this long.
    pub fn figures(self, took: Duration) -> Figures {
        let seconds = took.as_secs_f64();
        figures([
            ("seconds", seconds),
            ("mib_per_second", (self.keys * self.bytes) as f64 / MIB / seconds),
            ("ns_per_key", seconds * 1e9 / self.keys as f64),
        ])
    }
}

/// Is one of the nodes. A payload becomes its key's state, and each reply has the start of that.
pub fn serve(settings: VisitsNode) -> Result<()> {
    let stop = SigSet::from(Signal::SIGTERM);
    stop.thread_block()?;
    let keep = |state: &mut Vec<u8>, message: Message| {
        if !message.payload().is_empty() {
            *state = message.payload().into();
        }
        message.reply(state.get(..8).unwrap_or_default());
    };
    let node = settings.builder().handler(move |_| stateful(keep)).start()?;
    let mut events = node.events()?;
    thread::spawn(move || {
        while let Ok(event) = events.recv() {
            match event {
                Event::RangeGained { range, .. } => {
                    println!("gained {} {}", range.start, range.end)
                }
                Event::StateTaken { keys, .. } => {
                    println!("took {keys} {}", wall_clock().as_nanos())
                }
                other => println!("{other:?}"),
            }
        }
    });
    stop.wait()?;
    Ok(node.leave()?)
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The two words after `first` in each line of a node's log that starts with that.
fn said(process: &Process, first: &str) -> Vec<(String, String)> {
    let log = process.log();
    let lines = log.lines().filter_map(|line| line.strip_prefix(first)?.trim().split_once(' '));
    lines.map(|(one, other)| (one.into(), other.into())).collect()
}

/// A ring of such nodes, which may use every core.
pub struct Keepers {
    pub nodes: Vec<Process>,
    sites: Vec<Site>,
    flags: &'static [&'static str],
    secret: String,
    directory: TempDir,
}

impl Keepers {
    pub fn start(lab: &Lab, count: usize, flags: &'static [&'static str]) -> Result<Keepers> {
        let (directory, secret) = (TempDir::new()?, ringway::generate_key());
        let mut keepers =
            Keepers { nodes: Vec::new(), sites: Vec::new(), flags, secret, directory };
        (0..count).try_for_each(|_| keepers.add(lab)).map(|()| keepers)
    }

    /// Starts one more, and waits until it serves.
    pub fn add(&mut self, lab: &Lab) -> Result<()> {
        let Keepers { nodes, sites, flags, secret, directory } = self;
        let (name, host) = (format!("node-{}", nodes.len()), Ipv4Addr::LOCALHOST.into());
        let site = Site::new(name, host, directory.path(), secret, sites.first())?;
        let mut command = VisitsNode::command("keeper", &site, sites.first())?;
        nodes.push(Process::start(command.args(*flags), &lab.cores)?);
        sites.push(site);
        wait_until("the node serves", nodes, || !said(&nodes[nodes.len() - 1], "gained").is_empty())
    }

    /// Sealed requests that change no state, for so many `keys`.
    pub fn plan(&self, rate: u64, keys: u32) -> Result<Plan> {
        let protocol = Protocol::Sealed(ringway::Keyring::parse(&self.secret)?);
        let rate = Rate::PerSecond(rate);
        Ok(Plan { protocol, rate, size: 0, keys, ..Plan::new(self.sites[0].client) })
    }

    /// Sends each key a payload, and checks that its reply starts its state.
    pub fn visit(&self, numbers: &[u32], payload: impl Fn(u32) -> Vec<u8>) -> Result<()> {
        let keys = Some(ringway::Keyring::parse(&self.secret)?);
        let options = ClientOptions { keys, ..ClientOptions::default() };
        let client = Client::connect_with(self.sites[0].client, options)?;
        for numbers in numbers.chunks(256) {
            let replies = client.request_many(numbers.iter().map(|&it| (key(it), payload(it))));
            for (reply, &number) in replies.iter().zip(numbers) {
                let has_state = reply?.payload == u64::from(number).to_le_bytes();
                ensure!(has_state, "key {number} lost its state");
            }
        }
        Ok(())
    }
}

/// Fills the second of two nodes, and has it leave. Checks that every key's state has arrived.
pub fn leave(lab: &Lab, cargo: Cargo, is_loaded: bool) -> Result<Figures> {
    // Only one node is filled, so the balancer would move some of its keys before the leave.
    let keepers = Keepers::start(lab, 2, &["--stay-put"])?;
    let giver = &keepers.nodes[1];
    let range = |(start, end): (String, String)| Ok(Range::new(start.parse()?, end.parse()?));
    let ranges = said(giver, "gained").into_iter().map(range).collect::<Result<Vec<_>>>()?;
    let moves = |number: u32| ranges.iter().any(|range| range.contains(Id::of_key(&key(number))));
    let numbers: Vec<u32> = (0..).filter(|&number| moves(number)).take(cargo.keys).collect();

    let empty = giver.resident_bytes()?;
    keepers.visit(&numbers, |number| cargo.state(number))?;
    let state_bytes = giver.resident_bytes()? - empty;

    let keys = numbers.last().context("there are no keys")? + 1;
    let plan = Plan { duration: Duration::from_secs(3600), ..keepers.plan(2 * MOVING_RATE, keys)? };
    let (stop, outcomes) = (AtomicBool::new(!is_loaded), Mutex::new(Vec::new()));
    let record = |outcome: &Outcome| {
        let is_right = Cargo::has_state(outcome) == Some(true);
        if moves(outcome.key) {
            let latency = outcome.ended - outcome.due;
            outcomes.lock().expect("no holder panics").push((outcome.due, latency, is_right));
        }
    };
    let (began, took, peaks) = thread::scope(|scope| {
        let hooks = Hooks { stop: Some(&stop), outcome: Some(&record), progress: None };
        let load = scope.spawn(move || ringway_loadgen::run(&plan, hooks));
        thread::sleep(Duration::from_millis(300));
        let timed = time_leave(&keepers.nodes, cargo);
        stop.store(true, Ordering::Relaxed);
        load.join().expect("the generator does not panic")?;
        timed
    })?;
    keepers.visit(&numbers, |_| Vec::new())?;

    let mut figures = cargo.figures(took);
    for (name, peak) in ["taker_extra_mib", "giver_extra_mib"].into_iter().zip(peaks) {
        figures.insert(name.into(), (peak - state_bytes) / MIB);
    }
    let outcomes = outcomes.into_inner().expect("no holder panics");
    let during = outcomes.iter().filter(|(due, ..)| (began..began + took).contains(due));
    let mut latencies: Vec<_> = during.map(|&(_, latency, _)| latency).collect();
    latencies.sort_unstable();
    if let Some(p99) = latencies.get(latencies.len() * 99 / 100) {
        figures.insert("p99_ms".into(), p99.as_secs_f64() * 1e3);
        figures.insert("failed".into(), outcomes.iter().filter(|it| !it.2).count() as f64);
    }
    Ok(figures)
}

/// Returns when the signal was sent, how long it was until the taker had all, and each node's most
/// memory until then.
fn time_leave(nodes: &[Process], cargo: Cargo) -> Result<(Instant, Duration, Vec<f64>)> {
    for node in nodes {
        fs::write(node.proc("clear_refs"), "5").context("cannot reset a peak of memory")?;
    }
    let earlier = said(&nodes[0], "took").len();
    let (began, began_by_wall) = (Instant::now(), wall_clock());
    nodes[1].signal(Signal::SIGTERM)?;
    let (mut ended, mut peaks) = (None, vec![0.0; nodes.len()]);
    wait_until("the state has moved", nodes, || {
        for (peak, node) in peaks.iter_mut().zip(nodes) {
            *peak = node.peak_bytes().unwrap_or(*peak);
        }
        let taken = &said(&nodes[0], "took")[earlier..];
        let keys: usize = taken.iter().filter_map(|(keys, _)| keys.parse::<usize>().ok()).sum();
        ended = taken.last().and_then(|(_, at)| at.parse().ok()).filter(|_| keys >= cargo.keys);
        ended.is_some()
    })?;
    Ok((began, Duration::from_nanos(ended.unwrap_or_default()) - began_by_wall, peaks))
}
