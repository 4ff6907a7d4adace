//! What the counter costs from Python, beside Valkey's and NATS's Python clients.

use super::Section;
use crate::{
    data::Data,
    lab::{Language, Service, Tool, Usage},
    output::Goal,
};

const SIZES: [usize; 2] = [3, 16];
const TASKS: &str = "tasks=768";
const GATHER: &str = "gather=768";
const BATCH: &str = "batch=768";
const BLOCKING: &str = "batch=1";

const OUR_TASKS: &str = "ringway, 768 tasks";
const OUR_GATHER: &str = "ringway, 768 gathered";
const OUR_BATCH: &str = "ringway, `request_many` of 768";
const OUR_CALL: &str = "ringway, blocking calls";
const OUR_HANDLER: &str = "ringway, 768 tasks, Python handlers";
const GLIDE: &str = "Valkey GLIDE, 768 tasks";
const PIPELINE: &str = "valkey-py, pipelines of 768";
const VALKEY_CALL: &str = "valkey-py, blocking calls";
const LONE_PIPELINE: &str = "valkey-py, pipelines of 768, one server";
const LONE_CALL: &str = "valkey-py, blocking calls, one server";
const NATS: &str = "NATS, 768 tasks";
const NATS_HANDLER: &str = "NATS, 768 tasks, Python responders";
const BARE: &str = "bare futures, 768 gathered";

pub const PYTHON: Section = Section {
    name: "python",
    title: "A counter from Python",
    needs: &[Tool::Ringway, Tool::Valkey, Tool::Nats, Tool::Peers, Tool::Python],
    measure: |lab| {
        let mut data = Data::default();
        for nodes in SIZES {
            let [rust, python] = [Language::Rust, Language::Python];
            let ours = [Service::ringway(lab, nodes, rust)?, Service::ringway(lab, nodes, python)?];
            let nats = [Service::nats(lab, nodes, rust)?, Service::nats(lab, nodes, python)?];
            let (valkey, lone) = (Service::valkey(lab, nodes)?, Service::lone_valkey(lab)?);
            let cases = [
                (OUR_TASKS, &ours[0], TASKS),
                (GLIDE, &valkey, TASKS),
                (NATS, &nats[0], TASKS),
                (OUR_BATCH, &ours[0], BATCH),
                (PIPELINE, &valkey, BATCH),
                (OUR_HANDLER, &ours[1], TASKS),
                (NATS_HANDLER, &nats[1], TASKS),
            ];
            // The number of nodes changes little in these.
            let once = [
                (OUR_CALL, &ours[0], BLOCKING),
                (VALKEY_CALL, &valkey, BLOCKING),
                (LONE_CALL, &lone, BLOCKING),
                (LONE_PIPELINE, &lone, BATCH),
                (OUR_GATHER, &ours[0], GATHER),
                (BARE, &Service::Nothing, GATHER),
            ];
            let cases = [&cases[..], if nodes == SIZES[0] { &once } else { &[] }].concat();
            for _ in lab.sweep_rounds() {
                for (name, service, load) in cases.iter().filter(|case| lab.wants(case.0)) {
                    data.push(name, nodes as f64, service.measure(lab, python, load)?);
                }
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "One Python process increments 100,000 keys. The handlers behind ringway and NATS are in \
             Rust unless the row says otherwise; ringway's Python handlers are a `Server` with a \
             `State` beside each node. valkey-py has its parser in C. The bare futures send nothing, \
             and show what asyncio alone costs. Up to three rounds.",
        );
        let figures = [Usage::TOGETHER, Usage::SERVERS, "per_second", "p50_us", "p99_us"];
        let cases =
            SIZES.into_iter().flat_map(|size| data.series().into_iter().map(move |it| (size, it)));
        let cases =
            cases.filter(|&(nodes, name)| data.at(name, nodes as f64, "per_second").max() > 0.0);
        let rows = cases.map(|(nodes, name)| {
            let cells = figures.map(|figure| data.at(name, nodes as f64, figure).show());
            [name.into(), nodes.to_string()].into_iter().chain(cells).collect()
        });
        let head = [
            "",
            "Nodes",
            "Per CPU-second of all",
            "Of the servers",
            "A second",
            "p50, µs",
            "p99, µs",
        ];
        page.table(&head, rows);

        let of = |name, nodes: usize| data.at(name, nodes as f64, Usage::TOGETHER);
        for nodes in SIZES {
            let row = [OUR_TASKS, GLIDE, NATS].map(|name| of(name, nodes));
            page.lead(&format!("Python tasks, {nodes} nodes"), row);
        }
        page.lead("Python batches, 3 nodes", [OUR_BATCH, PIPELINE, NATS].map(|name| of(name, 3)));
        let row = [OUR_HANDLER, GLIDE, NATS_HANDLER].map(|name| of(name, 3));
        page.lead("Python handlers too, 3 nodes", row);
        let targets =
            [(OUR_BATCH, LONE_PIPELINE, 2.0), (OUR_GATHER, BARE, 0.6), (OUR_CALL, LONE_CALL, 1.0)];
        for (ours, theirs, least) in targets {
            let work = ours.replace("ringway", "Python");
            page.target(&work, theirs, of(ours, 3).over(&of(theirs, 3)), Goal::AtLeast(least));
        }
    },
};
