//! Round trips under a fixed offered load.

use ringway_loadgen::{Plan, Rate};

use super::{
    Section,
    requests::{Case, interleave, unbatched},
};
use crate::{
    data::Data,
    lab::{Cluster, Echo, Tool},
    output::{Goal, Lines, Scale},
};

const RINGWAY: &str = "ringway";
const BARE: &str = "bare echo";

fn at(rate: u64, plan: Plan) -> Plan {
    Plan { rate: Rate::PerSecond(rate), spin: true, ..plan }
}

pub const LATENCY: Section = Section {
    name: "latency",
    title: "Latency",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let plan = |plan| at(10_000, unbatched(plan));
        let (node, echo) = (Cluster::echoing(lab, 1, &[])?, Echo::bare(lab)?);
        let mio = Cluster::echoing(lab, 1, &["--io=mio"])?;
        let polling = Cluster::echoing(lab, 1, &["--busy-poll=200us"])?;
        let ring = Cluster::echoing(lab, 3, &[])?;
        let cases: [Case<'_>; _] = [
            (RINGWAY, &|| node.load(lab, plan)),
            (BARE, &|| echo.load(lab, plan)),
            ("ringway, `--io mio`", &|| mio.load(lab, plan)),
            ("ringway, `--busy-poll 200us`", &|| polling.load(lab, plan)),
            ("ringway, three nodes", &|| ring.load(lab, plan)),
        ];
        interleave(lab, &cases)
    },
    render: |data, page| {
        page.text(
            "10,000 requests a second, one a datagram, to one node unless stated. Latency counts \
             from when a request was due. The generator spins, so its own wake-ups pad neither \
             side of a ratio. The servers sleep between requests, unless they poll.",
        );
        page.series_table(
            data,
            &[
                ("p50, µs", "p50_us"),
                ("p99, µs", "p99_us"),
                ("p99.9, µs", "p999_us"),
                ("Cores used", "server_cores"),
            ],
        );
        let ratio = |figure| data.of(RINGWAY, figure).over(&data.of(BARE, figure));
        page.text(&format!(
            "With nothing to batch, ringway answers {} times the echo's requests per CPU-second.",
            ratio("per_cpu_second").show()
        ));
        page.target("p50 at 10,000 a second", BARE, ratio("p50_us"), Goal::AtMost(1.5));
        page.target("p99 at 10,000 a second", BARE, ratio("p99_us"), Goal::AtMost(1.5));
    },
};

pub const LOAD: Section = Section {
    name: "load",
    title: "An echo's latency against offered load",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let (node, ring) = (Cluster::echoing(lab, 1, &[])?, Cluster::echoing(lab, 3, &[])?);
        let (echo, offloaded) = (Echo::bare(lab)?, Echo::offloaded(lab)?);
        let mut data = Data::default();
        let thousands = [10, 30, 100, 200, 300, 1000, 2000, 4000, 7000, 10_000, 15_000];
        for _ in lab.sweep_rounds() {
            let mut keeps_up = [true; 4];
            for rate in thousands.map(|thousands| thousands * 1000) {
                let plan = |plan: Plan| at(rate, Plan { duration: plan.duration / 2, ..plan });
                let cases: [Case<'_>; _] = [
                    ("one node", &|| node.load(lab, plan)),
                    ("three nodes", &|| ring.load(lab, plan)),
                    (BARE, &|| echo.load(lab, |usual| plan(unbatched(usual)))),
                    ("GSO and GRO echo", &|| offloaded.load(lab, plan)),
                ];
                for ((name, measure), keeps_up) in cases.iter().zip(&mut keeps_up) {
                    if *keeps_up {
                        let figures = measure()?;
                        *keeps_up = figures["per_second"] > 0.95 * rate as f64;
                        data.push(name, rate as f64, figures);
                    }
                }
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "The generator packs the requests that are due together, except for the bare echo, and \
             never waits to fill a datagram. So the floor is the other echo. Up to three rounds, each half the usual time. A line ends \
             at the first rate at which the replies fell 5% short, whether the server or the \
             generator was the limit; the raw data has the generator's lag. Where the three nodes \
             share a core, their tail is the wait for it.",
        );
        let plots = [
            ("load-p50", "Median latency against offered load", "p50, µs", "p50_us"),
            ("load-p99", "p99 latency against offered load", "p99, µs", "p99_us"),
            ("load-p999", "p99.9 latency against offered load", "p99.9, µs", "p999_us"),
        ];
        for (name, title, y, figure) in plots {
            let (x, y) = (("requests a second", Scale::Log), (y, Scale::Log));
            page.lines(name, Lines { title, x, y, series: Lines::of(data, figure) });
        }
    },
};
