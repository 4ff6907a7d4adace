//! One failover trial: five members form a cluster, idle, and lose one to SIGKILL.
//!
//! A trial runs alone in a network namespace, so the loopback counters hold only its traffic.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs,
    net::{SocketAddr, UdpSocket},
    num::NonZeroU32,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use foca::{AccumulatingRuntime, Config, Foca, OwnedNotification, PostcardCodec};
use rand::{SeedableRng, rngs::SmallRng};
use ringway_loadgen::{Ending, Hooks, Outcome, Plan, Rate};

use super::{Cluster, Lab, Process, free_address, myself, tools::serf_member, wait_until};
use crate::data::figures;

pub const MEMBERS: u32 = 5;
/// Lets the gossip about the joins die down.
const SETTLE: Duration = Duration::from_secs(5);
const SERF_EVENTS: [&str; 2] = ["EventMemberJoin", "EventMemberFailed"];
pub const IDLE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum System {
    Ringway,
    Foca,
    SerfAgent,
    SerfLibrary,
}

#[derive(clap::Args)]
pub struct Trial {
    system: System,
    /// Which member dies, from 1 up. Member 0 watches.
    victim: usize,
    /// Multiplies the timers of foca and of the Serf library.
    scale: f64,
}

impl Trial {
    /// Prints the figures as JSON.
    pub fn run(self, lab: &Lab) -> Result<()> {
        ensure!(Command::new("ip").args(["link", "set", "lo", "up"]).status()?.success());
        let (traffic, failover) = match self.system {
            System::Ringway => {
                let mut cluster = Cluster::echoing(lab, MEMBERS as usize, &[])?;
                (idle_traffic()?, self.until_served_again(&mut cluster)?)
            }
            System::Foca => self.gossip(lab, ["up ", "down "], |address, seed| {
                let mut command = myself()?;
                command.arg("foca").args([address, seed, &self.scale.to_string()]);
                Ok(command)
            })?,
            System::SerfAgent => self.gossip(lab, SERF_EVENTS, |address, seed| {
                let mut command = Command::new("serf");
                command.args(["agent", "-node", address, "-bind", address]);
                command.arg(format!("-rpc-addr={}", free_address()));
                command.args((address != seed).then(|| format!("-join={seed}")));
                Ok(command)
            })?,
            System::SerfLibrary => self.gossip(lab, SERF_EVENTS, |address, seed| {
                let mut command = Command::new(serf_member()?);
                command.args([address, seed, &self.scale.to_string()]);
                Ok(command)
            })?,
        };
        let figures = figures([
            ("failover_seconds", failover.as_secs_f64()),
            ("bytes_per_node_second", traffic[0]),
            ("packets_per_node_second", traffic[1]),
            ("timer_scale", self.scale),
        ]);
        println!("{}", serde_json::to_string(&figures)?);
        Ok(())
    }

    /// For members that print a line with `up` for each member, and one with `down` for a failure.
    fn gossip(
        &self,
        lab: &Lab,
        [up, down]: [&str; 2],
        command: impl Fn(&str, &str) -> Result<Command>,
    ) -> Result<([f64; 2], Duration)> {
        let seed = free_address();
        let mut members = Vec::new();
        for member in 0..MEMBERS {
            let address = if member == 0 { seed } else { free_address() };
            let mut command = command(&address.to_string(), &seed.to_string())?;
            members.push(Process::start(&mut command, &lab.cores)?);
            wait_until("the members know one another", &members, || {
                members.iter().all(|known| known.log().matches(up).count() > member as usize)
            })?;
        }
        let traffic = idle_traffic()?;
        ensure!(!members[0].log().contains(down), "a healthy member was declared dead");
        let killed = Instant::now();
        members.remove(self.victim);
        wait_until("the death is noticed", &members, || members[0].log().contains(down))?;
        Ok((traffic, killed.elapsed()))
    }

