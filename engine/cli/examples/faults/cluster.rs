//! The node processes of one scenario, and what they have said.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use ringway::{Epoch, Io, Range};
use ringway_proto::Keys;
use ringway_testbed::{Running, poll};

use crate::{
    history::{self, Call},
    network::{Network, on_host},
    node::{Line, Report},
    now,
};

/// For waits that only prepare or end a scenario, and that no promise limits.
pub const PATIENCE: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(20);
/// An older report is from a node that has stopped or is frozen.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Setup {
    pub hosts: usize,
    pub io: Io,
    pub available: bool,
    pub work_micros: u64,
    /// Added to the environment of host 0.
    pub founder_env: Vec<(&'static str, OsString)>,
}

#[derive(Default)]
struct Heard {
    report: Report,
    /// The hosts that it saw go since [`Cluster::watch`].
    departures: Vec<usize>,
    ranges_lost: usize,
}

pub struct Cluster {
    pub network: Network,
    pub all: Vec<usize>,
    setup: Setup,
    dir: PathBuf,
    diary: File,
    children: Vec<Option<Running>>,
    heard: Vec<Arc<Mutex<Heard>>>,
    processes: u64,
}

impl Cluster {
    /// Makes the hosts, and starts no node yet.
    pub fn new(dir: &Path, setup: Setup) -> Result<Cluster> {
        let all: Vec<usize> = (0..setup.hosts).collect();
        Ok(Cluster {
            network: Network::new(setup.hosts)?,
            dir: dir.into(),
            diary: File::create(dir.join("faults.log"))?,
            children: all.iter().map(|_| None).collect(),
            heard: all.iter().map(|_| Arc::default()).collect(),
            processes: 0,
            all,
            setup,
        })
    }

    /// Starts all nodes, and waits until they have their arbiters and no key moves any more.
    pub fn form(mut self) -> Result<Cluster> {
        for host in self.all.clone() {
            self.start(host)?;
        }
        self.wait("the shares are even", PATIENCE, |cluster| {
            let share = |host| cluster.ranges(&[host]).iter().map(|it| it.0.share()).sum::<f64>();
            let nodes = cluster.all.len() as f64;
            cluster.all.iter().all(|&host| share(host) > 0.0 && share(host) * nodes <= 1.1)
        })?;
        self.await_rest()?;
        self.wait("the nodes on xdp use it", PATIENCE, |cluster| {
            let mut on_xdp = cluster.all.iter().filter(|&&host| cluster.io(host) == Io::Xdp);
            on_xdp.all(|&host| !cluster.report(host).bypassed.contains(&0))
        })?;
        Ok(self)
    }

    pub fn await_rest(&mut self) -> Result<()> {
        let seats =
            if self.setup.available { 0 } else { [0, 1, 1, 3, 3, 5][self.all.len().min(5)] };
        let mut last = (now(), Vec::new());
        self.wait("the cluster comes to rest", PATIENCE, |cluster| {
            let ranges = cluster.ranges(&cluster.all);
            if ranges != last.1 || !cluster.is_one_ring(&cluster.all) {
                last = (now(), ranges);
            }
            let seated =
                |report: Report| (report.arbiters, report.failures_tolerated) == (seats, seats / 2);
            now() > last.0 + Duration::from_secs(3)
                && cluster.all.iter().all(|&h| seated(cluster.report(h)))
        })?;
        self.watch();
        Ok(())
    }

    /// Writes a line to the scenario's log, and returns its time.
    pub fn note(&self, line: &str) -> Result<Duration> {
        let at = now();
        writeln!(&self.diary, "{at:.3?} {line}")?;
        Ok(at)
    }

    fn io(&self, host: usize) -> Io {
        match self.setup.io {
            Io::Auto if host % 2 == 1 => Io::Mio,
            _ if host == 4 => Io::Auto,
            io => io,
        }
    }

