//! A directory of short-lived entries, such as the addresses of services.
//!
//! Nothing is replicated or stored. Publishers put their entries again and again, so an entry
//! outlives the crash of its owner and does not outlive its publisher.
//!
//! Run it with `cargo run --example directory`. It starts two nodes on loopback and crashes one.

use std::{
    collections::HashMap,
    error::Error,
    net::Ipv4Addr,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use ringway::{Client, Handler, Id, Keyring, Message, Node, Range, RequestError};

/// Followed by the entry's lifetime in milliseconds, as four bytes, and its value.
const PUT: u8 = 1;
/// Answered with `FOUND` and the value, or with nothing.
const GET: u8 = 2;
const FOUND: u8 = 3;

const LIFETIME: Duration = Duration::from_millis(600);
const PATIENCE: Duration = Duration::from_secs(30);

/// The entries of one shard, each with its value and its end.
#[derive(Default)]
struct Directory {
    entries: HashMap<Vec<u8>, (Vec<u8>, Instant)>,
    /// The size at which to forget those that have expired.
    sweep_at: usize,
}

impl Handler for Directory {
    fn handle(&mut self, message: Message<'_>) {
        let now = Instant::now();
        match *message.payload() {
            [PUT, a, b, c, d, ref value @ ..] => {
                if self.entries.len() >= self.sweep_at {
                    self.entries.retain(|_, (_, end)| *end > now);
                    self.sweep_at = 2 * self.entries.len() + 1024;
                }
                let end = now + Duration::from_millis(u32::from_le_bytes([a, b, c, d]).into());
                self.entries.insert(message.key().into(), (value.into(), end));
            }
            [GET] => match self.entries.get(message.key()) {
                Some((value, end)) if *end > now => message.reply([&[FOUND], &value[..]].concat()),
                _ => {}
            },
            _ => {}
        }
    }

    /// Another node takes the puts from now on, so these would be stale if the range came back.
    fn range_lost(&mut self, range: Range) {
        self.entries.retain(|key, _| !range.contains(Id::of_key(key)));
    }
}

fn put(client: &Client, key: &str, value: &str) -> Result<(), RequestError> {
    let lifetime = (LIFETIME.as_millis() as u32).to_le_bytes();
    client.send(key, [&[PUT], &lifetime[..], value.as_bytes()].concat())
}

fn get(client: &Client, key: &str) -> Result<Option<Vec<u8>>, RequestError> {
    Ok(client.request(key, [GET])?.payload.strip_prefix(&[FOUND]).map(Vec::from))
}

/// Puts `entries` three times in each lifetime, until the result is dropped.
fn publish(client: Client, entries: Vec<(String, String)>) -> mpsc::Sender<()> {
    let (publisher, stopped) = mpsc::channel();
    thread::spawn(move || {
        loop {
            for (key, value) in &entries {
                // The next round makes up for one that is lost.
                _ = put(&client, key, value);
            }
            if stopped.recv_timeout(LIFETIME / 3) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    });
    publisher
}

/// Waits until all of `entries` can be read, or until none can, and says how long that took.
fn wait_until(client: &Client, entries: &[(String, String)], present: bool) -> Duration {
    let start = Instant::now();
    let is_so = |(key, value): &(String, String)| {
        get(client, key) == Ok(present.then(|| value.clone().into_bytes()))
    };
    while !entries.iter().all(is_so) {
        assert!(start.elapsed() < PATIENCE, "the directory did not settle");
        thread::sleep(Duration::from_millis(20));
    }
    start.elapsed()
}

pub fn main() -> Result<(), Box<dyn Error>> {
    let (keys, data) = (Keyring::parse(ringway::generate_key())?, tempfile::tempdir()?);
    let node = |name: &str| {
        Node::builder()
            .name(name)
            .keys(keys.clone())
            .data_dir(data.path().join(name))
            .listen((Ipv4Addr::LOCALHOST, 0))
            .shards(1)
            .handler(|_shard| Directory::default())
    };
    let a = node("a").init(true).start()?;
    let b = node("b").join(a.addresses().advertised).start()?;
    b.wait_ready(PATIENCE)?;

    // A get is safe to repeat, so it need not wait long for a crashed owner.
    let client = a.client().with_timeout(Duration::from_millis(200));
    let entries: Vec<_> = (0..100).map(|n| (format!("service:{n}"), format!("port {n}"))).collect();
    let publisher = publish(a.client(), entries.clone());
    println!("100 entries were in after {:.1?}", wait_until(&client, &entries, true));

    b.abort();
    println!("node b crashed; all were back after {:.1?}", wait_until(&client, &entries, true));

    drop(publisher);
    println!(
        "the publisher stopped; all were gone after {:.1?}",
        wait_until(&client, &entries, false)
    );
    Ok(a.leave()?)
}
