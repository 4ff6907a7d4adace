//! Latency against offered load, for the same counter on ringway, Valkey and NATS.

use anyhow::Result;

use super::Section;
use crate::{
    data::Data,
    lab::{Lab, Language, Service, Tool},
    output::{Lines, Page, Scale},
};

const SIZES: [usize; 2] = [3, 16];

fn measure(lab: &Lab, language: Language, thousands: &[u32]) -> Result<Data> {
    let loads = Vec::from_iter(thousands.iter().map(|it| format!("rate={}", it * 1000)));
    let mut data = Data::default();
    for nodes in SIZES {
        let services = [
            ("ringway", Service::ringway(lab, nodes, language)?),
            ("Valkey", Service::valkey(lab, nodes)?),
            ("NATS", Service::nats(lab, nodes, language)?),
        ];
        for _ in lab.sweep_rounds() {
            for (name, service) in &services {
                for (figures, rate) in
                    service.call(lab, language, &loads)?.into_iter().zip(thousands)
                {
                    data.push(&format!("{name}, {nodes} nodes"), f64::from(rate * 1000), figures);
                }
            }
        }
    }
    Ok(data)
}

/// `plots` names and titles those of the median and of p99.
fn plot(data: &Data, page: &mut Page, plots: [(&'static str, &'static str); 2]) {
    for ((name, title), (y, figure)) in
        plots.into_iter().zip([("p50, µs", "p50_us"), ("p99, µs", "p99_us")])
    {
        let (x, y) = (("requests a second", Scale::Log), (y, Scale::Log));
        page.lines(name, Lines { title, x, y, series: Lines::of(data, figure) });
    }
}

pub const RUST: Section = Section {
    name: "offered",
    title: "Latency against offered load, in Rust",
    needs: &[Tool::Ringway, Tool::Valkey, Tool::Nats, Tool::Peers],
    measure: |lab| measure(lab, Language::Rust, &[5, 20, 50, 100, 200, 400, 700, 1000, 1500]),
    render: |data, page| {
        page.text(
            "One tokio thread starts a task for each request when it is due, and latency counts from \
             then. It calls `--counter` nodes through the sealed `Client`, Valkey through the `redis` \
             crate's cluster connection, and NATS through `async-nats`. A line ends at the first rate \
             at which the replies fell 5% short, whether the client or the servers were the limit. \
             Up to three rounds, each half the usual time.",
        );
        let plots = [
            ("offered-p50", "Rust: median latency against offered load"),
            ("offered-p99", "Rust: p99 latency against offered load"),
        ];
        plot(data, page, plots);
        page.feature("offered-p99");
    },
};

pub const PYTHON: Section = Section {
    name: "python-offered",
    title: "Latency against offered load, in Python",
    needs: &[Tool::Ringway, Tool::Valkey, Tool::Nats, Tool::Python],
    measure: |lab| measure(lab, Language::Python, &[1, 3, 10, 20, 40, 70, 100, 150]),
    render: |data, page| {
        page.text(
            "The same from asyncio, with `AsyncClient`, Valkey GLIDE and `nats-py`. The handlers \
             behind ringway and NATS are in Python too, while Valkey counts in C.",
        );
        let plots = [
            ("python-p50", "Python: median latency against offered load"),
            ("python-p99", "Python: p99 latency against offered load"),
        ];
        plot(data, page, plots);
    },
};