    pub fn start(&mut self, host: usize) -> Result<()> {
        self.processes += 1;
        self.note(&format!("host {host} starts process {}", self.processes))?;
        let numbers = [host as u64, self.all.len() as u64, self.processes, self.setup.work_micros];
        let mut command = on_host(host, env::current_exe()?);
        command
            .arg("node")
            .args(numbers.map(|number| number.to_string()))
            .arg(&self.dir)
            .arg(self.io(host).to_string())
            .args(self.setup.available.then_some("--available"))
            .envs(self.setup.founder_env.iter().filter(|_| host == 0).cloned())
            .stdout(Stdio::piped());
        let mut child = Running::start(&mut command, &self.dir.join(format!("{host}.log")))?;
        let lines = BufReader::new(child.0.stdout.take().context("no pipe")?).lines();
        self.heard[host] = Arc::default();
        let heard = self.heard[host].clone();
        thread::spawn(move || {
            for line in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                let mut heard = heard.lock().unwrap();
                match line {
                    Line::Report(report) => heard.report = report,
                    Line::Departure(host) => heard.departures.push(host),
                    Line::RangeLost => heard.ranges_lost += 1,
                }
            }
        });
        self.children[host] = Some(child);
        Ok(())
    }

    fn process(&self, host: usize) -> Result<&Running> {
        self.children[host].as_ref().context("not running")
    }

    pub fn signal(&self, host: usize, signal: Signal) -> Result<()> {
        self.note(&format!("host {host} gets {signal}"))?;
        self.process(host)?.signal(signal)
    }

    pub fn kill(&mut self, host: usize) -> Result<()> {
        self.signal(host, Signal::SIGKILL)?;
        self.children[host] = None;
        Ok(())
    }

    /// Has a node leave, which must end in success.
    pub fn stop(&mut self, host: usize) -> Result<()> {
        self.signal(host, Signal::SIGTERM)?;
        let mut child = self.children[host].take().context("not running")?;
        self.wait("a node exits", PATIENCE, |_| !matches!(child.0.try_wait(), Ok(None)))?;
        ensure!(child.0.wait()?.success(), "host {host} failed to leave");
        Ok(())
    }

    /// Returns how long it took until `met`. No node may exit meanwhile.
    pub fn wait(
        &mut self,
        what: &str,
        limit: Duration,
        mut met: impl FnMut(&Cluster) -> bool,
    ) -> Result<Duration> {
        let start = now();
        let outcome = poll(limit, POLL, || match met(self) {
            true => Some(Ok(now() - start)),
            false => self.ensure_none_ended().err().map(Err),
        });
        outcome.unwrap_or_else(|| {
            let reports =
                self.all.iter().map(|&host| format!("\n  {host}: {:?}", self.report(host)));
            bail!("waited {limit:.1?} in vain until {what}:{}", reports.collect::<String>())
        })
    }

    fn ensure_none_ended(&mut self) -> Result<()> {
        for (host, child) in self.children.iter_mut().enumerate() {
            if let Some(status) = child.as_mut().map_or(Ok(None), |child| child.0.try_wait())? {
                bail!("host {host} ended by itself with {status}");
            }
        }
        Ok(())
    }

    pub fn run_for(&mut self, span: Duration) -> Result<()> {
        let end = now() + span;
        self.wait("time passes", span + PATIENCE, |_| now() >= end).map(drop)
    }

    /// Mends the network, and returns how long it then takes until all nodes are one ring.
    pub fn heal(&mut self, limit: Duration) -> Result<Duration> {
        let start = self.note("the network heals")?;
        self.network.heal()?;
        self.wait("all are one ring", limit.saturating_sub(now() - start), |c| {
            c.is_one_ring(&c.all)
        })?;
        Ok(now() - start)
    }

    pub fn report(&self, host: usize) -> Report {
        self.heard[host].lock().unwrap().report.clone()
    }

    pub fn total(&self, field: impl Fn(Report) -> u64) -> u64 {
        self.all.iter().map(|&host| field(self.report(host))).sum()
    }

    pub fn others(&self, hosts: &[usize]) -> Vec<usize> {
        self.all.iter().copied().filter(|host| !hosts.contains(host)).collect()
    }

    /// What `hosts` serve now.
    pub fn ranges(&self, hosts: &[usize]) -> Vec<(Range, Epoch)> {
        let reports = hosts.iter().map(|&host| self.report(host));
        reports
            .filter(|report| now() < report.at + FRESH)
            .flat_map(|report| report.ranges)
            .collect()
    }

    pub fn serve_every_key(&self, hosts: &[usize]) -> bool {
        let unserved = |rest: Keys, (range, _): (Range, Epoch)| rest.without(&range.into());
        self.ranges(hosts).into_iter().fold(Range::WHOLE.into(), unserved).is_empty()
    }

    /// Whether `hosts` are all ready, know just as many members, and share the keys out.
    pub fn is_one_ring(&self, hosts: &[usize]) -> bool {
        let member =
            |r: Report| now() < r.at + FRESH && r.unready.is_none() && r.members == hosts.len();
        let share: f64 = self.ranges(hosts).iter().map(|(range, _)| range.share()).sum();
        hosts.iter().all(|&host| member(self.report(host)))
            && self.serve_every_key(hosts)
            && share < 1.0 + 1e-9
    }

    /// Starts counting departures and lost ranges anew.
    pub fn watch(&self) {
        for heard in &self.heard {
            let mut heard = heard.lock().unwrap();
            (heard.departures, heard.ranges_lost) = (Vec::new(), 0);
        }
    }

    /// The departures of `gone` that any of `witnesses` has seen.
    pub fn departures(&self, witnesses: &[usize], gone: &[usize]) -> usize {
        let seen = |&host: &usize| self.heard[host].lock().unwrap().departures.clone();
        witnesses.iter().flat_map(seen).filter(|host| gone.contains(host)).count()
    }

    /// Fails if a node was evicted, or stopped serving a key, or the epochs are not as `before`.
    pub fn ensure_undisturbed(&self, before: &[(Range, Epoch)]) -> Result<()> {
        let departures = self.departures(&self.all, &self.all);
        ensure!(departures == 0, "{departures} evictions were seen");
        let lost: usize = self.heard.iter().map(|heard| heard.lock().unwrap().ranges_lost).sum();
        let after = self.ranges(&self.all);
        ensure!(
            lost == 0 && after == before,
            "{lost} ranges were lost; {before:?} became {after:?}"
        );
        Ok(())
    }

    /// A node's heap and resident memory in KiB, and its open descriptors.
    pub fn footprint(&self, host: usize) -> Result<[usize; 3]> {
        let process = self.process(host)?;
        Ok([
            self.report(host).heap_bytes / 1024,
            process.resident_kibibytes()? as usize,
            fs::read_dir(process.proc("fd"))?.count(),
        ])
    }

    /// The calls that started at `from` or later.
    pub fn calls(&self, from: Duration) -> Result<Vec<Call>> {
        let mut calls = history::read(&self.dir)?;
        calls.retain(|call| call.start >= from);
        Ok(calls)
    }

    /// Checks the whole history, and returns its length.
    pub fn check_history(&self) -> Result<usize> {
        let calls = self.calls(Duration::ZERO)?;
        let count = calls.len();
        ensure!(count > 0, "no handler was ever called");
        history::check(calls)?;
        Ok(count)
    }
}
