//! A node that has no application, as operators see it.

use crate::{
    cluster::{Cluster, Load},
    program::{Finish, wait_until},
};

#[test]
fn a_node_without_an_application_is_ready_but_fails_the_wait_for_a_handler() {
    let mut cluster = Cluster::of(2);
    cluster.add(&[]).start();
    cluster.settle();
    let (owner, router) = (&cluster[0], &cluster[2]);
    let load = Load::start(router, 2000);

    assert_eq!(router.get("/readyz").unwrap().0, 200);
    let (code, why) = router.get("/readyz?handler").unwrap();
    assert!(code == 503 && why.contains("no handler"), "{code} {why}");
    assert_eq!(owner.get("/readyz?handler").unwrap().0, 200);
    assert!(
        router
            .cli(&["status", "--wait"])
            .text()
            .contains("serves no keys: the node has no handler")
    );
    router.cli(&["status", "--wait=200ms", "--handler"]).fails(1, &["no handler"]);
    owner.cli(&["status", "--wait", "--handler"]).text();
    assert_eq!([owner, router].map(|node| node.metric("ringway_expects_keys")), [1.0, 0.0]);

    cluster[1].stop();
    cluster.settle();
    load.lost_nothing();
}

#[test]
fn a_request_says_what_to_do_when_no_node_has_a_handler() {
    let mut cluster = Cluster::empty();
    for _ in 0..2 {
        let node = cluster.add(&[]);
        node.start();
        wait_until("a node to be ready", || node.status()["ready"] == true);
    }
    cluster[1].cli(&["send", "k", "v"]).fails(1, &["no_handler", "--echo"]);
}
