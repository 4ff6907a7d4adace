//! A node that embeds ringway, logs each call of its handler, and sends requests of its own.

use std::{
    alloc::System,
    fs::File,
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use cap::Cap;
use ringway::{
    Client, Consistency, Epoch, Event, Io, Keyring, Message, Node, Pinning, Range, ShardMetrics,
};
use serde::{Deserialize, Serialize};

use crate::{history::Call, network::address, now};

/// Counts the bytes in use, so that a soak can tell a leak from buffers that become resident.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

pub const PORT: u16 = 7420;
/// The keys whose history is kept. Each node asks for them in turn.
pub const KEYS: u64 = 64;
pub const CLIENT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 7410);
const REQUEST_GAP: Duration = Duration::from_millis(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const REPORT_GAP: Duration = Duration::from_millis(50);

#[derive(Clone, Default, clap::Args)]
pub struct Settings {
    pub host: usize,
    pub hosts: usize,
    /// Numbers the processes of a scenario.
    pub process: u64,
    /// CPU time that the handler spends on each message of a flood.
    pub work_micros: u64,
    pub dir: PathBuf,
    pub io: Io,
    #[arg(long)]
    pub available: bool,
}

/// What a node says about itself, many times a second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub at: Duration,
    pub wall_clock: Duration,
    pub unready: Option<String>,
    pub ranges: Vec<(Range, Epoch)>,
    pub lease_left: Option<Duration>,
    pub members: usize,
    pub arbiters: usize,
    pub failures_tolerated: usize,
    pub replied: u64,
    pub unanswered: u64,
    /// The time that the replies took together.
    pub waited: Duration,
    pub dropped: u64,
    /// Datagrams that its shards have read.
    pub received: u64,
    /// Those that have come by AF_XDP, and that have left by it.
    pub bypassed: [u64; 2],
    pub heap_bytes: usize,
}

/// One line of a node's output.
#[derive(Debug, Serialize, Deserialize)]
pub enum Line {
    Report(Report),
    /// It saw this host go, which may be its own.
    Departure(usize),
    RangeLost,
}

fn say(line: &Line) {
    println!("{}", serde_json::to_string(line).expect("plain data"));
}

#[derive(Default)]
struct Tally {
    replied: AtomicU64,
    unanswered: AtomicU64,
    waited_micros: AtomicU64,
}

pub fn run(settings: &Settings) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let stop = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, stop.clone())?;
    let node = start(settings)?;
    let (mut events, tally) = (node.events()?, Arc::new(Tally::default()));
    send_requests(node.client(), settings.process, tally.clone());

    loop {
        if stop.swap(false, Relaxed) {
            node.start_leaving();
        }
        while let Ok(event) = events.try_recv() {
            eprintln!("{:.3?} {event:?}", now());
            match event {
                Event::MemberLeft(member) => say(&Line::Departure(member.name.as_str().parse()?)),
                Event::Withdrew(_) => say(&Line::Departure(settings.host)),
                Event::RangeLost { .. } => say(&Line::RangeLost),
                _ => {}
            }
        }
        // This fails only once the node has stopped, and the next step says why.
        if let Ok(report) = report(&node, &tally) {
            say(&Line::Report(report));
        }
        if let Some(end) = node.wait_timeout(REPORT_GAP) {
            return Ok(end?);
        }
    }
}

fn start(settings: &Settings) -> Result<Node> {
    let Settings { host, hosts, process, work_micros, ref dir, io, available } = *settings;
    let history = Arc::new(File::create_new(dir.join(format!("{process}.history")))?);
    let mut builder = Node::builder()
        .keys(Keyring::new([7; 32]))
        .name(host.to_string())
        .data_dir(dir.join(format!("data{host}")))
        .listen((address(host), PORT))
        .client(CLIENT)
        .init(host == 0)
        .consistency(if available { Consistency::Available } else { Consistency::Exclusive })
        .io(io)
        .shards(if host % 3 == 2 { 2 } else { 1 })
        .pinning(Pinning::Off);
    for other in (0..hosts.min(3)).filter(|&other| other != host) {
        builder = builder.join(SocketAddr::from((address(other), PORT)));
    }
    let builder = builder.handler(move |_| {
        let history = history.clone();
        move |message: Message<'_>| {
            let (start, payload) = (now(), message.payload());
            if let (&[key], Some(&id)) = (message.key(), payload.first_chunk()) {
                let (epoch, message) = (message.epoch().0, u64::from_le_bytes(id));
                let call = Call { host, process, key, epoch, message, start, end: now() };
                // One write a call, so that a kill loses no call that was answered.
                (&*history).write_all(call.line().as_bytes()).expect("room for the history");
            } else {
                while now() < start + Duration::from_micros(work_micros) {}
            }
            message.reply(payload);
        }
    });
    Ok(builder.start()?)
}

fn send_requests(client: Client, process: u64, tally: Arc<Tally>) {
    let client = client.with_timeout(REQUEST_TIMEOUT);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for count in 0.. {
            let mut payload = u64::to_le_bytes(process << 32 | count).to_vec();
            // A few need several datagrams.
            payload.resize(if count % 31 == 0 { 3000 } else { 64 }, 0);
            let key = [((count + process * 13) % KEYS) as u8];
            _ = sender.send((Instant::now(), client.request_async(key, payload)));
            thread::sleep(REQUEST_GAP);
        }
    });
    thread::spawn(move || {
        for (sent, pending) in receiver {
            match pending.wait() {
                Ok(_) => {
                    tally.waited_micros.fetch_add(sent.elapsed().as_micros() as u64, Relaxed);
                    tally.replied.fetch_add(1, Relaxed)
                }
                Err(_) => tally.unanswered.fetch_add(1, Relaxed),
            };
        }
    });
}

fn report(node: &Node, tally: &Tally) -> Result<Report> {
    let at = now();
    let (status, metrics) = (node.status()?, node.metrics()?);
    let total = |count: fn(&ShardMetrics) -> u64| metrics.shards.iter().map(count).sum();
    Ok(Report {
        at,
        wall_clock: SystemTime::UNIX_EPOCH.elapsed()?,
        unready: status.unready.map(|why| why.to_string()),
        ranges: status.ranges,
        lease_left: status.lease_left,
        members: node.members()?.len(),
        arbiters: status.arbiters.len(),
        failures_tolerated: status.failures_tolerated,
        replied: tally.replied.load(Relaxed),
        unanswered: tally.unanswered.load(Relaxed),
        waited: Duration::from_micros(tally.waited_micros.load(Relaxed)),
        dropped: metrics.dropped.iter().map(|(_, count)| count).sum(),
        received: total(|shard| shard.received.datagrams),
        bypassed: [total(|shard| shard.xdp_received), total(|shard| shard.xdp_sent)],
        heap_bytes: HEAP.allocated(),
    })
}
