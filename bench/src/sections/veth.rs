//! The three back ends over a veth pair, as `perf/xdp.sh` measures them.

use std::process::Command;

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::Section;
use crate::{
    data::{Data, figures},
    lab::{Tool, checkout},
    output::{Goal, Scale},
};

const PER_CPU: &str = "per_cpu_second";

#[derive(Deserialize)]
struct Summary {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    server: String,
    generator: String,
    /// Requests per CPU-second of the server, in each round.
    runs: Vec<f64>,
}

fn series(server: &str, generator: &str) -> String {
    let server = if server == "echo" { "bare AF_XDP echo" } else { server };
    format!("{server}, from {}", if generator == "xdp" { "AF_XDP" } else { "a socket" })
}

pub const VETH: Section = Section {
    name: "veth",
    title: "AF_XDP, io_uring and mio over veth",
    needs: &[Tool::Ringway, Tool::Root, Tool::XdpScript],
    measure: |lab| {
        let mut script = Command::new(checkout().join("perf/xdp.sh"));
        script.arg("--json").env("RINGWAY", lab.ringway()?);
        script.env("ROUNDS", lab.sweep_rounds().len().to_string());
        let output = script.output().context("cannot run perf/xdp.sh")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut data = Data::default();
        for case in serde_json::from_slice::<Summary>(&output.stdout)?.cases {
            for run in case.runs {
                data.push(&series(&case.server, &case.generator), 0.0, figures([(PER_CPU, run)]));
            }
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "One echoing node in a network namespace of its own gets one sealed request a datagram, \
             from the real client's socket or from a generator on AF_XDP. veth has only copy mode, \
             and [cannot show what a card does](../docs/guides/xdp.md#what-veth-cannot-show). Up to three rounds.",
        );
        page.bars("veth", ("requests per CPU-second of the server", Scale::Linear), data, PER_CPU);
        page.series_table(data, &[("Requests per CPU-second", PER_CPU)]);
        let targets = [("socket", "uring", 1.5), ("xdp", "uring", 1.5), ("xdp", "echo", 0.7)];
        for (generator, other, least) in targets {
            let [ours, theirs] = ["xdp", other].map(|server| series(server, generator));
            let ratio = data.of(&ours, PER_CPU).over(&data.of(&theirs, PER_CPU));
            page.target(
                &ours,
                theirs.split(',').next().unwrap_or(other),
                ratio,
                Goal::AtLeast(least),
            );
        }
    },
};
