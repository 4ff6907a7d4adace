//! Hosts on a bridge, and the ways to break the links between them.

use std::{
    fmt::Write,
    net::Ipv4Addr,
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::node::PORT;

/// How far a translating host moves its source ports.
const NAT_OFFSET: u16 = 10_000;

pub fn address(host: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, host as u8 + 1)
}

/// A command that runs on `host`, in the process that is spawned for it.
pub fn on_host(host: usize, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("ip");
    command.args(["netns", "exec", &format!("h{host}")]).arg(program.as_ref());
    command
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn ip(arguments: &str) -> Result<()> {
    output(Command::new("ip").args(arguments.split(' '))).map(drop)
}

/// What is wrong with one host's link.
#[derive(Clone, Default)]
pub struct Faults {
    /// The hosts whose packets do not reach it.
    pub deaf_to: Vec<usize>,
    /// The share of all other packets that do not.
    pub loss_percent: u8,
    /// Its packets take 0 to 20 ms more each way, and overtake one another.
    pub jitter: bool,
    /// Its packets leave from other ports, which lead back to it.
    pub nat: bool,
    pub mtu: Option<u16>,
}

pub struct Network {
    faults: Vec<Faults>,
    /// The processes of each host's slow wire, once it has one.
    wires: Vec<Vec<Child>>,
}

impl Network {
    pub fn new(hosts: usize) -> Result<Network> {
        ensure!(std::process::id() == 1, "a scenario runs only in namespaces of its own");
        // The names of the hosts' namespaces, and the wires' sockets, stay private.
        output(Command::new("mount").args(["-t", "tmpfs", "none", "/run"]))?;
        ip("link add lan up type bridge")?;
        let mac = |host| format!("02:00:00:00:00:{host:02x}");
        for host in 0..hosts {
            ip(&format!("netns add h{host}"))?;
            ip(&format!(
                "link add v{host} type veth peer eth0 address {} netns h{host}",
                mac(host)
            ))?;
            ip(&format!("link set v{host} master lan up"))?;
            ip(&format!("-n h{host} address add {}/24 dev eth0", address(host)))?;
            ip(&format!("-n h{host} link set eth0 up"))?;
            ip(&format!("-n h{host} link set lo up"))?;
            for other in (0..hosts).filter(|&other| other != host) {
                let (address, mac) = (address(other), mac(other));
                ip(&format!("-n h{host} neigh add {address} lladdr {mac} dev eth0"))?;
            }
        }
        let wires = (0..hosts).map(|_| Vec::new()).collect();
        Ok(Network { faults: vec![Faults::default(); hosts], wires })
    }

    /// Changes all filters in one step, so that a fault starts everywhere at one instant.
    fn apply(&mut self, mut change: impl FnMut(usize, &mut Faults)) -> Result<()> {
        let mut filters = String::new();
        for host in 0..self.faults.len() {
            let old = self.faults[host].clone();
            change(host, &mut self.faults[host]);
            let new = self.faults[host].clone();
            if new.jitter != old.jitter {
                self.lay_wire(host)?;
                let bridge = if new.jitter { format!("slow{host}") } else { "lan".into() };
                ip(&format!("link set v{host} master {bridge}"))?;
            }
            if new.mtu != old.mtu {
                ip(&format!("-n h{host} link set eth0 mtu {}", new.mtu.unwrap_or(1500)))?;
            }
            let rules = [rules(host, &old)?, rules(host, &new)?];
            if rules[0] != rules[1] {
                filters += &rules[1];
            }
        }
        if !filters.is_empty() {
            output(Command::new("nft").arg(filters)).context("is nftables installed?")?;
        }
        Ok(())
    }

    pub fn change(&mut self, host: usize, mut change: impl FnMut(&mut Faults)) -> Result<()> {
        self.apply(|each, faults| {
            if each == host {
                change(faults)
            }
        })
    }

    pub fn change_all(&mut self, change: impl Fn(&mut Faults)) -> Result<()> {
        self.apply(|_, faults| change(faults))
    }

    /// Drops what the hosts `from` send to the hosts `to`.
    pub fn cut_one_way(&mut self, from: &[usize], to: &[usize]) -> Result<()> {
        self.apply(|host, faults| faults.deaf_to.extend(from.iter().filter(|_| to.contains(&host))))
    }

    pub fn cut(&mut self, left: &[usize], right: &[usize]) -> Result<()> {
        self.apply(|host, faults| {
            faults.deaf_to.extend(left.iter().filter(|_| right.contains(&host)));
            faults.deaf_to.extend(right.iter().filter(|_| left.contains(&host)));
        })
    }

    pub fn heal(&mut self) -> Result<()> {
        self.change_all(|faults| *faults = Faults::default())
    }

    /// How many packets the rule with this comment has matched on `host`, since its last change.
    pub fn count(&self, host: usize, comment: &str) -> Result<u64> {
        let rules = output(Command::new("nft").arg(format!("list table bridge h{host}")))?;
        let rule = rules.lines().find(|line| line.ends_with(&format!("comment \"{comment}\"")));
        let count = rule.and_then(|rule| rule.split(" packets ").nth(1)?.split(' ').next());
        Ok(count.with_context(|| format!("host {host} has no rule {comment}"))?.parse()?)
    }

    /// Makes a bridge whose way to the LAN leads through `wirefilter`. That needs no netem.
    fn lay_wire(&mut self, host: usize) -> Result<()> {
        if !self.wires[host].is_empty() {
            return Ok(());
        }
        ip(&format!("link add slow{host} up type bridge"))?;
        for (tap, bridge) in [("near", format!("slow{host}")), ("far", "lan".into())] {
            ip(&format!("tuntap add {tap}{host} mode tap"))?;
            ip(&format!("link set {tap}{host} master {bridge} up"))?;
        }
        let mut spawn = |line: String| -> Result<()> {
            let (program, arguments) = line.split_once(' ').unwrap_or_default();
            let mut command = Command::new(program);
            // Both programs end when their input does.
            command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::null());
            let child = command.stderr(Stdio::null()).spawn();
            self.wires[host].push(child.with_context(|| format!("cannot run {program}"))?);
            Ok(())
        };
        spawn(format!("vde_switch --hub --tap near{host} --sock /run/wire{host}"))?;
        let socket = format!("/run/wire{host}/ctl");
        let listens = (0..500).any(|_| {
            sleep(Duration::from_millis(10));
            Path::new(&socket).exists()
        });
        ensure!(listens, "vde_switch did not start");
        spawn(format!("wirefilter -v /run/wire{host}:tap://far{host} --nofifo -d 10+10"))?;
        // Until the filter has opened its tap, the wire drops everything.
        for _ in 0..500 {
            let link = output(Command::new("ip").args(["link", "show", &format!("far{host}")]))?;
            if link.contains("LOWER_UP") && !link.contains("NO-CARRIER") {
                return Ok(());
            }
            sleep(Duration::from_millis(10));
        }
        anyhow::bail!("wirefilter did not start")
    }

    /// Starts every slow wire ahead of its use, since that takes a while.
    pub fn lay_wires(&mut self) -> Result<()> {
        (0..self.faults.len()).try_for_each(|host| self.lay_wire(host))
    }
}