    /// The time from the kill until each key of the victim has been answered by another node.
    fn until_served_again(&self, cluster: &mut Cluster) -> Result<Duration> {
        const KEYS: usize = 64;
        let victim = format!("node-{}", self.victim);
        // For each key that the victim has answered: when another node first did.
        let moved = Mutex::new([None::<Option<Instant>>; KEYS]);
        let moved = || moved.lock().expect("no holder panics");
        let observe = |outcome: &Outcome<'_>| {
            if let Ending::Replied(answer) = outcome.ending {
                match &mut moved()[outcome.key as usize] {
                    key if answer.owner == victim => *key = Some(None),
                    Some(when @ None) => *when = Some(outcome.ended),
                    _ => {}
                }
            }
        };
        let stop = AtomicBool::new(false);
        let plan = Plan {
            rate: Rate::PerSecond(2000),
            keys: KEYS as u32,
            duration: Duration::from_secs(60),
            ..Plan::new(cluster.client)
        };
        thread::scope(|scope| {
            let hooks = Hooks { stop: Some(&stop), outcome: Some(&observe), progress: None };
            let load = scope.spawn(move || ringway_loadgen::run(&plan, hooks));
            thread::sleep(Duration::from_secs(1));
            let killed = Instant::now();
            cluster.processes.remove(self.victim);
            let healed = wait_until("the keys are served again", &cluster.processes, || {
                !moved().contains(&Some(None))
            });
            stop.store(true, Relaxed);
            load.join().map_err(|_| anyhow!("the load generator panicked"))??;
            healed?;
            let last = moved().iter().flatten().flatten().max().copied();
            Ok(last.context("the victim owned no key")? - killed)
        })
    }
}

/// Bytes and packets a second that a member sends plus receives, with IP headers.
fn idle_traffic() -> Result<[f64; 2]> {
    let counters = || -> Result<Vec<f64>> {
        let devices = fs::read_to_string("/proc/net/dev")?;
        let (_, loopback) = devices.split_once("lo:").context("there is no loopback device")?;
        loopback.split_whitespace().take(2).map(|count| Ok(count.parse()?)).collect()
    };
    // The random part keeps the kill from always falling at one phase of the probes.
    thread::sleep(SETTLE + Duration::from_millis(fastrand::u64(..1000)));
    let before = counters()?;
    thread::sleep(IDLE);
    let after = counters()?;
    Ok([0, 1].map(|at| 2.0 * (after[at] - before[at]) / f64::from(MEMBERS) / IDLE.as_secs_f64()))
}

/// A process around the `foca` library.
#[derive(clap::Args)]
pub struct FocaMember {
    address: SocketAddr,
    seed: SocketAddr,
    scale: f64,
}

impl FocaMember {
    pub fn run(self) -> Result<()> {
        let mut config = Config::new_lan(NonZeroU32::new(MEMBERS).context("no members")?);
        let gossip = config.periodic_gossip.as_mut().map(|gossip| &mut gossip.frequency);
        let probes =
            [&mut config.probe_period, &mut config.probe_rtt, &mut config.suspect_to_down_after];
        probes.into_iter().chain(gossip).for_each(|timer| *timer = timer.mul_f64(self.scale));

        let socket = UdpSocket::bind(self.address)?;
        println!("up {}", self.address);
        let rng = SmallRng::seed_from_u64(fastrand::u64(..));
        let mut foca = Foca::new(self.address, config, rng, PostcardCodec);
        let mut runtime = AccumulatingRuntime::new();
        if self.seed != self.address {
            foca.announce(self.seed, &mut runtime)?;
        }
        let (mut timers, mut buffer) = (BinaryHeap::new(), [0; 1500]);
        loop {
            while let Some((to, bytes)) = runtime.to_send() {
                socket.send_to(&bytes, to)?;
            }
            while let Some((after, timer)) = runtime.to_schedule() {
                timers.push(Reverse((Instant::now() + after, timer)));
            }
            while let Some(notification) = runtime.to_notify() {
                match notification {
                    OwnedNotification::MemberUp(member) => println!("up {member}"),
                    OwnedNotification::MemberDown(member) => println!("down {member}"),
                    _ => {}
                }
            }
            let next = timers.peek().map(|Reverse((due, _))| *due);
            let wait = next.map(|due| due.saturating_duration_since(Instant::now()));
            if wait == Some(Duration::ZERO) {
                let Reverse((_, timer)) = timers.pop().context("a timer was due")?;
                foca.handle_timer(timer, &mut runtime)?;
            } else {
                socket.set_read_timeout(wait)?;
                if let Ok(length) = socket.recv(&mut buffer) {
                    foca.handle_data(&buffer[..length], &mut runtime)?;
                }
            }
        }
    }
}
