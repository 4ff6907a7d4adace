//! Throughput against payload size and batch size.

use ringway_loadgen::Plan;

use super::Section;
use crate::{
    data::Data,
    lab::{Cluster, Echo, Tool},
    output::{Lines, Scale},
};

const AXIS: (&str, Scale) = ("requests per CPU-second", Scale::Log);

fn brief(plan: Plan) -> Plan {
    Plan { duration: plan.duration / 3, ..plan }
}

pub const PAYLOAD: Section = Section {
    name: "payload",
    title: "Throughput against payload size",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let (node, ring) = (Cluster::echoing(lab, 1, &[])?, Cluster::echoing(lab, 3, &[])?);
        let echo = Echo::offloaded(lab)?;
        let mut data = Data::default();
        for _ in lab.sweep_rounds() {
            for size in [16, 64, 256, 1024, 4096, 16_384] {
                let plan = |plan| Plan { size, ..brief(plan) };
                data.push("one node", size as f64, node.load(lab, plan)?);
                data.push("three nodes", size as f64, ring.load(lab, plan)?);
                data.push("GSO and GRO echo", size as f64, echo.load(lab, plan)?);
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "Batched requests, echoed whole; up to three rounds, each a third of the usual time. Between \
             nodes, a payload that does not fit a 1,200-byte datagram is split and put together \
             again.",
        );
        let (title, x) = ("Throughput against payload size", ("payload bytes", Scale::Log));
        page.lines(
            "payload",
            Lines { title, x, y: AXIS, series: Lines::of(data, "per_cpu_second") },
        );
    },
};

pub const BATCH: Section = Section {
    name: "batch",
    title: "Throughput against batch size",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let (node, ring) = (Cluster::echoing(lab, 1, &[])?, Cluster::echoing(lab, 3, &[])?);
        let mut data = Data::default();
        for _ in lab.sweep_rounds() {
            for batch in [1, 2, 4, 16, 64, 256] {
                for (name, cluster) in [("one node", &node), ("three nodes", &ring)] {
                    let plan = |plan| Plan { batch: Some(batch), ..brief(plan) };
                    data.push(name, batch as f64, cluster.load(lab, plan)?);
                }
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "64-byte requests, of which so many leave together; up to three rounds, each a third of the \
             usual time.",
        );
        let (title, x) = ("Throughput against batch size", ("requests a send", Scale::Log));
        page.lines("batch", Lines { title, x, y: AXIS, series: Lines::of(data, "per_cpu_second") });
    },
};