/// Packets are dropped at the host's port of the bridge. The sender sees no error there, and an XDP
/// program, which runs ahead of its own host's filters, cannot get past.
fn rules(host: usize, faults: &Faults) -> Result<String> {
    let (mut arriving, mut leaving) = (String::new(), String::new());
    let [to, from] = ["oif", "iif"].map(|way| format!("{way} v{host} ether type ip"));
    for &other in &faults.deaf_to {
        write!(arriving, "{to} ip saddr {} drop; ", address(other))?;
    }
    if faults.loss_percent > 0 {
        let percent = faults.loss_percent;
        write!(arriving, "{to} counter comment \"arrived\"; ")?;
        write!(arriving, "{to} numgen random mod 100 < {percent} counter drop comment \"lost\"; ")?;
    }
    for inner in [PORT, PORT + 1].into_iter().filter(|_| faults.nat) {
        let outer = inner + NAT_OFFSET;
        write!(arriving, "{to} udp dport {outer} udp dport set {inner}; ")?;
        write!(
            leaving,
            "{from} udp sport {inner} counter udp sport set {outer} comment \"nat\"; "
        )?;
    }
    let chain =
        |hook, rules| format!("chain {hook} {{ type filter hook {hook} priority 0; {rules}}};");
    let chains = chain("postrouting", arriving) + &chain("prerouting", leaving);
    let table = format!("table bridge h{host}");
    Ok(format!("add {table}; delete {table}; {table} {{ {chains} }};"))
}
