//! Handing state over, beside Valkey's migration of slots.

use super::Section;
use crate::{
    data::Data,
    lab::{
        Tool, Valkey,
        moves::{self, Cargo, MOVING_RATE},
    },
    output::Goal,
};

const RATE: &str = "mib_per_second";
const GIB: usize = 1 << 30;
const SIZES_KIB: [usize; 2] = [1, 16];
const KEY_COUNTS: [usize; 3] = [100_000, 1_000_000, 10_000_000];

const P99_MS_MAX: f64 = 20.0;
const EXTRA_MIB_MAX: f64 = 64.0;

/// The series of ringway at rest and under load, and of Valkey.
fn names(kib: usize) -> [String; 3] {
    ["ringway", "ringway under load", "Valkey"].map(|system| format!("{system}, {kib} KiB a key"))
}

pub const STATE: Section = Section {
    name: "state",
    title: "Moving 1 GiB of state",
    needs: &[Tool::Valkey],
    measure: |lab| {
        let mut data = Data::default();
        for (_, kib) in lab.sweep_rounds().flat_map(|round| SIZES_KIB.map(|kib| (round, kib))) {
            let cargo = Cargo { keys: GIB / (kib << 10), bytes: kib << 10 };
            for (case, name) in names(kib).iter().enumerate().filter(|it| lab.wants(it.1)) {
                let figures = match case {
                    0 | 1 => moves::leave(lab, cargo, case == 1)?,
                    _ => cargo.figures(Valkey::migrate(lab, cargo)?),
                };
                data.push(name, 0.0, figures);
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(&format!(
            "One process has 1 GiB of state that does not compress, and gives all of it to another \
             on loopback. Both may use every core. For ringway the time runs from SIGTERM until the \
             taker has the last key, and the transfer is sealed. Valkey migrates all its slots \
             atomically with `CLUSTER MIGRATESLOTS`, unsealed and with no load. Under load, the \
             moving keys get {MOVING_RATE} requests a second and the others as many, and p99 is that \
             of the moving keys during the move. Extra memory is a node's peak, less what the \
             handler's state takes at rest."
        ));
        let columns = [
            ("Seconds", "seconds"),
            ("MiB a second", RATE),
            ("p99, ms", "p99_ms"),
            ("Failed", "failed"),
            ("Giver's extra MiB", "giver_extra_mib"),
            ("Taker's extra MiB", "taker_extra_mib"),
        ];
        page.series_table(data, &columns);
        for kib in SIZES_KIB {
            let [ours, loaded, theirs] = names(kib);
            let ratio = data.of(&ours, RATE).over(&data.of(&theirs, RATE));
            let work = format!("Moving 1 GiB of state, {kib} KiB a key");
            page.target(&work, "Valkey's slot migration", ratio, Goal::AtLeast(1.0));
            let most = |figure| data.of(&loaded, figure).max();
            if most("failed") > 0.0 {
                page.spoil_target("requests failed".into());
            } else if data.of(&loaded, "p99_ms").median() >= P99_MS_MAX {
                page.spoil_target(format!("p99 is over {P99_MS_MAX} ms"));
            } else if most("giver_extra_mib").max(most("taker_extra_mib")) > EXTRA_MIB_MAX {
                page.spoil_target(format!("a node needs over {EXTRA_MIB_MAX} MiB more"));
            }
        }
    },
};

pub const STATE_KEYS: Section = Section {
    name: "state-keys",
    title: "Moving many keys",
    needs: &[],
    measure: |lab| {
        let mut data = Data::default();
        for (_, keys) in lab.sweep_rounds().flat_map(|round| KEY_COUNTS.map(|keys| (round, keys))) {
            data.push(
                &format!("{keys} keys"),
                0.0,
                moves::leave(lab, Cargo { keys, bytes: 8 }, false)?,
            );
        }
        Ok(data)
    },
    render: |data, page| {
        page.text("The same leave with no load, and with 8 bytes of state for each key.");
        page.series_table(data, &[("Seconds", "seconds"), ("Nanoseconds a key", "ns_per_key")]);
    },
};
