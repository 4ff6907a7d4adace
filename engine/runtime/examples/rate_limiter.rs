//! A rate limiter that a whole cluster shares: each key has one token bucket, which moves with it.
//!
//! Run it with `cargo run --example rate_limiter`. It starts two nodes on loopback and stops one.

use std::time::{Duration, SystemTime};

use ringway::entity::{Entities, Entity, Result, Turn};
use ringway::{Keyring, Node};

/// A key may make `BURST` calls at once, and gains one more each `INTERVAL` seconds.
const BURST: u64 = 5;
const INTERVAL: u64 = 60;

#[derive(Default)]
struct Bucket {
    /// The Unix time at which it will be full again.
    full_at: u64,
}

impl Entity for Bucket {
    async fn handle(&mut self, _: &[u8], _: &mut Turn) -> Result<Vec<u8>> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let later = now.max(self.full_at) + INTERVAL;
        if later > now + BURST * INTERVAL {
            return Ok("deny".into());
        }
        self.full_at = later;
        Ok("allow".into())
    }

    fn save(&self) -> Vec<u8> {
        self.full_at.to_le_bytes().into()
    }

    fn restore(&mut self, state: &[u8]) -> Result {
        self.full_at = u64::from_le_bytes(state.try_into()?);
        Ok(())
    }

    /// By then it is as full as a new one.
    fn expires_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(BURST * INTERVAL))
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result {
    let (keys, data) = (Keyring::parse(ringway::generate_key())?, tempfile::tempdir()?);
    let node = |name: &str| {
        let node = Node::builder().name(name).keys(keys.clone()).shards(2);
        node.data_dir(data.path().join(name)).listen(([127, 0, 0, 1], 0))
    };
    let a = Entities::of(Bucket::default).start(node("a").init(true))?;
    let b = Entities::of(Bucket::default).start(node("b").join(a.addresses().advertised))?;
    b.wait_ready_async(Duration::from_secs(30)).await?;

    let users = || (0..20).map(|number| format!("user:{number}"));
    for user in users().flat_map(|user| vec![user; BURST as usize]) {
        assert_eq!(b.request_async(user, "").await?.payload, b"allow");
    }
    b.leave_async().await?;
    for user in users() {
        assert_eq!(a.request_async(user, "").await?.payload, b"deny");
    }
    println!("20 users emptied their buckets, which were still empty after node b had left");
    Ok(a.leave_async().await?)
}
