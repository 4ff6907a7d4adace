//! Requests answered per CPU-second, beside the echoes.

use anyhow::Result;
use ringway_loadgen::{Plan, Protocol};

use super::Section;
use crate::{
    data::{Data, Figures},
    lab::{Cluster, Echo, Lab, Tool},
    output::{Goal, Page, Scale},
};

const RINGWAY: &str = "ringway";
const BARE: &str = "bare echo";
const BATCHING: &str = "echo that answers queued requests together";
const OFFLOADED: &str = "GSO and GRO echo, one request a datagram";
const PACKED: &str = "GSO and GRO echo, packed";
const SEALED: &str = "ringway, sealed client port";
const PER_CPU: &str = "per_cpu_second";

const COLUMNS: &[(&str, &str)] = &[
    ("Requests per CPU-second", PER_CPU),
    ("Requests a second", "per_second"),
    ("Unanswered, %", "unanswered_percent"),
];

/// Something to measure under a name.
pub type Case<'a> = (&'a str, &'a dyn Fn() -> Result<Figures>);

/// Measures the cases in turn, round after round, once each has been run to warm it up.
pub fn interleave(lab: &Lab, cases: &[Case<'_>]) -> Result<Data> {
    let cases = cases.iter().filter(|(name, _)| lab.wants(name));
    cases.clone().try_for_each(|(_, measure)| measure().map(drop))?;
    let mut data = Data::default();
    for _ in lab.rounds() {
        for (name, measure) in cases.clone() {
            data.push(name, 0.0, measure()?);
        }
    }
    Ok(data)
}

pub fn unbatched(plan: Plan) -> Plan {
    Plan { batch: Some(1), ..plan }
}

fn ratio(data: &Data, series: &str, floor: &str) -> crate::data::Rounds {
    data.of(series, PER_CPU).over(&data.of(floor, PER_CPU))
}

pub const SINGLE: Section = Section {
    name: "single",
    title: "One request a datagram",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let (node, echo) = (Cluster::echoing(lab, 1, &[])?, Echo::bare(lab)?);
        let batching = Echo::batching(lab)?;
        let cases: [Case<'_>; _] = [
            (RINGWAY, &|| node.load(lab, unbatched)),
            (BARE, &|| echo.load(lab, unbatched)),
            (BATCHING, &|| batching.load(lab, unbatched)),
        ];
        interleave(lab, &cases)
    },
    render: |data, page| {
        page.text(
            "One node of one shard, with the built-in echo and no seal, answers 64-byte requests as \
             fast as it can. Each crosses the network stack alone. The bare echo moves one datagram a \
             system call. The node reads many in one call and packs their replies, so its floor is \
             the echo that does so too. [The latency section](#latency) has the cost when nothing \
             queues up.",
        );
        page.series_table(data, COLUMNS);
        for floor in [BARE, BATCHING] {
            page.target(
                "one request a datagram",
                floor,
                ratio(data, RINGWAY, floor),
                Goal::AtLeast(0.9),
            );
        }
    },
};

pub const BATCHED: Section = Section {
    name: "batched",
    title: "Batched requests",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let node = Cluster::echoing(lab, 1, &[])?;
        let keys = node.keys()?;
        let sealed = |plan| Plan { protocol: Protocol::Sealed(keys.clone()), ..plan };
        let (bare, offloaded) = (Echo::bare(lab)?, Echo::offloaded(lab)?);
        let cases: [Case<'_>; _] = [
            (RINGWAY, &|| node.load(lab, |plan| plan)),
            (BARE, &|| bare.load(lab, unbatched)),
            (SEALED, &|| node.load(lab, sealed)),
            (OFFLOADED, &|| {
                offloaded.load(lab, |plan| Plan { gso: Some(true), ..unbatched(plan) })
            }),
            (PACKED, &|| offloaded.load(lab, |plan| plan)),
        ];
        interleave(lab, &cases)
    },
    render: |data, page| {
        page.text(
            "The same node, with requests packed. On loopback a client needs no key, and its \
             datagrams hold up to 64 KB. The sealed row is what a client on another host costs: \
             1,200-byte datagrams, sent with GSO.",
        );
        page.series_table(data, COLUMNS);
        page.text(&format!(
            "The floor with the same batching is the echo that gets packed datagrams and returns them \
             unread. ringway does {} times its work, and {} times when sealed. The bare echo batches \
             nothing, so the target against it shows only what batching gains.",
            ratio(data, RINGWAY, PACKED).show(),
            ratio(data, SEALED, PACKED).show(),
        ));
        let ratio = ratio(data, RINGWAY, BARE);
        page.target("batched requests", "bare echo, unbatched", ratio, Goal::AtLeast(50.0));
    },
};

