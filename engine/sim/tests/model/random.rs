//! The fence layer against a random adversary.

use ringway_sim::leases;

#[test]
fn random_faults_break_no_invariant() {
    for seed in 0..100 {
        leases::run(seed).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

#[cfg(feature = "weaken")]
#[test]
fn random_faults_expose_every_weakening_of_the_fence() {
    use ringway_proto::support::weaken::Weakening;
    // N6 is the shards' rule, and there are none here.
    for &weakening in Weakening::ALL.iter().filter(|weakening| weakening.rule() != "N6") {
        assert!(leases::expose(weakening, 0..5000).is_some(), "{weakening:?} went unnoticed");
    }
}
