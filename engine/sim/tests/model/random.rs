//! The fence layer against a random adversary.

use ringway_sim::leases;

#[test]
fn random_faults_break_no_invariant() {
    for seed in 0..100 {
        leases::run(seed).unwrap_or_else(|failure| panic!("{failure}"));
    }
}
