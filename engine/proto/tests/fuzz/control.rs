//! Control messages behind a valid seal, and the files of a data directory behind valid checksums.

use std::time::Duration;

use fastrand::Rng;
use ringway_proto::{
    Consistency, DropReason,
    control::tables::{Spread, TableConfig},
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{cluster::Cluster, for_seeds};

const STEP: Duration = Duration::from_millis(400);

fn healthy_cluster(rng: &mut Rng, nodes: usize) -> Cluster {
    let consistency =
        if rng.u8(..4) == 0 { Consistency::Available } else { Consistency::Exclusive };
    let spread = rng.choice([Spread::Flood, Spread::Tree]).unwrap();
    // Past 16 nodes, tiny regions bring the rotated rings into play.
    let region_size = rng.choice([1, 1024]).unwrap();
    let tables = TableConfig { spread, region_size, block_bits: 2, ..TableConfig::default() };
    let mut cluster = Cluster::new(consistency, tables);
    (0..nodes).for_each(|_| cluster.grow(rng));
    cluster.run(rng, Duration::from_secs(4));
    assert!(cluster.hosts.iter().all(|host| host.node.members().len() > 1));
    cluster
}

#[test]
fn damaged_messages_under_a_valid_seal() {
    let mut malformed = 0;
    for_seeds(12, |rng| {
        let nodes = rng.choice([2, 3, 4, 6, 20]).unwrap();
        let mut cluster = healthy_cluster(rng, nodes);
        cluster.damage = rng.choice([8, 40, 200]).unwrap();
        for _ in 0..20 {
            // Changes of membership bring out the rarer messages.
            let (index, now) = (rng.usize(..cluster.hosts.len()), cluster.now);
            let host = &mut cluster.hosts[index];
            malformed += host.node.drops().get(DropReason::Malformed);
            match rng.u8(..12) {
                0 => host.node.leave(now),
                1 => host.node.recover(now, None),
                2 => host.node.set_application_up(now, rng.bool()),
                3 => cluster.grow(rng),
                4 | 5 => {
                    let (state, hints) = (host.state.clone(), host.node.save_hints());
                    assert!(cluster.start(rng, index, state, Some(&hints)), "its own file");
                }
                _ => {}
            }
            cluster.run(rng, STEP);
        }
    });
    assert!(malformed > 0, "no damaged message got past the seal");
}

/// Damages a file's content, and gives it the checksum that goes with the damage.
fn forge(cluster: &Cluster, rng: &mut Rng, file: &[u8]) -> Vec<u8> {
    let mut content = cluster.corpus.mutate(rng, &file[..file.len() - 8]);
    content.extend(xxh3_64(&content).to_le_bytes());
    content
}

/// Damages the routing table that ends the hints, which has a checksum of its own.
fn forge_table(cluster: &Cluster, rng: &mut Rng, hints: &[u8]) -> Option<Vec<u8>> {
    let content = &hints[..hints.len() - 8];
    let checksum = |entries: &[u8]| xxh3_64_with_seed(entries, 1).to_le_bytes();
    let start =
        (0..content.len() - 8).find(|&at| content[at..at + 8] == checksum(&content[at + 8..]))?;
    let length = postcard::to_stdvec(&(content.len() - start)).unwrap();
    let entries = cluster.corpus.mutate(rng, &content[start + 8..]);
    let table = [&checksum(&entries)[..], &entries].concat();
    let mut forged = postcard::to_extend(&table, content[..start - length.len()].to_vec()).unwrap();
    forged.extend(xxh3_64(&forged).to_le_bytes());
    Some(forged)
}

#[test]
fn damaged_files() {
    let (mut taken, mut refused) = (0, 0);
    for_seeds(6, |rng| {
        let mut cluster = healthy_cluster(rng, 3);
        let saved: Vec<_> =
            cluster.hosts.iter().map(|h| (h.state.clone().unwrap(), h.node.save_hints())).collect();
        for _ in 0..60 {
            let index = rng.usize(..3);
            let (state, hints) = saved[index].clone();
            let torn = cluster.corpus.mutate(rng, &state);
            assert!(torn == state || !cluster.start(rng, index, Some(torn), None));

            let started = if rng.bool() {
                let state = forge(&cluster, rng, &state);
                let started = cluster.start(rng, index, Some(state), Some(&hints));
                *if started { &mut taken } else { &mut refused } += 1;
                started
            } else {
                let hints = match rng.bool() {
                    true => forge_table(&cluster, rng, &hints).expect("the hints hold a table"),
                    false => forge(&cluster, rng, &hints),
                };
                assert!(cluster.start(rng, index, Some(state), Some(&hints)), "hints are optional");
                true
            };
            if started {
                let steps = rng.choice([1, 1, 1, 8]).unwrap();
                cluster.run(rng, STEP * steps);
            }
        }
    });
    assert!(taken > 0 && refused > 0, "{taken} forged files taken, {refused} refused");
}