pub const ROUTED: Section = Section {
    name: "routed",
    title: "Routed across three nodes",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let (ring, echo) = (Cluster::echoing(lab, 3, &[])?, Echo::bare(lab)?);
        let (keys, offloaded) = (ring.keys()?, Echo::offloaded(lab)?);
        let sealed =
            |direct, plan| Plan { protocol: Protocol::Sealed(keys.clone()), direct, ..plan };
        let cases: [Case<'_>; _] = [
            (RINGWAY, &|| ring.load(lab, |plan| plan)),
            (BARE, &|| echo.load(lab, unbatched)),
            (PACKED, &|| offloaded.load(lab, |plan| plan)),
            ("ringway, one request a datagram", &|| ring.load(lab, unbatched)),
            ("sealed, `--through-home`", &|| ring.load(lab, |plan| sealed(false, plan))),
            ("sealed, straight to the owners", &|| ring.load(lab, |plan| sealed(true, plan))),
        ];
        interleave(lab, &cases)
    },
    render: |data, page| {
        page.text(
            "Batched requests enter at one of three nodes. Those for the other two go there and \
             back, sealed both ways. A client with a key goes straight to the owners unless told \
             not to. CPU time is summed over all three.",
        );
        page.series_table(data, &[COLUMNS, &[("Forwarded, %", "forwarded_percent")]].concat());
        page.text(&format!(
            "That is {} times the work of the echo with the same batching, which forwards nothing.",
            ratio(data, RINGWAY, PACKED).show()
        ));
        let ratio = ratio(data, RINGWAY, BARE);
        page.target(
            "batched requests, three nodes",
            "bare echo, unbatched",
            ratio,
            Goal::AtLeast(20.0),
        );
    },
};

/// Each step adds one thing to the one before: its name, then packing, sealing, GSO and GRO.
const STEPS: [(&str, [bool; 4]); 5] = [
    ("one request a datagram", [false, false, false, false]),
    ("+ packing", [true, false, false, false]),
    ("+ sealing", [true, true, false, false]),
    ("+ GSO", [true, true, true, false]),
    ("+ GRO", [true, true, true, true]),
];
const BACK_ENDS: [&str; 2] = ["uring", "mio"];

pub const PARTS: Section = Section {
    name: "parts",
    title: "What each part adds, on io_uring and on mio",
    needs: &[Tool::Ringway],
    measure: measure_parts,
    render: render_parts,
};

fn measure_parts(lab: &Lab) -> Result<Data> {
    let mut data = Data::default();
    for _ in lab.sweep_rounds() {
        for (step, [packing, sealing, gso, gro]) in STEPS {
            for io in BACK_ENDS {
                let flags =
                    [&format!("--io={io}"), &format!("--gso={gso}"), &format!("--gro={gro}")];
                let node = Cluster::echoing(lab, 1, &flags.map(String::as_str))?;
                let protocol =
                    if sealing { Protocol::Sealed(node.keys()?) } else { Protocol::Plain };
                let batch = (!packing).then_some(1);
                let plan = Plan { protocol, batch, gso: Some(gso), ..lab.plan(node.client) };
                // A new node first has to touch its buffers.
                node.load(lab, |_| Plan { duration: lab.time() / 5, ..plan.clone() })?;
                data.push(&format!("{step}, {io}"), 0.0, node.load(lab, |_| plan)?);
            }
        }
    }
    Ok(data)
}

fn render_parts(data: &Data, page: &mut Page) {
    page.text(
        "One node, with each row adding one thing to the row above. Sealing also cuts \
         datagrams to 1,200 bytes. GSO is switched at the generator and the node together, and GRO \
         at the node. The \
         figures are requests per CPU-second, over up to three rounds.",
    );
    page.bars("parts", ("requests per CPU-second", Scale::Log), data, PER_CPU);
    let of = |step: usize, io| data.of(&format!("{}, {io}", STEPS[step].0), PER_CPU);
    let row = |step: usize| {
        let [uring, mio] = BACK_ENDS.map(|io| of(step, io));
        let gain = step.checked_sub(1).map(|above| uring.over(&of(above, BACK_ENDS[0])).show());
        let gain = gain.unwrap_or_default();
        vec![STEPS[step].0.into(), uring.show(), gain, mio.show(), uring.over(&mio).show()]
    };
    page.table(
        &["", "io_uring", "÷ the row above", "mio", "io_uring ÷ mio"],
        (0..STEPS.len()).map(row),
    );
}
