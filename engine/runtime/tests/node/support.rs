//! Real nodes on loopback.

use std::{
    net::SocketAddr,
    ops::Deref,
    thread,
    time::{Duration, Instant},
};

use ringway::{Builder, ClientOptions, Keyring, Node, Pinning};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A free port at a loopback address of its own. On a shared address it might be one that another
/// test has let go of, and still sends to.
pub fn any_port() -> SocketAddr {
    (ringway_testbed::private_loopback(), 0).into()
}

pub fn keys() -> Keyring {
    Keyring::new([7; 32])
}

pub fn sealed() -> ClientOptions {
    ClientOptions { keys: Some(keys()), ..ClientOptions::default() }
}

/// One shard on free ports, with an echo handler.
pub fn builder(name: &str) -> Builder {
    let builder = Node::builder().name(name).keys(keys()).listen(any_port()).client(any_port());
    builder.shards(1).pinning(Pinning::Off).echo()
}

/// A node with a directory of its own, which crashes when dropped since that is quicker.
pub struct TestNode {
    pub node: Node,
    pub directory: TempDir,
}

impl TestNode {
    pub fn start(builder: Builder) -> TestNode {
        let directory = tempfile::tempdir().unwrap();
        TestNode { node: builder.data_dir(directory.path()).start().unwrap(), directory }
    }
}

impl Deref for TestNode {
    type Target = Node;
    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Drop for TestNode {
    fn drop(&mut self) {
        self.node.abort();
    }
}

/// The first founds a cluster and the others join it. Returns once their ranges have settled.
pub fn cluster<const N: usize>(builders: [Builder; N]) -> [TestNode; N] {
    let mut seed = None;
    let nodes = builders.map(|builder| {
        let node = TestNode::start(match seed {
            None => builder.init(true),
            Some(seed) => builder.join(seed),
        });
        seed.get_or_insert(node.addresses().advertised);
        node.wait_ready(PATIENCE).unwrap();
        node
    });
    settle(&nodes.each_ref().map(|node| &node.node));
    nodes
}

/// Waits until the nodes agree that they are the members, and serve the whole ring in fair shares.
pub fn settle(nodes: &[&Node]) {
    agree(nodes);
    let are_fair = || nodes.iter().all(|node| share(node) * nodes.len() as f64 <= 1.11);
    eventually("the ring settles", || are_agreed(nodes) && are_fair());
}

/// The same in any shares, since under load a ring evens out its work instead.
pub fn agree(nodes: &[&Node]) {
    eventually("the nodes agree", || are_agreed(nodes));
}

fn are_agreed(nodes: &[&Node]) -> bool {
    let members = nodes[0].members().unwrap();
    members.len() == nodes.len()
        && nodes.iter().all(|node| node.members().unwrap() == members)
        && (nodes.iter().map(|node| share(node)).sum::<f64>() - 1.0).abs() < 1e-9
}

fn share(node: &Node) -> f64 {
    node.status().unwrap().ranges.iter().map(|(range, _)| range.share()).sum()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
