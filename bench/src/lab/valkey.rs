//! A Valkey cluster on loopback, with no replica and no disk, under `valkey-benchmark`.

use std::{net::SocketAddr, process::Command};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use tempfile::TempDir;

use super::{Lab, Process, Usage, callers::KEYS, free_address, wait_until};
use crate::data::Figures;

/// `valkey-benchmark` draws each request's slot, and then a key within it.
const KEYS_A_SLOT: u32 = KEYS / 16_384;

/// The requests with which a split is tried.
const TRIAL_REQUESTS: &str = "300000";

pub struct Valkey {
    processes: Vec<Process>,
    addresses: Vec<SocketAddr>,
    _directory: TempDir,
}

/// How the requests in flight are spread.
#[derive(Clone, Copy, PartialEq)]
pub struct Split {
    connections: usize,
    pipeline: usize,
}

impl Valkey {
    pub fn start(lab: &Lab, nodes: usize) -> Result<Valkey> {
        let directory = TempDir::new()?;
        let addresses: Vec<_> = (0..nodes).map(|_| free_address()).collect();
        let start = |address: &SocketAddr| {
            let (port, bus) = (address.port(), address.port() + 1);
            let settings = format!(
                "--bind 127.0.0.1 --port {port} --cluster-port {bus} --cluster-enabled yes \
                 --cluster-config-file {port}.conf --appendonly no --save"
            );
            let mut server = Command::new("valkey-server");
            lab.serve(server.args(settings.split(' ')).arg("").current_dir(directory.path()))
        };
        let processes = addresses.iter().map(start).collect::<Result<Vec<_>>>()?;
        let all_say = |command, text| {
            addresses.iter().all(|&at| ask(at, command).is_ok_and(|said| said.contains(text)))
        };
        wait_until("Valkey listens", &processes, || all_say("ping", "PONG"))?;
        let mut create = Command::new("valkey-cli");
        create.args(["--cluster", "create"]).args(addresses.iter().map(SocketAddr::to_string));
        Process::start(create.arg("--cluster-yes"), &lab.cores)?.output()?;
        wait_until("Valkey forms a cluster", &processes, || all_say("cluster info", "state:ok"))?;
        Ok(Valkey { processes, addresses, _directory: directory })
    }

    /// The split that costs least with the client counted, and the one that costs the servers least.
    pub fn best_splits(&self, lab: &Lab, in_flight: usize) -> Result<Vec<Split>> {
        let splits = [1, 2, 4, 16].map(|each| each * self.addresses.len()).into_iter();
        let splits = splits.filter(|&connections| in_flight.is_multiple_of(connections));
        let splits: Vec<_> = splits
            .map(|connections| Split { connections, pipeline: in_flight / connections })
            .collect();
        if splits.len() == 1 {
            return Ok(splits);
        }
        let trial = |&split: &Split| Ok((split, self.run(lab, split, ["-n", TRIAL_REQUESTS])?));
        // This makes the keys.
        trial(&splits[0])?;
        let trials = splits.iter().map(trial).collect::<Result<Vec<_>>>()?;
        let best = |figure| trials.iter().max_by(|a, b| a.1[figure].total_cmp(&b.1[figure]));
        let best = [Usage::TOGETHER, Usage::SERVERS].into_iter().filter_map(best);
        let mut best: Vec<_> = best.map(|trial| trial.0).collect();
        best.dedup();
        Ok(best)
    }

    /// The figures of the first split, but the servers' of whichever does best.
    pub fn measure(&self, lab: &Lab, splits: &[Split]) -> Result<Figures> {
        let seconds = lab.time().as_secs_f64().ceil().to_string();
        let mut figures = self.run(lab, splits[0], ["--duration", &seconds])?;
        for &split in &splits[1..] {
            let other = self.run(lab, split, ["--duration", &seconds])?[Usage::SERVERS];
            figures.insert(Usage::SERVERS.into(), other.max(figures[Usage::SERVERS]));
        }
        Ok(figures)
    }

    fn run(&self, lab: &Lab, split: Split, length: [&str; 2]) -> Result<Figures> {
        let (Split { connections, pipeline }, port) = (split, self.addresses[0].port());
        let flags = format!(
            "--cluster -p {port} -t incr -r {KEYS_A_SLOT} -c {connections} -P {pipeline} \
             --threads 1 --csv"
        );
        let mut benchmark = Command::new("valkey-benchmark");
        benchmark.args(flags.split(' ')).args(length);
        let increments = self.increments()?;
        let (servers, client) = (Process::cpu_seconds(&self.processes)?, children_cpu_seconds()?);
        let output = Process::start(&mut benchmark, lab.generator_cores())?.output()?;
        let client_seconds = children_cpu_seconds()? - client;
        let server_seconds = Process::cpu_seconds(&self.processes)? - servers;

        let row = output.lines().find(|line| line.starts_with("\"INCR\"")).unwrap_or_default();
        let cells: Vec<f64> = row.split('"').filter_map(|cell| cell.parse().ok()).collect();
        let &[per_second, _, _, p50, _, p99, _] = &cells[..] else {
            anyhow::bail!("valkey-benchmark printed no result:\n{output}");
        };
        let (requests, latency_us) = (self.increments()? - increments, [p50 * 1e3, p99 * 1e3]);
        let usage = Usage { requests, server_seconds, client_seconds, per_second, latency_us };
        let mut figures = usage.figures();
        figures.insert("connections".into(), connections as f64);
        Ok(figures)
    }

    /// How many the servers have carried out.
    fn increments(&self) -> Result<u64> {
        let count = |&address: &SocketAddr| {
            let statistics = ask(address, "info commandstats")?;
            let Some((_, rest)) = statistics.split_once("cmdstat_incr:calls=") else {
                return Ok(0);
            };
            Ok(rest.split(',').next().unwrap_or_default().parse::<u64>()?)
        };
        self.addresses.iter().map(count).sum()
    }
}

fn ask(address: SocketAddr, command: &str) -> Result<String> {
    let mut cli = Command::new("valkey-cli");
    let output = cli.args(["-p", &address.port().to_string()]).args(command.split(' ')).output()?;
    ensure!(output.status.success(), "valkey-cli cannot reach {address}");
    String::from_utf8(output.stdout).context("valkey-cli printed no text")
}

/// Of the children that have ended.
fn children_cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
