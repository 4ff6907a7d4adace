//! Nodes as child processes. A test that fails prints their logs.

use std::{
    fs::{
        File, {self},
    },
    io::{
        Read, Write, {self},
    },
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    ops::{Index, IndexMut},
    path::PathBuf,
    process::Command,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU16, Ordering},
    },
    thread::{
        JoinHandle, {self},
    },
    time::Duration,
};

use nix::sys::signal::Signal;
use ringway::{Client, Id, Range};
use ringway_loadgen::{Hooks, Plan, Rate, Report};
use serde_json::Value;
use tempfile::TempDir;

use crate::program::{Finish, PATIENCE, Running, read, ringway, wait_for, wait_until};

/// The ports that one node takes: control, data, client and admin, and one to spare.
const PORTS: u16 = 5;

pub fn random() -> u32 {
    getrandom::u32().unwrap()
}

/// A loopback address that nothing else on this machine is likely to use.
pub fn private_loopback() -> Ipv4Addr {
    let [a, b, c, _] = random().to_le_bytes();
    Ipv4Addr::new(127, a.max(1), b, c.clamp(1, 254))
}

/// The first of some free ports. They lie below the range that the kernel hands out, so they stay
/// free while a node restarts.
pub fn free_ports(host: IpAddr) -> SocketAddr {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(10_000 + (random() % 12_000) as u16));
    let is_free =
        |port| UdpSocket::bind((host, port)).is_ok() && TcpListener::bind((host, port)).is_ok();
    let mut blocks = (0..100).map(|_| NEXT.fetch_add(PORTS, Ordering::Relaxed));
    let first = blocks.find(|&first| (first..first + PORTS).all(is_free));
    SocketAddr::new(host, first.unwrap_or_else(|| panic!("cannot bind any port on {host}")))
}

pub fn above(address: SocketAddr, ports: u16) -> SocketAddr {
    SocketAddr::new(address.ip(), address.port() + ports)
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub host: IpAddr,
    pub dir: TempDir,
    pub key: String,
}

pub struct Node {
    pub name: String,
    pub listen: SocketAddr,
    pub client: SocketAddr,
    pub admin: SocketAddr,
    pub data_dir: PathBuf,
    pub key_file: PathBuf,
    /// Flags beyond the addresses and paths.
    pub flags: Vec<String>,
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
        let path = |suffix| self.dir.path().join(format!("{name}{suffix}"));
        let (data_dir, key_file, log) = (path(""), path(".key"), path(".log"));
        fs::write(&key_file, &self.key).unwrap();
        let entry =
            self.nodes.first().map_or("--init".into(), |first| format!("--join={}", first.listen));
        let flags = flags.iter().map(|&flag| flag.into()).chain([entry]).collect();
        let listen = free_ports(self.host);
        let (client, admin) = (above(listen, 2), above(listen, 3));
        self.nodes.push(Node {
            name,
            listen,
            client,
            admin,
            data_dir,
            key_file,
            flags,
            process: None,
            log,
        });
        self.nodes.last_mut().unwrap()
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

impl Node {
    /// The node's `ringway run`.
    pub fn command(&self) -> Command {
        let mut command = ringway(&["run", "--name", &self.name]);
        for (flag, address) in
            [("listen", self.listen), ("client", self.client), ("admin", self.admin)]
        {
            command.arg(format!("--{flag}={address}"));
        }
        command.arg("--data-dir").arg(&self.data_dir).arg("--key-file").arg(&self.key_file);
        // As variables these yield to a test's own flags.
        command.env("RINGWAY_SHARDS", "1").env("RINGWAY_PINNING", "off").args(&self.flags);
        command
    }

    pub fn start(&mut self) {
        self.spawn(self.command());
    }

    pub fn spawn(&mut self, mut command: Command) {
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        self.process = Some(Running(command.stderr(log).spawn().unwrap()));
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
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
        assert_eq!(self.process.take().unwrap().exit().code(), Some(0));
    }

    pub fn log(&self) -> String {
        read(&self.log)
    }

    /// One of the process's files under `/proc`.
    pub fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.process.as_ref().unwrap().0.id())
    }

    pub fn resident_kibibytes(&self) -> u64 {
        let status = read(self.proc("status"));
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        resident.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// The time that the scheduler has given to all of its threads.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(self.proc("task")).unwrap();
        let stats = threads.map(|thread| read(thread.unwrap().path().join("schedstat")));
        stats
            .map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap()))
            .sum()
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

    /// The whole answer of the admin port to some bytes.
    pub fn exchange(&self, request: &[u8]) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.admin)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(request)?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).map(|_| answer)
    }

    /// The status code and body of a path, if the admin port answers.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let answer = self.exchange(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
    }

    pub fn try_json(&self, path: &str) -> Option<Value> {
        self.get(path)
            .filter(|&(code, _)| code == 200)
            .map(|(_, body)| serde_json::from_str(&body).unwrap())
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
        let before = entry.metric("ringway_entered_total");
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
        wait_until("the load to flow", || entry.metric("ringway_entered_total") > before);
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
