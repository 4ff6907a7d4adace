//! Data directories that earlier releases wrote. Each numbered folder is one format, and is never
//! edited: a later release must open it as it is.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use ringway::{Builder, ClusterId, Consistency, Epoch, Keyring, Node, Status};
use ringway_proto::{
    Incarnation, Time,
    control::{
        NodeConfig, {self},
    },
    limits::DATAGRAM_BYTES_DEFAULT,
    seal::Versions,
};
use tempfile::TempDir;

/// Format 1 holds a cluster of three arbiters that were killed at once.
const IDS: [&str; 3] = [
    "0d4b7d16be2e8242b9aea09e6047a6a5c9bbe37c",
    "4d4b7d16be2e8242b182b5ec0eb4339e9f5975d9",
    "8d4b7d16be2e8242676d3a70cf2cdbfa6a1d9bd3",
];
const CLUSTER: ClusterId = ClusterId(0x6f5c_7cf6_02e5_36d5);
/// The lowest of their stored epoch ceilings.
const CEILING: Epoch = Epoch((1 << 20) + 1);

const PATIENCE: Duration = Duration::from_secs(60);

/// Each copy of the cluster calls on them, so only one may run at a time.
static OLD_ADDRESSES: Mutex<()> = Mutex::new(());

/// The first three are in the files, so these cannot be free ports.
fn address(node: u8) -> SocketAddr {
    SocketAddr::from(([127, 0, 77, node], 17420))
}

fn stored(node: u8, file: &str) -> Vec<u8> {
    let formats = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    fs::read(formats.join(format!("1/n{node}/{file}"))).unwrap()
}

/// Starts the three nodes on their directories, and checks that they are who they were.
fn start(directories: &[TempDir; 3], at: [SocketAddr; 3], lease: Option<Duration>) -> [Node; 3] {
    let nodes = [0, 1, 2].map(|node| {
        let builder = Node::builder().name(format!("n{}", node + 1)).keys(Keyring::new([1; 32]));
        let builder =
            lease.into_iter().fold(at.iter().fold(builder, Builder::join), Builder::lease);
        builder
            .data_dir(directories[node].path())
            .listen(at[node])
            .shards(1)
            .echo()
            .start()
            .unwrap()
    });
    for (node, id) in nodes.iter().zip(IDS) {
        node.wait_ready(PATIENCE).unwrap();
        let status = node.status().unwrap();
        assert_eq!(status.id.to_string(), id);
        assert_eq!(status.cluster, Some((CLUSTER, Consistency::Exclusive)));
        assert!(status.ranges.iter().all(|&(_, epoch)| epoch > CEILING), "{:?}", status.ranges);
    }
    nodes
}

fn directories() -> [TempDir; 3] {
    [1, 2, 3].map(|node| {
        let directory = tempfile::tempdir().unwrap();
        for file in ["state", "hints"] {
            fs::write(directory.path().join(file), stored(node, file)).unwrap();
        }
        directory
    })
}

fn await_all(nodes: &[Node; 3], is_met: impl Fn(Status) -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !nodes.iter().all(|node| is_met(node.status().unwrap())) {
        assert!(Instant::now() < deadline, "{:?}", nodes[0].status());
        thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_cluster_of_format_1_comes_back_with_its_ids_seats_epochs_and_lease_which_can_then_change() {
    let _turn = OLD_ADDRESSES.lock();
    let (directories, homes) = (directories(), [1, 2, 3].map(address));
    let nodes = start(&directories, homes, None);
    for status in nodes.iter().map(|node| node.status().unwrap()) {
        assert_eq!((status.arbiter, status.arbiters), (true, [1, 3, 2].map(address).to_vec()));
        assert_eq!(status.lease, Some(Duration::from_secs(2)));
    }
    let ranges = nodes.iter().flat_map(|node| node.status().unwrap().ranges);
    let highest = ranges.map(|(_, epoch)| epoch).max();
    nodes.iter().for_each(Node::abort);
    drop(nodes);

    let lease = Some(Duration::from_secs(1));
    let nodes = start(&directories, homes, lease);
    await_all(&nodes, |it| it.lease == lease && it.ranges.iter().map(|it| it.1).min() > highest);
    nodes.iter().for_each(Node::abort);
}

#[test]
fn a_cluster_of_format_1_comes_back_on_new_addresses() {
    let _turn = OLD_ADDRESSES.lock();
    let (directories, moved) = (directories(), [4, 5, 6].map(address));
    let nodes = start(&directories, moved, None);
    await_all(&nodes, |status| status.arbiters == [4, 6, 5].map(address));
    nodes.iter().for_each(Node::abort);
}

#[test]
fn the_hints_of_format_1_are_read_whole() {
    let config = NodeConfig {
        weight: 1,
        has_handler: true,
        cluster_name: "ringway".parse().unwrap(),
        name: "n2".parse().unwrap(),
        address: address(2),
        shards: 1,
        init: None,
        seating: Default::default(),
        keys: Keyring::new([1; 32]),
        datagram_bytes: DATAGRAM_BYTES_DEFAULT,
        versions: Versions::CURRENT,
        cipher: Default::default(),
        tables: Default::default(),
        incarnation: Incarnation(1),
        seed: 1,
    };
    let (state, hints) = (stored(2, "state"), stored(2, "hints"));
    let node = control::Node::new(Time::ZERO, config, Some(&state), Some(&hints)).unwrap();
    assert_eq!(node.save_hints(), hints);
}
