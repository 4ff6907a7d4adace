//! Failover time and idle traffic, beside two gossip systems.

use std::{env, process::Command, thread, time::Duration};

use anyhow::Result;

use super::Section;
use crate::{
    data::Data,
    lab::{
        Lab, Process, Tool,
        membership::{IDLE, MEMBERS},
    },
    output::Scale,
};

const RINGWAY: &str = "ringway";
const FOCA: &str = "foca, LAN defaults";
const TUNED_FOCA: &str = "foca, timers scaled";
const SERF: &str = "Serf, LAN defaults";
const TUNED_SERF: &str = "Serf, timers scaled";
const SECONDS: &str = "failover_seconds";

pub const FAILOVER: Section = Section {
    name: "failover",
    title: "Failover and idle traffic",
    needs: &[Tool::Ringway, Tool::Serf, Tool::SerfLibrary, Tool::Namespaces],
    measure: |lab| {
        let mut data = Data::default();
        let defaults = [(RINGWAY, "ringway", 1.0), (FOCA, "foca", 1.0), (SERF, "serf-agent", 1.0)];
        run_trials(lab, &defaults, &mut data)?;
        let scale = |peer| data.of(RINGWAY, SECONDS).median() / data.of(peer, SECONDS).median();
        let tuned = [(TUNED_FOCA, "foca", scale(FOCA)), (TUNED_SERF, "serf-library", scale(SERF))];
        run_trials(lab, &tuned, &mut data)?;
        Ok(data)
    },
    render: |data, page| {
        page.text(&format!(
            "{MEMBERS} processes idle for {} s in a network namespace of their own, and one gets \
             SIGKILL. For ringway the time runs until another node has answered each of the dead \
             node's keys, with the old lease over. For foca and Serf it runs only until one fixed \
             member declares the death. Traffic is sent plus received, with IP headers; only \
             ringway's is sealed. To match ringway's time, the probe, suspicion and gossip timers \
             are then multiplied by {} for foca and by {} for Serf, which runs as a library \
             because its agent has no such settings.",
            IDLE.as_secs(),
            data.of(TUNED_FOCA, "timer_scale").show(),
            data.of(TUNED_SERF, "timer_scale").show(),
        ));
        page.bars("failover", ("seconds after SIGKILL", Scale::Linear), data, SECONDS);
        let columns = [
            ("Seconds", SECONDS),
            ("Idle bytes a second, each node", "bytes_per_node_second"),
            ("Idle packets a second", "packets_per_node_second"),
        ];
        page.series_table(data, &columns);
    },
};

/// The trials mostly sleep, so they all run at once.
fn run_trials(lab: &Lab, systems: &[(&str, &str, f64)], data: &mut Data) -> Result<()> {
    let mut trials = Vec::new();
    for round in lab.rounds() {
        for &(name, system, scale) in systems {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--net"]).arg(env::current_exe()?);
            command.arg("--unpinned").arg("--ringway").arg(lab.ringway()?);
            let victim = 1 + round % (MEMBERS - 1);
            command.args(["failover", system, &victim.to_string(), &scale.to_string()]);
            trials.push((name, Process::start(&mut command, &lab.cores)?));
            thread::sleep(Duration::from_millis(200));
        }
    }
    // Each must end by itself, so that it stops its members, even if another has failed.
    let outputs: Vec<_> = trials.into_iter().map(|(name, trial)| (name, trial.output())).collect();
    for (name, output) in outputs {
        data.push(name, 0.0, serde_json::from_str(&output?)?);
    }
    Ok(())
}
