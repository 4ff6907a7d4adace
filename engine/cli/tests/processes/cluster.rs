//! Nodes as child processes. A test that fails prints their logs.

use std::{
    fs,
    net::IpAddr,
    ops::{Deref, DerefMut, Index, IndexMut},
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use nix::sys::signal::Signal;
use ringway::{Client, Id, Range};
use ringway_loadgen::{Hooks, Plan, Rate, Report};
use ringway_testbed::Site;
pub use ringway_testbed::{above, free_ports, private_loopback, random};
use serde_json::Value;
use tempfile::TempDir;

use crate::program::{
    Finish, PATIENCE, PROGRAM, Running, exit_of, read, ringway, wait_for, wait_until,
};

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub host: IpAddr,
    pub dir: TempDir,
    pub key: String,
}

pub struct Node {
    site: Site,
    pub process: Option<Running>,
    log: PathBuf,
}

impl Cluster {
    pub fn empty() -> Cluster {
        let (dir, key) = (TempDir::new().unwrap(), ringway(&["keygen"]).text());
        Cluster { nodes: Vec::new(), host: private_loopback().into(), dir, key }
    }

    /// A settled ring of nodes that echo.
    pub fn of(nodes: usize) -> Cluster {
        let mut cluster = Cluster::empty();
        (0..nodes).for_each(|_| cluster.add(&["--echo"]).start());
        cluster.settle();
        cluster
    }

    /// Prepares a node. The first founds the cluster, and the others join through it.
    pub fn add(&mut self, flags: &[&str]) -> &mut Node {
        let name = format!("n{}", self.nodes.len());
        let log = self.dir.path().join(format!("{name}.log"));
        let founder = self.nodes.first().map(|first| &first.site);
        let mut site = Site::new(name, self.host, self.dir.path(), &self.key, founder).unwrap();
        site.flags.splice(..0, flags.iter().map(|&flag| flag.into()));
        self.nodes.push(Node { site, process: None, log });
        self.nodes.last_mut().unwrap()
    }

    /// A node in this process, which joins through the first.
    pub fn embed(&self, name: &str) -> ringway::Builder {
        ringway::Node::builder()
            .name(name)
            .key_file(&self[0].key_file)
            .data_dir(self.dir.path().join(name))
            .listen((self.host, 0))
            .join(self[0].listen)
            .shards(1)
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.process.is_some())
    }

    /// Waits until the running nodes are ready, agree on the members, and serve the whole ring.
    #[track_caller]
    pub fn settle(&self) {
        wait_until("the ring to settle", || self.is_settled());
    }

    pub fn is_settled(&self) -> bool {
        let mut agreed = None;
        self.running().all(|node| {
            let (Some(status), Some(members)) =
                (node.try_json("/v1/status"), node.try_json("/v1/members"))
            else {
                return false;
            };
            let mut members = members.as_array().unwrap().clone();
            members.sort_by_key(|member| member["name"].to_string());
            let share = |value: &Value| value["share"].as_f64().unwrap();
            let served: f64 = status["ranges"].as_array().unwrap().iter().map(share).sum();
            let me = members.iter().find(|member| member["name"] == status["name"]);
            status["ready"] == true
                && members.len() == self.running().count()
                && me.is_some_and(|me| (share(me) - served).abs() < 1e-9)
                && (members.iter().map(share).sum::<f64>() - 1.0).abs() < 1e-9
                && *agreed.get_or_insert(members.clone()) == members
        })
    }

    /// Waits until balancing has no reason left to move a boundary.
    #[track_caller]
    pub fn wait_until_level(&self) {
        wait_until("the ring to be level", || {
            let members = self[0].try_json("/v1/members").unwrap_or_default();
            let mut shares =
                members.as_array().into_iter().flatten().map(|member| member["share"].as_f64());
            shares.all(|share| share.unwrap() * self.running().count() as f64 <= 1.1)
                && self.is_settled()
        });
    }

    /// Waits until the running nodes hold all the seats, and `failures` of them may crash.
    #[track_caller]
    pub fn wait_to_tolerate(&self, failures: usize) {
        self.settle();
        wait_until("enough arbiters", || {
            let statuses: Vec<_> = self.running().map(Node::status).collect();
            let seats = statuses.iter().filter(|status| status["arbiter"] == true).count();
            seats == 2 * failures + 1
                && statuses.iter().all(|status| status["failures_tolerated"] == failures)
        });
    }

    pub fn kill_all(&mut self) {
        self.running().for_each(|node| node.signal(Signal::SIGKILL));
        self.nodes.iter_mut().for_each(Node::kill);
    }
}

