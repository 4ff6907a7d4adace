//! A rate limiter that a whole cluster shares: each key has one token bucket, at its owner.
//!
//! Run it with `cargo run --example rate_limiter`. It starts two nodes on loopback.

use std::{
    collections::HashMap,
    error::Error,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use ringway::{Handler, Id, Keyring, Message, Node, Range};

/// A key may make `BURST` calls at once, and gains one more each `INTERVAL`.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(60);

/// The buckets of one shard. It sees every message for its keys, so it needs no lock.
#[derive(Default)]
struct Limiter {
    /// When each bucket will be full again. A full one needs no entry.
    full_at: HashMap<Box<[u8]>, Instant>,
    /// The size at which to forget those that have filled up.
    sweep_at: usize,
}

impl Limiter {
    fn take_token(&mut self, key: &[u8], now: Instant) -> bool {
        if let Some(full_at) = self.full_at.get_mut(key) {
            let later = now.max(*full_at) + INTERVAL;
            let allowed = later <= now + BURST * INTERVAL;
            if allowed {
                *full_at = later;
            }
            return allowed;
        }
        if self.full_at.len() >= self.sweep_at {
            self.full_at.retain(|_, full_at| *full_at > now);
            self.sweep_at = 2 * self.full_at.len() + 1024;
        }
        self.full_at.insert(key.into(), now + INTERVAL);
        true
    }
}

impl Handler for Limiter {
    fn handle(&mut self, message: Message<'_>) {
        let allowed = self.take_token(message.key(), Instant::now());
        message.reply(if allowed { "allow" } else { "deny" });
    }

    /// The next owner starts these keys with full buckets.
    fn range_lost(&mut self, range: Range) {
        self.full_at.retain(|key, _| !range.contains(Id::of_key(key)));
    }
}

pub fn main() -> Result<(), Box<dyn Error>> {
    let (keys, data) = (Keyring::parse(ringway::generate_key())?, tempfile::tempdir()?);
    let node = |name: &str| {
        Node::builder()
            .name(name)
            .keys(keys.clone())
            .data_dir(data.path().join(name))
            .listen((Ipv4Addr::LOCALHOST, 0))
            .shards(2)
            .handler(|_shard| Limiter::default())
    };
    let a = node("a").init(true).start()?;
    let b = node("b").join(a.addresses().advertised).start()?;
    b.wait_ready(Duration::from_secs(30))?;

    // Whichever node a call enters at, it draws on the same bucket.
    for user in ["user:1", "user:2", "user:3", "user:4"] {
        let replies = [&a, &b].repeat(10).into_iter().map(|entry| entry.request(user, ""));
        let replies = replies.collect::<Result<Vec<_>, _>>()?;
        let allowed = replies.iter().filter(|reply| reply.payload == b"allow").count();
        println!("{user}: node {} allowed {allowed} of {} calls", replies[0].owner, replies.len());
        assert_eq!(allowed, BURST as usize);
    }

    // No keys are worth handing over when the whole cluster ends. A service calls `leave`.
    a.abort();
    b.abort();
    Ok(())
}
