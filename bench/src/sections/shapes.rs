//! What a request costs in the shapes that real clusters have, beside an earlier release.

use anyhow::Result;

use super::Section;
use crate::{
    data::{Data, Figures},
    lab::{Cluster, Lab, Tool, crowd},
    output::{Goal, Lines, Scale},
};

const COST: &str = "cpu_us";
const FULL: &str = "full load";
const SIZES: &[usize] = &[1, 3, 8, 16, 32];

#[derive(Clone, Copy)]
enum Load {
    /// `ringway load` with these flags.
    Generator(&'static [&'static str]),
    /// So many raw clients.
    Crowd(usize),
}

/// A name, the ring sizes, and the load.
const CASES: [(&str, &[usize], Load); 4] = [
    (FULL, SIZES, Load::Generator(&[])),
    ("1,000 raw clients", &[1, 32], Load::Crowd(1000)),
    ("10,000 requests a second", &[1, 32], Load::Generator(&["--rate=10000"])),
    ("16 KiB payloads", &[1, 3], Load::Generator(&["--size=16384"])),
];

/// Whose nodes are loaded, and how.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Baseline,
    Forwarded,
    Direct,
}

impl Way {
    const ALL: [Way; 3] = [Way::Baseline, Way::Forwarded, Way::Direct];

    fn name(self) -> &'static str {
        match self {
            Way::Baseline => "release 0.1.0, forwarded",
            Way::Forwarded => "forwarded",
            Way::Direct => "with a key, straight to the owners",
        }
    }

    fn series(self, shape: &str) -> String {
        format!("{shape}: {}", self.name())
    }
}

fn measure(lab: &Lab, cluster: &Cluster, load: Load, way: Way) -> Result<Option<Figures>> {
    match (load, way) {
        (Load::Crowd(_), Way::Direct) => return Ok(None),
        (Load::Crowd(count), _) => crowd::measure(lab, cluster.client, count, &cluster.processes),
        (Load::Generator(flags), _) => cluster.own_load(lab, flags, way == Way::Direct),
    }
    .map(Some)
}

pub const SHAPES: Section = Section {
    name: "shapes",
    title: "Cost against ring size, clients, rate and payload",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let mut data = Data::default();
        for &nodes in SIZES {
            let cases = CASES.iter().filter(|(_, sizes, _)| sizes.contains(&nodes));
            let cases = cases.flat_map(|&(shape, _, load)| Way::ALL.map(|way| (shape, load, way)));
            let name = |shape, way: Way| format!("{nodes} {}", way.series(shape));
            let cases =
                Vec::from_iter(cases.filter(|&(shape, _, way)| lab.wants(&name(shape, way))));
            if cases.is_empty() {
                continue;
            }
            let own = Cluster::echoing(lab, nodes, &[])?;
            let baseline =
                lab.baseline().map(|it| Cluster::echoing_by(lab, it, nodes)).transpose()?;
            for _ in lab.sweep_rounds() {
                for &(shape, load, way) in &cases {
                    let cluster = if way == Way::Baseline { baseline.as_ref() } else { Some(&own) };
                    if let Some(cluster) = cluster
                        && let Some(figures) = measure(lab, cluster, load, way)?
                    {
                        data.push(&way.series(shape), nodes as f64, figures);
                    }
                }
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "Microseconds of CPU for one echoed request, summed over all nodes, their idle work \
             included. Requests enter at one node, which forwards them, unless the client has a key. \
             Release 0.1.0 runs under its own `ringway load`, which could only forward. \
             It does less: its echo calls no handler, and its client repairs no loss. \
             The raw clients each have a socket and one request in flight. Up to three rounds.",
        );
        let mut rows = Vec::new();
        for (shape, sizes, _) in CASES {
            let cost = |nodes: usize, way: Way| data.at(&way.series(shape), nodes as f64, COST);
            rows.extend(sizes.iter().map(|&nodes| {
                let costs = Way::ALL.map(|way| cost(nodes, way).show());
                [shape.into(), nodes.to_string()].into_iter().chain(costs).collect()
            }));
            let nodes = sizes[sizes.len() - 1];
            for (way, how) in [(Way::Forwarded, "forwarded"), (Way::Direct, "with a key")] {
                let ratio = cost(nodes, way).over(&cost(nodes, Way::Baseline));
                if ratio.median().is_finite() {
                    let work = format!("CPU a request, {shape}, {nodes} nodes, {how}");
                    page.target(&work, "release 0.1.0", ratio, Goal::AtMost(0.5));
                }
            }
        }
        page.table(&[&["", "Nodes"][..], &Way::ALL.map(Way::name)].concat(), rows);
        let curves = Way::ALL.map(|way| (way.name().into(), data.curve(&way.series(FULL), COST)));
        let series = curves.into_iter().filter(|(_, points)| !points.is_empty()).collect();
        let (x, y) = (("nodes", Scale::Log), ("µs of CPU a request", Scale::Log));
        page.lines(
            "ring-size",
            Lines { title: "Cost against ring size at full load", x, y, series },
        );
    },
};