impl Index<usize> for Cluster {
    type Output = Node;
    fn index(&self, node: usize) -> &Node {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Node {
        &mut self.nodes[node]
    }
}

impl Deref for Node {
    type Target = Site;
    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

impl Node {
    /// The node's `ringway run`.
    pub fn command(&self) -> Command {
        let mut command = self.run_by(PROGRAM);
        // As variables these yield to a test's own flags.
        command.env("RINGWAY_SHARDS", "1").env("RINGWAY_PINNING", "off");
        command
    }

    pub fn start(&mut self) {
        self.spawn(self.command());
    }

    pub fn spawn(&mut self, mut command: Command) {
        self.process = Some(Running::start(&mut command, &self.log).unwrap());
    }

    fn running(&self) -> &Running {
        self.process.as_ref().expect("a running node")
    }

    pub fn signal(&self, signal: Signal) {
        self.running().signal(signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until it has reached every thread.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        wait_until("the node to freeze", || {
            let mut threads = fs::read_dir(self.proc("task")).unwrap().flatten();
            threads.all(|thread| {
                let status = fs::read_to_string(thread.path().join("status"));
                status.is_ok_and(|status| status.contains("(stopped)"))
            })
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Has the node leave, and checks that it exits 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        self.exits_cleanly();
    }

    #[track_caller]
    pub fn exits_cleanly(&mut self) {
        assert_eq!(exit_of(&mut self.process.take().unwrap()).code(), Some(0));
    }

    pub fn log(&self) -> String {
        read(&self.log)
    }

    pub fn proc(&self, file: &str) -> PathBuf {
        self.running().proc(file)
    }

    pub fn resident_kibibytes(&self) -> u64 {
        self.running().resident_kibibytes().unwrap()
    }

    pub fn cpu_time(&self) -> Duration {
        self.running().cpu_time().unwrap()
    }

    /// Another command of the program, aimed at this node.
    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = ringway(args);
        command
            .env("RINGWAY_ADMIN", self.admin.to_string())
            .env("RINGWAY_CLIENT", self.client.to_string());
        command
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.client).unwrap().with_timeout(PATIENCE)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        wait_for("a node's status", || self.try_json("/v1/status"))
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        wait_for("a node's metrics", || self.get("/metrics")).1
    }

    /// The sum of the series that start with `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let page = self.metrics();
        let series: Vec<_> = page.lines().filter(|line| line.starts_with(prefix)).collect();
        assert!(!series.is_empty(), "there is no {prefix}");
        series.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn dropped(&self, reason: &str) -> u64 {
        self.metric(&format!("ringway_dropped_total{{reason=\"{reason}\"}}")) as u64
    }

    /// Keys that the node serves now, each with its epoch.
    pub fn keys(&self, count: usize) -> Vec<(String, u64)> {
        wait_for("a node to serve keys", || {
            let status = self.status();
            let epoch = |key: &str| {
                let ranges = status["ranges"].as_array().unwrap();
                let end = |range: &Value, end| range[end].as_str().unwrap().parse::<Id>().unwrap();
                let holds = |r: &&Value| {
                    Range::new(end(r, "start"), end(r, "end")).contains(Id::of_key(key.as_bytes()))
                };
                Some(ranges.iter().find(holds)?["epoch"].as_str()?.parse().unwrap())
            };
            let keys = (0..count * 1000).map(|n| format!("key:{n}"));
            let keys: Vec<_> =
                keys.filter_map(|key| epoch(&key).map(|epoch| (key, epoch))).take(count).collect();
            (keys.len() == count).then_some(keys)
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let (true, Ok(log)) = (thread::panicking(), fs::read_to_string(&self.log)) {
            let lines: Vec<_> = log.lines().collect();
            println!(
                "--- {} at {}\n{}",
                self.name,
                self.listen,
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}

/// Steady requests through one node, until it is dropped or finished.
pub struct Load {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Report>>,
}

impl Load {
    pub fn start(entry: &Node, rate: u64) -> Load {
        // Calls enter at their owner, and any other node passes their packets on.
        let taken =
            || entry.metric("ringway_entered_total") + entry.metric("ringway_forwarded_total");
        let before = taken();
        let plan = Plan {
            rate: Rate::PerSecond(rate),
            duration: Duration::from_secs(3600),
            ..Plan::new(entry.client)
        };
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let run = move || {
            ringway_loadgen::run(&plan, Hooks { stop: Some(&stopped), ..Hooks::default() }).unwrap()
        };
        let load = Load { stop, thread: Some(thread::spawn(run)) };
        wait_until("the load to flow", || taken() > before);
        load
    }

    /// Checks that every request got its own payload back, and returns how many there were.
    #[track_caller]
    pub fn lost_nothing(mut self) -> u64 {
        self.stop.store(true, Ordering::Relaxed);
        let report = self.thread.take().unwrap().join().unwrap();
        assert_eq!(
            (report.replied, report.mismatched, report.unexpected),
            (report.sent, 0, 0),
            "{report:#?}"
        );
        report.sent
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
