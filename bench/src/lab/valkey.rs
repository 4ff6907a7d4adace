//! A Valkey cluster on loopback, with no replica and no disk, under `valkey-benchmark`.

use std::{
    io::{self, BufWriter, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use tempfile::TempDir;

use super::{Lab, Process, Usage, callers::KEYS, free_address, moves::Cargo, wait_until};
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

impl Split {
    /// So many connections, each with one request in flight.
    pub fn unpipelined(connections: usize) -> Split {
        Split { connections, pipeline: 1 }
    }
}

impl Valkey {
    /// Servers that are not yet a cluster. `serve` starts each.
    fn listening(nodes: usize, serve: impl Fn(&mut Command) -> Result<Process>) -> Result<Valkey> {
        let directory = TempDir::new()?;
        let addresses: Vec<_> = (0..nodes).map(|_| free_address()).collect();
        let start = |address: &SocketAddr| {
            let (port, bus) = (address.port(), address.port() + 1);
            let settings = format!(
                "--bind 127.0.0.1 --port {port} --cluster-port {bus} --cluster-enabled yes \
                 --cluster-config-file {port}.conf --appendonly no --save"
            );
            let mut server = Command::new("valkey-server");
            serve(server.args(settings.split(' ')).arg("").current_dir(directory.path()))
        };
        let processes = addresses.iter().map(start).collect::<Result<Vec<_>>>()?;
        let valkey = Valkey { processes, addresses, _directory: directory };
        valkey.wait_for_all("ping", "PONG").map(|()| valkey)
    }

    fn wait_for_all(&self, command: &str, text: &str) -> Result<()> {
        let says = |&at: &SocketAddr| ask(at, command).is_ok_and(|said| said.contains(text));
        wait_until(&format!("Valkey says {text}"), &self.processes, || {
            self.addresses.iter().all(says)
        })
    }

    pub fn start(lab: &Lab, nodes: usize) -> Result<Valkey> {
        let valkey = Valkey::listening(nodes, |server| lab.serve(server))?;
        let mut create = Command::new("valkey-cli");
        create
            .args(["--cluster", "create"])
            .args(valkey.addresses.iter().map(SocketAddr::to_string));
        Process::start(create.arg("--cluster-yes"), &lab.cores)?.output()?;
        valkey.wait_for_all("cluster info", "state:ok").map(|()| valkey)
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    /// How long one server takes to give another every slot, with `cargo` in them.
    pub fn migrate(lab: &Lab, cargo: Cargo) -> Result<Duration> {
        let valkey = Valkey::listening(2, |server| {
            Process::start(
                server.args(["--rdbcompression", "no", "--rdbchecksum", "no"]),
                &lab.cores,
            )
        })?;
        let [giver, taker] = valkey.addresses[..] else { unreachable!() };
        ask(giver, "cluster addslotsrange 0 16383")?;
        ask(giver, &format!("cluster meet 127.0.0.1 {} {}", taker.port(), taker.port() + 1))?;
        valkey.wait_for_all("cluster info", "cluster_known_nodes:2")?;
        valkey.wait_for_all("cluster info", "state:ok")?;
        fill(giver, cargo)?;

        let order = format!(
            "cluster migrateslots slotsrange 0 16383 node {}",
            ask(taker, "cluster myid")?.trim()
        );
        let (began, said) = (Instant::now(), ask(giver, &order)?);
        ensure!(said.trim() == "OK", "Valkey does not migrate: {said}");
        let has_moved =
            || ask(taker, "cluster getslotmigrations").is_ok_and(|it| it.contains("success"));
        wait_until("the slots have moved", &valkey.processes, has_moved)?;
        let took = began.elapsed();
        ensure!(ask(taker, "dbsize")?.trim() == cargo.keys.to_string(), "Valkey has lost keys");
        Ok(took)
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

fn fill(address: SocketAddr, cargo: Cargo) -> Result<()> {
    let stream = TcpStream::connect(address)?;
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &stream, &mut io::sink()));
        let mut out = BufWriter::with_capacity(1 << 16, &stream);
        let written = (0..cargo.keys as u32).try_for_each(|number| {
            let key = ringway_loadgen::key(number);
            write!(
                out,
                "*3\r\n$3\r\nSET\r\n${}\r\n{}\r\n${}\r\n",
                key.len(),
                key.escape_ascii(),
                cargo.bytes
            )?;
            out.write_all(&cargo.state(number))?;
            out.write_all(b"\r\n")
        });
        // The server hangs up once it has read all.
        Ok(written.and(out.flush()).and(stream.shutdown(Shutdown::Write))?)
    })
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
