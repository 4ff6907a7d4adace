//! Injects a plan's faults at random moments.
//!
//! It keeps to what ringway assumes: a disk and its copy never run at the same address, copies of only
//! one disk keep its name, and clocks stay within their error.
//! One host keeps its disk throughout, so that the cluster survives.

use std::{net::SocketAddr, time::Duration};

use super::{
    plan::{Fault, Plan, draw_lease},
    recovery::Operator,
    users::{Sequel, Users},
};
use crate::{
    HostId, Network, Violation, World,
    check::Breach,
    world::{Agenda, Clock, Handler, Load},
};

/// The key rings of one rotation: learn the new key, seal with it, forget the old one.
const KEY_STEPS: [&[u8]; 4] = [&[0], &[0, 1], &[1, 0], &[1]];

/// Joins and clones stop at this many hosts beyond the plan's, to keep runs short.
const EXTRA_HOSTS_MAX: usize = 4;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

enum Step {
    Strike,
    /// Starts the host once its process has ended, unless the storm ends first.
    Restart(HostId),
    Bounce(HostId),
    Undrain(HostId),
    ApplicationUp(HostId),
    Users(Sequel),
    ClientKeys,
    Return(HostId, SocketAddr),
    Heal,
    MendDataPort(HostId),
    GoodNetwork,
}

pub(super) struct Storm<'a> {
    pub plan: &'a Plan,
    /// The host that never loses its disk. In a graceful run it never leaves either.
    pub anchor: HostId,
    pub faults: u64,
    pub operator: Operator,
    pub users: Users<'a>,
    /// The hosts whose disks are copies, or have been copied.
    twins: Vec<HostId>,
    key_step: usize,
    rotated_at: Duration,
    steps: Agenda<Step>,
}

