//! Data directories that earlier releases wrote. Each numbered folder is one format, and is never
//! edited: a later release must open it as it is.

use std::{fs, net::SocketAddr, path::PathBuf, time::Duration};

use ringway::{ClusterId, Consistency, Epoch, Keyring, Node};
use ringway_proto::{
    Incarnation, Time,
    control::{
        NodeConfig, {self},
    },
    limits::DATAGRAM_BYTES_DEFAULT,
    seal::Versions,
};

/// Format 1 holds a cluster of three arbiters that were killed at once.
const IDS: [&str; 3] = [
    "0d4b7d16be2e8242b9aea09e6047a6a5c9bbe37c",
    "4d4b7d16be2e8242b182b5ec0eb4339e9f5975d9",
    "8d4b7d16be2e8242676d3a70cf2cdbfa6a1d9bd3",
];
const CLUSTER: ClusterId = ClusterId(0x6f5c_7cf6_02e5_36d5);
/// The lowest of their stored epoch ceilings.
const CEILING: Epoch = Epoch((1 << 20) + 1);

/// A seat is tied to its address, so these cannot be free ports.
fn address(node: u8) -> SocketAddr {
    SocketAddr::from(([127, 0, 77, node], 17420))
}

fn stored(node: u8, file: &str) -> Vec<u8> {
    let formats = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    fs::read(formats.join(format!("1/n{node}/{file}"))).unwrap()
}

#[test]
fn a_cluster_of_format_1_comes_back_with_its_ids_seats_and_epochs() {
    let directories = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let nodes = [1, 2, 3].map(|node| {
        let directory = directories[usize::from(node) - 1].path();
        for file in ["state", "hints"] {
            fs::write(directory.join(file), stored(node, file)).unwrap();
        }
        let builder = Node::builder().name(format!("n{node}")).keys(Keyring::new([1; 32]));
        builder.data_dir(directory).listen(address(node)).shards(1).start().unwrap()
    });
    for (node, id) in nodes.iter().zip(IDS) {
        node.wait_ready(Duration::from_secs(60)).unwrap();
        let status = node.status().unwrap();
        assert_eq!(status.id.to_string(), id);
        assert_eq!(status.cluster, Some((CLUSTER, Consistency::Exclusive)));
        assert_eq!((status.arbiter, status.arbiters), (true, [1, 3, 2].map(address).to_vec()));
        assert!(status.ranges.iter().all(|&(_, epoch)| epoch > CEILING), "{:?}", status.ranges);
    }
    nodes.iter().for_each(Node::abort);
}

#[test]
fn the_hints_of_format_1_are_read_whole() {
    let config = NodeConfig {
        has_handler: true,
        cluster_name: "ringway".parse().unwrap(),
        name: "n2".parse().unwrap(),
        address: address(2),
        shards: 1,
        init: None,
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
