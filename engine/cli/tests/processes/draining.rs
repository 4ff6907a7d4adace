//! `drain`, `undrain` and `--weight`.

use std::process::Command;

use ringway::{Message, stateless};

use crate::{
    cluster::{Cluster, Node},
    program::{Finish, PATIENCE, ringway, wait_until},
    tally::Tally,
};

fn order(node: &Node, order: &str) -> Command {
    let mut command = ringway(&[order, "--data-dir"]);
    command.arg(&node.data_dir);
    command
}

#[test]
fn a_drained_node_routes_and_stays_drained_across_a_restart_and_no_count_is_lost() {
    let mut cluster = Cluster::empty();
    for weight in ["--weight=1", "--weight=2", "--weight=0"] {
        cluster.add(&["--counter", "--lease=3s", weight]).start();
    }
    cluster.settle();
    let tally = Tally::start(Tally::plan(&cluster[2], 1000));

    assert_eq!(order(&cluster[0], "drain").arg("--json").json()["drained"], true);
    assert!(cluster[0].metric("ringway_state_given_keys_total") > 0.0);
    for restarts in [false, true] {
        if restarts {
            cluster[0].stop();
            cluster[0].start();
        }
        cluster.settle();
        let (drained, status) = (&cluster[0], cluster[0].status());
        assert!(status["drained"] == true && status["arbiter"] == false, "{status}");
        assert_eq!(drained.metric("ringway_served_share"), 0.0);
        assert_eq!(
            ["ringway_drained", "ringway_expects_keys"].map(|it| drained.metric(it)),
            [1.0, 0.0]
        );
        // A rolling restart must get past it.
        drained.cli(&["status", "--wait=90s", "--handler"]).text();
        assert_eq!(drained.get("/readyz?handler").unwrap().0, 200);
        let members = cluster[1].cli(&["members"]).text();
        for (name, mark) in [("n0", "drained"), ("n1", "weight 2"), ("n2", "weight 0")] {
            let is_marked = |line: &str| line.starts_with(name) && line.ends_with(mark);
            assert!(members.lines().any(is_marked), "{members}");
        }
    }
    wait_until("every node to say how it is", || {
        cluster[1].cli(&["status", "--cluster"]).text().contains("2 ready, 1 drained")
    });
    order(&cluster[0], "drain").text();
    order(&cluster[1], "drain").fails(1, &["no other node can take its keys"]);

    order(&cluster[0], "undrain").text();
    assert!(cluster[0].metric("ringway_served_share") > 0.0);
    wait_until("its state to come", || cluster[0].metric("ringway_hand_over_seconds_count") > 0.0);
    cluster[0].stop();
    cluster[0].start();
    cluster.settle();
    assert!(cluster[0].status()["drained"] == false && !cluster[0].keys(1).is_empty());
    tally.finish(&cluster[2]);
}

#[test]
fn an_embedded_node_drains_and_undrains() {
    let cluster = Cluster::of(1);
    let builder = cluster.embed("inside").weight(3);
    let node = builder.handler(|_| stateless(|it: Message| it.reply(""))).start().unwrap();
    node.wait_ready(PATIENCE).unwrap();
    wait_until("its shard to say so", || node.status().unwrap().is_movable);
    for drains in [true, false] {
        if drains { node.drain(PATIENCE) } else { node.undrain(PATIENCE) }.unwrap();
        let status = node.status().unwrap();
        assert_eq!((status.is_drained, status.ranges.is_empty()), (drains, drains));
        wait_until("the members to show it", || {
            let me = node.members().unwrap().into_iter().find(|it| it.name == status.name);
            me.and_then(|me| me.role).is_some_and(|it| (it.weight, it.is_drained) == (3, drains))
        });
    }
    node.abort();
}

#[test]
fn a_bad_weight_and_a_drain_with_no_node_are_refused() {
    let mut cluster = Cluster::empty();
    let node = cluster.add(&[]);
    for weight in ["-1", "1.5", "1001", "heavy"] {
        node.command().args(["--weight", weight]).fails(2, &["--weight", "from 0 to 1000"]);
    }
    order(node, "drain").fails(1, &["cannot reach a running node"]);
}
