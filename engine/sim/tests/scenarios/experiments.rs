//! The experiments behind `ringway simulate`, at small sizes.

use ringway_sim::{Error, Network, balance, faults, hops};

use crate::*;

#[test]
fn random_faults_break_no_invariant() {
    let options = faults::Options { runs: 40, seed: 1, ..Default::default() };
    let report = faults::run(&options, |_, _| ()).unwrap();
    assert!(report.failures.is_empty(), "{}", report.failures[0]);
    assert!(report.totals.faults > 100 && report.totals.handled > 1000, "{report:?}");
    let faults::Ways { handler, attached, client, gateway } = report.totals.messages_by_way;
    assert!([handler, attached, client, gateway].iter().all(|&count| count > 100), "{report:?}");
}

#[test]
fn a_seed_replays_exactly_with_or_without_a_trace() -> Outcome {
    let trace = |seed| -> Outcome<_> {
        let network = Network { loss: 0.1, duplication: 0.1, ..Network::default() };
        let mut world =
            World::new(seed, Settings { network, shards_max: 2, ..Settings::default() });
        world.set_tracing(true);
        world.grow(4)?;
        start_load(&mut world);
        world.kill(2);
        world.run_for(seconds(4))?;
        Ok((world.trace().to_vec(), format!("{:?}", world.messages())))
    };
    assert!(trace(1)? == trace(1)? && trace(1)? != trace(2)?);
    for seed in 1..4 {
        assert_eq!(faults::run_cluster(seed, true)?, faults::run_cluster(seed, false)?);
    }
    Ok(())
}

#[test]
fn a_violation_shows_the_seed_the_faults_and_the_last_messages() -> Outcome {
    let mut world = cluster(77, 2, Settings::default())?;
    world.set_tracing(true);
    // Two nodes have one seat, and it is the founder's.
    world.kill(0);
    let story = world.settle(seconds(10)).unwrap_err().to_string();
    for part in ["*** kill n0", "n1  MemberLeft", "seed 77 breaks \"coverage\"", "no majority"] {
        assert!(story.contains(part), "{part} is not in:\n{story}");
    }
    Ok(())
}

fn hops(options: hops::Options) -> hops::Report {
    let report = hops::run(&options, |_, _| ()).unwrap();
    assert_eq!(report.misrouted, 0);
    report
}

#[test]
fn lookups_take_no_more_hops_than_promised() {
    let cases = [(1, 0.0), (4000, 1.0), (256_000, 2.02), (256_000_000, 3.54), (10u64.pow(12), 5.5)];
    for (nodes, most) in cases {
        let report =
            hops(hops::Options { nodes, lookups: 100, region_nodes: 1024, ..Default::default() });
        assert!(report.mean_hops <= most && report.max_table_entries <= 4400, "{report:?}");
    }
}

#[test]
fn default_tables_take_one_hop_among_60000_nodes_and_four_among_a_trillion() {
    let [whole, vast] = [(60_000, 20), (10u64.pow(12), 100)]
        .map(|(nodes, lookups)| hops(hops::Options { nodes, lookups, ..Default::default() }));
    assert_eq!((whole.max_hops, whole.mean_checks), (1, 0.0));
    assert!(vast.mean_hops <= 3.9 && vast.p99_hops == 4, "{vast:?}");
    assert!(vast.max_table_entries <= 65_536 && vast.mean_checks > 3.0, "{vast:?}");
}

#[test]
fn lazy_and_stored_populations_agree() {
    let [lazy, stored] = [false, true].map(|stored| {
        let (block_bits, region_nodes) = (5, 32);
        hops(hops::Options {
            nodes: 1 << 14,
            lookups: 2000,
            stored,
            block_bits,
            region_nodes,
            ..Default::default()
        })
    });
    assert!((lazy.mean_hops / stored.mean_hops - 1.0).abs() < 0.02, "{lazy:?} {stored:?}");
}

#[test]
fn small_rings_are_balanced() {
    let busiest = |nodes| balance::run(&balance::Options { nodes, seed: 1 }, |_, _| ()).unwrap();
    for report in (3..=12).map(busiest) {
        assert!((1.0..=1.2).contains(&report.max_share_over_mean), "{report:?}");
    }
}

#[test]
fn an_option_out_of_range_is_named() {
    let refused = hops::run(&hops::Options { nodes: 0, ..Default::default() }, |_, _| ());
    assert!(matches!(refused, Err(Error::BadOption(text)) if text.starts_with("nodes must be")));
}