impl<'a> Storm<'a> {
    /// Starts the plan's nodes, all at once or spread out, and the client traffic.
    pub fn boot(plan: &'a Plan, world: &mut World) -> Result<Storm<'a>, Violation> {
        let spread = if world.rng().bool() { millis(300) } else { Duration::ZERO };
        let mut users = Users::new(plan);
        let first: Vec<_> = (0..plan.nodes).collect();
        if plan.all_init {
            first.iter().for_each(|_| _ = world.add_host());
        }
        for &host in &first {
            if plan.all_init {
                world[host].config.init = Some(plan.settings.consistency);
                world.set_seeds(host, &first);
            } else {
                world.add_host();
            }
            world[host].config.seating.zone = plan.zone_of(host);
            world[host].config.weight = world.rng().u16(1..=plan.weight_max);
            world[host].behind_nat = world.chance(0.03);
            users.start(world, host);
            world.start(host);
            let gap = world.up_to(spread);
            world.run_for(gap)?;
        }
        let mut anchor = 0;
        if let Some(warm_up) = plan.warm_up {
            anchor = world.rng().usize(..plan.nodes);
            world.run_until(Duration::from_secs(30), "the first nodes are ready", |world| {
                world.is_ready(0) && world.is_ready(anchor)
            })?;
            world.run_for(warm_up)?;
            let founded = |host| world.status(host).cluster;
            if world.hosts().filter_map(founded).any(|cluster| Some(cluster) != founded(0)) {
                let detail = "nodes that reach each other founded separate clusters".into();
                return Err(world.violation(Breach::new("coverage", detail)));
            }
        }
        let (rotated_at, steps) = (Duration::ZERO, Agenda::new());
        let (operator, twins) = Default::default();
        Ok(Storm {
            plan,
            anchor,
            faults: 0,
            operator,
            users,
            twins,
            key_step: 0,
            rotated_at,
            steps,
        })
    }

    /// Whether any disk has been copied, which entitles a node to exit as a duplicate.
    pub fn has_cloned(&self) -> bool {
        !self.twins.is_empty()
    }

    /// One storm.
    pub fn rage(&mut self, world: &mut World) -> Result<(), Violation> {
        let mut load = Load { ready_only: self.plan.graceful, ..Load::default() };
        if self.plan.is_lopsided {
            load.keys = 6;
            // Slow enough for each of those keys to be a high load.
            let handler = Handler { blocking: 1.0, deferring: 0.0, slowness: millis(8) };
            world.hosts().for_each(|host| world[host].handler = handler);
        }
        world.set_load(Some(load));
        if self.plan.is_lossy {
            let (loss, duplication, jitter) = (0.02, 0.02, millis(2));
            world.set_network(Network { loss, duplication, jitter, ..Network::default() });
        }
        let end = world.now() + self.plan.storm_length;
        self.steps = Agenda::new();
        let lull = if self.plan.is_lopsided { world.up_to(millis(12_000)) } else { Duration::ZERO };
        self.steps.push(world.now() + lull, Step::Strike);
        while let Some((at, step)) = self.steps.pop(end) {
            world.run_for(at - world.now())?;
            self.take_stock(world);
            match step {
                Step::Strike => {
                    let fault = self.plan.faults[world.rng().usize(..self.plan.faults.len())];
                    self.strike(world, fault);
                    // A third come right after the last, so that changes collide.
                    let wait = match world.rng().u8(..6) {
                        0 => millis(2),
                        1 => millis(100),
                        _ => 3 * self.plan.fault_interval,
                    };
                    self.within(world, wait, Step::Strike);
                }
                Step::Restart(host) if world.is_running(host) => {
                    self.within(world, millis(500), Step::Restart(host));
                }
                Step::Restart(host) => self.start(world, host),
                Step::Bounce(host) => {
                    world.kill(host);
                    self.start(world, host);
                }
                Step::Undrain(host) => world.undrain(host),
                Step::ApplicationUp(host) => set_application_up(world, host, true),
                Step::ClientKeys => world.set_client_keys(KEY_STEPS[self.key_step]),
                Step::Users(sequel) => self.users.follow_up(world, sequel),
                Step::Return(host, address) => {
                    let is_vacant = world.hosts().all(|other| world.address(other) != address);
                    if is_vacant && !self.twins.contains(&host) {
                        self.relocate(world, host, address);
                    }
                }
                Step::MendDataPort(host) => world.cut_data_port(host, false, false),
                Step::Heal => world.heal(),
                Step::GoodNetwork => world.set_network(Network::default()),
            }
        }
        world.run_for(end - world.now())?;
        world.set_client_keys(KEY_STEPS[self.key_step]);
        Ok(())
    }

    /// Starts a stopped host with the present keys, and with seeds of which one stays good.
    pub fn start(&mut self, world: &mut World, host: HostId) {
        self.resolve_seeds(world, host);
        world[host].config.seating.zone = self.plan.zone_of(host);
        world[host].config.keys = crate::world::keyring(KEY_STEPS[self.key_step]);
        if world.chance(0.3) {
            // The host has rebooted, so its clock has a new origin.
            world[host].clock = Clock::random(world.rng());
        }
        self.users.start(world, host);
        world.start(host);
    }

    fn resolve_seeds(&self, world: &mut World, host: HostId) {
        let hosts = world.hosts();
        let mut seeds = vec![world.rng().usize(hosts), self.anchor];
        if self.plan.all_init && host < self.plan.nodes {
            seeds.extend(0..self.plan.nodes);
        }
        world.set_seeds(host, &seeds);
    }

    /// Notes what has changed by itself, before anything is done to disks or addresses.
    pub fn take_stock(&mut self, world: &World) {
        // In a storm that did not wait for the founding, another host may be the first to store.
        let has_cluster = |&host: &HostId| world[host].disk.state.is_some();
        self.anchor =
            [self.anchor].into_iter().chain(world.hosts()).find(has_cluster).unwrap_or(self.anchor);
    }

    fn within(&mut self, world: &mut World, most: Duration, step: Step) {
        self.steps.push(world.now() + world.up_to(most), step);
    }

    /// Short, about a lease, or longer than it takes to replace a seat.
    fn span(world: &mut World) -> Duration {
        let most = [millis(100), millis(1500), millis(4000), millis(9000)][world.rng().usize(..4)];
        world.up_to(most)
    }

    fn later(&mut self, world: &mut World, step: Step) {
        self.steps.push(world.now() + Storm::span(world), step);
    }

    fn strike(&mut self, world: &mut World, fault: Fault) {
        let running = world.running();
        let Some(&host) = world.rng().choice(&running) else { return };
        let crowded = world.hosts().len() >= self.plan.nodes + EXTRA_HOSTS_MAX;
        let other = running[world.rng().usize(..running.len())];
        let has_twin = self.twins.contains(&host) || self.twins.contains(&other);
        match fault {
            Fault::Join | Fault::Clone | Fault::ReuseAddress | Fault::LateApplication
                if crowded =>
            {
                return;
            }
            // A node with a server takes keys at once, and fails their requests meanwhile.
            Fault::LateApplication if self.plan.graceful && self.plan.settings.gateways => return,
            Fault::SwapAddresses if other == host || has_twin => return,
            Fault::Wipe if host == self.anchor => return,
            Fault::Leave | Fault::Drain | Fault::Reweigh
                if host == self.anchor && self.plan.graceful =>
            {
                return;
            }
            Fault::RotateKey if self.key_step + 1 == KEY_STEPS.len() => return,
            // An operator lets each step reach every node before the next.
            Fault::RotateKey if world.now() < self.rotated_at + millis(700) => return,
            Fault::Join => {
                let joiner = world.add_host();
                self.start(world, joiner);
            }
            Fault::LateApplication => {
                let joiner = world.add_host();
                let sequel = self.users.delay_application(world, joiner);
                self.start(world, joiner);
                self.later(world, Step::Users(sequel));
            }
            Fault::Leave => {
                world.leave(host);
                self.later(world, Step::Restart(host));
            }
            Fault::LeaveTogether => {
                let mut leavers = running;
                leavers.sort_by_key(|&it| world.status(it).me.id - world.status(host).me.id);
                leavers.truncate(world.rng().usize(2..=4));
                leavers.retain(|&it| it != self.anchor || !self.plan.graceful);
                for leaver in leavers {
                    world.leave(leaver);
                    self.later(world, Step::Restart(leaver));
                }
            }
            Fault::Drain => {
                world.drain(host);
                self.later(world, Step::Undrain(host));
            }
            Fault::Reweigh => {
                let weight = [0, 0, 1, 3, 8][world.rng().usize(..5)];
                world[host].config.weight = weight;
                world.note(format_args!("n{host} now starts with the weight {weight}"));
                world.leave(host);
                self.later(world, Step::Restart(host));
            }
            Fault::RotateKey => {
                (self.key_step, self.rotated_at) = (self.key_step + 1, world.now());
                running.iter().for_each(|&host| world.set_keys(host, KEY_STEPS[self.key_step]));
                self.within(world, millis(500), Step::ClientKeys);
            }
            Fault::SlowHandler => {
                let slowness = if self.plan.graceful { millis(100) } else { Storm::span(world) };
                world[host].handler = Handler { blocking: 0.1, deferring: 0.3, slowness };
                world.note(format_args!("the handler of n{host} takes up to {slowness:?}"));
            }
            Fault::Crash | Fault::TornHints | Fault::Wipe | Fault::Move => {
                self.crash(world, host, fault)
            }
            Fault::ReuseAddress => {
                let (address, newcomer) = (world.address(host), world.add_host());
                self.crash(world, host, Fault::Move);
                self.relocate(world, newcomer, address);
            }
            Fault::SwapAddresses => {
                let (here, there) = (world.address(host), world.address(other));
                world.kill(other);
                self.relocate(world, host, there);
                self.relocate(world, other, here);
            }
            Fault::ReturnToAddress => {
                let address = world.address(host);
                self.crash(world, host, Fault::Move);
                self.later(world, Step::Return(host, address));
            }
            Fault::ChangeLease => {
                let lease = Some(draw_lease(world.rng()));
                world.note(format_args!("nodes now start with a lease of {lease:?}"));
                world.hosts().for_each(|host| world[host].config.seating.lease = lease);
                running
                    .iter()
                    .for_each(|&host| self.within(world, millis(4000), Step::Bounce(host)));
            }
            Fault::Blackout | Fault::MovingBlackout => {
                for host in running {
                    world.kill(host);
                    if fault == Fault::MovingBlackout {
                        world.move_host(host);
                    }
                    self.within(world, millis(1500), Step::Restart(host));
                }
            }
            Fault::TornWrite => {
                world[host].crash_in_next_store = true;
                self.later(world, Step::Restart(host));
            }
            Fault::Clone => {
                let clone = world.add_clone(host);
                if self.twins.first().is_none_or(|&first| first == host) {
                    world[clone].config.name = world[host].config.name.clone();
                }
                self.twins.extend([host, clone]);
                self.later(world, Step::Restart(clone));
            }
            Fault::Pause => {
                let stop = [World::pause, World::pause, World::stall_control, World::stall_shard];
                let (stop, span) = (stop[world.rng().usize(..stop.len())], Storm::span(world));
                stop(world, host, span);
            }
            Fault::SlowDisk => {
                let sync_time = [400, 400, 3000].map(millis)[world.rng().usize(..3)];
                let sync_time = world.up_to(sync_time);
                world[host].sync_time = sync_time;
                world.note(format_args!("the syncs of n{host} take {sync_time:?}"));
            }
            Fault::FailingSync => {
                world[host].failing_syncs = world.rng().u32(1..8);
                world.note(format_args!("the next syncs of n{host} fail"));
            }
            Fault::FullBuffers => flood(world, host),
            Fault::ApplicationDown if !self.users.is_attached(host) => {
                set_application_up(world, host, false);
                self.later(world, Step::ApplicationUp(host));
            }
            Fault::ApplicationDown
            | Fault::Takeover
            | Fault::HungApplication
            | Fault::ServerDown => {
                let span = Storm::span(world);
                let Some(sequel) = self.users.strike(world, host, fault, span) else { return };
                sequel
                    .into_iter()
                    .for_each(|it| self.steps.push(world.now() + span, Step::Users(it)));
            }
            Fault::Cut | Fault::OneWayCut | Fault::Partition => self.cut(world, host, fault),
            Fault::DataPortCut => {
                let ways = world.rng().u8(1..=3);
                world.cut_data_port(host, ways & 1 != 0, ways & 2 != 0);
                self.within(world, millis(20_000), Step::MendDataPort(host));
            }
            Fault::BadNetwork => {
                let network = bad_network(world.rng());
                world.set_network(network);
                self.within(world, millis(12_000), Step::GoodNetwork);
            }
        }
        self.faults += 1;
    }

    fn crash(&mut self, world: &mut World, host: HostId, fault: Fault) {
        if fault == Fault::TornHints || world.rng().bool() {
            world.save_hints(host);
        }
        world.kill(host);
        match fault {
            Fault::Wipe => world.wipe(host),
            Fault::Move => world.move_host(host),
            Fault::TornHints => {
                let written = world.rng().f64();
                if let Some(hints) = &mut world[host].disk.hints {
                    hints.truncate((hints.len() as f64 * written) as usize);
                }
            }
            _ => {}
        }
        self.later(world, Step::Restart(host));
    }

    /// Restarts a host at an address that has been in use.
    fn relocate(&mut self, world: &mut World, host: HostId, address: SocketAddr) {
        world.kill(host);
        world.move_host_to(host, address);
        // Names follow their hosts, or a stranger's answer would let a wiped founder found again.
        for founder in world.hosts() {
            if world[founder].config.init.is_some() {
                self.resolve_seeds(world, founder);
            }
        }
        self.later(world, Step::Restart(host));
    }

    fn cut(&mut self, world: &mut World, host: HostId, fault: Fault) {
        let share = [0.25, 0.5, 1.0][world.rng().usize(..3)];
        let mut others: Vec<HostId> =
            world.hosts().filter(|&other| other != host && world.chance(share)).collect();
        let outwards = world.rng().bool();
        match fault {
            Fault::Partition => {
                others.retain(|_| world.rng().bool());
                others.push(host);
                world.partition(&others);
            }
            Fault::OneWayCut if outwards => {
                others.iter().for_each(|&to| world.cut_one_way(host, to))
            }
            Fault::OneWayCut => others.iter().for_each(|&from| world.cut_one_way(from, host)),
            _ => others.iter().for_each(|&other| world.cut(host, other)),
        }
        self.within(world, millis(8000), Step::Heal);
    }
}

pub(super) fn set_application_up(world: &mut World, host: HostId, up: bool) {
    if !up {
        world.note(format_args!("the application of n{host} goes down"));
    }
    world.call(host, move |node, now| node.set_application_up(now, up));
}

/// Fills the sockets of a node, and leaves their buffers small.
fn flood(world: &mut World, host: HostId) {
    let (bytes, stall) = (world.rng().usize(2000..20_000), world.up_to(millis(300)));
    world.set_socket_bytes(host, bytes);
    world.note(format_args!("the sockets of n{host} hold {bytes} bytes"));
    world.stall_shard(host, stall);
    for _ in 0..8 {
        world.offer_burst(&Load { burst: 16, ready_only: false, ..Load::default() });
    }
}

fn bad_network(rng: &mut fastrand::Rng) -> Network {
    let mut pick = |values: [f64; 4]| values[rng.usize(..values.len())];
    Network {
        loss: pick([0.0, 0.02, 0.1, 0.4]),
        duplication: pick([0.0, 0.0, 0.05, 0.3]),
        stragglers: pick([0.0, 0.0, 0.02, 0.2]),
        jitter: Duration::from_secs_f64(pick([0.001, 0.02, 0.02, 0.3])),
        ..Network::default()
    }
}
