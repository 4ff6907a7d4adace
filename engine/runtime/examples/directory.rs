//! A directory of short-lived entries, such as the addresses of services.
//!
//! An entry moves with its key, and so does its timer. Publishers put their entries again and
//! again, so an entry also outlives the crash of its owner, and does not outlive its publisher.
//!
//! Run it with `cargo run --example directory`. It starts two nodes on loopback and crashes one.

use std::time::{Duration, Instant};

use ringway::entity::{Entities, Entity, Result, Turn};
use ringway::{Client, Keyring, Node};
use tokio::time::{sleep, timeout};

const LIFETIME: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Entry(Vec<u8>);

impl Entity for Entry {
    /// A payload is the new value. An empty one only asks.
    async fn handle(&mut self, value: &[u8], turn: &mut Turn) -> Result<Vec<u8>> {
        if !value.is_empty() {
            self.0 = value.into();
            turn.set_timer("expire", LIFETIME)?;
        } else if self.0.is_empty() {
            turn.end();
        }
        Ok(self.0.clone())
    }

    async fn on_timer(&mut self, _: &str, turn: &mut Turn) -> Result {
        turn.end();
        Ok(())
    }

    fn save(&self) -> Vec<u8> {
        self.0.clone()
    }

    fn restore(&mut self, state: &[u8]) -> Result {
        self.0 = state.into();
        Ok(())
    }
}

fn services() -> impl Iterator<Item = String> {
    (0..100).map(|number| format!("service:{number}"))
}

/// Puts every entry three times in each lifetime. The next round makes up for one that is lost.
async fn publish(client: Client) {
    loop {
        services().for_each(|key| _ = client.send_async(key, "10.0.0.7:80"));
        sleep(LIFETIME / 3).await;
    }
}

/// Waits until every entry reads as `value`, and says how long that took.
async fn wait_for(client: &Client, value: &str) -> Duration {
    let start = Instant::now();
    for key in services() {
        while !client.request_async(&key, "").await.is_ok_and(|it| it.payload == value.as_bytes()) {
            sleep(Duration::from_millis(20)).await;
        }
    }
    start.elapsed()
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> Result {
    let (keys, data) = (Keyring::parse(ringway::generate_key())?, tempfile::tempdir()?);
    let node = |name: &str| {
        let node = Node::builder().name(name).keys(keys.clone()).shards(1);
        node.data_dir(data.path().join(name)).listen(([127, 0, 0, 1], 0))
    };
    let a = Entities::of(Entry::default).start(node("a").init(true))?;
    let b = Entities::of(Entry::default).start(node("b").join(a.addresses().advertised))?;
    b.wait_ready_async(PATIENCE).await?;

    let client = a.client();
    let all_read = |value| timeout(PATIENCE, wait_for(&client, value));
    let publisher = tokio::spawn(publish(a.client()));
    println!("100 entries were in after {:.1?}", all_read("10.0.0.7:80").await?);
    b.abort();
    println!("node b crashed; all were back after {:.1?}", all_read("10.0.0.7:80").await?);
    publisher.abort();
    println!("the publisher stopped; all were gone after {:.1?}", all_read("").await?);
    Ok(a.leave_async().await?)
}
