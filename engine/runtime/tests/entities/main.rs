//! Entities as their users see them: real nodes, on loopback.

mod account;
mod calls;
mod moves;
#[cfg(feature = "postgres")]
mod postgres;
mod store;
#[path = "../node/support.rs"]
#[allow(dead_code, reason = "the tests of nodes use the rest")]
mod support;
mod turns;

use std::{sync::LazyLock, time::Duration};

use ringway::{Builder, Client, Failure, Node, Pending, Reply, RequestError, entity::Entities};
use support::{PATIENCE, TestNode, builder, eventually, settle};
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

fn start(entities: Entities, node: Builder) -> TestNode {
    let (_runtime, directory) = (RUNTIME.enter(), tempfile::tempdir().unwrap());
    // On a busy machine a node may stall past the default lease, as if it had crashed.
    let node =
        entities.start(node.lease(Duration::from_secs(4)).data_dir(directory.path())).unwrap();
    node.wait_ready(PATIENCE).unwrap();
    TestNode { node, directory }
}

fn found(entities: Entities) -> TestNode {
    start(entities, builder("a").init(true))
}

fn joining(seed: &Node, name: &str) -> Builder {
    builder(name).join(seed.addresses().advertised)
}

/// Two nodes with different numbers of shards.
fn pair(entities: impl Fn() -> Entities) -> [TestNode; 2] {
    let a = found(entities());
    let b = start(entities(), joining(&a, "b").shards(2));
    settle(&[&a, &b]);
    [a, b]
}

/// Crashes `b`, and waits until neither `a` nor its client counts on it.
fn crash(a: &Node, b: &Node) {
    b.abort();
    settle(&[a]);
    let answers = |number| a.request(format!("spare:{number}"), "get").is_ok();
    eventually("every key is answered", || (0..40).all(answers));
}

fn text(reply: Pending<Reply>) -> Result<String, RequestError> {
    Ok(String::from_utf8(reply.wait()?.payload).unwrap())
}

#[track_caller]
fn ask(client: &Client, key: &str, command: &str) -> String {
    text(client.request_async(key, command)).unwrap()
}

#[track_caller]
fn failure(client: &Client, key: &str, command: &str) -> Failure {
    match client.request(key, command) {
        Err(RequestError::Failed(failure)) => failure,
        other => panic!("{key} {command}: {other:?}"),
    }
}

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("account:{number}")).collect()
}
