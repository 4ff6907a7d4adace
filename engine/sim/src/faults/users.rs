//! The programs beside each node of a run, and the faults that befall them.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use super::plan::{Fault, Plan};
use crate::{
    HostId, World,
    world::{Access, ProgramId},
};

/// What is left to do after a fault.
#[derive(Clone, Copy)]
pub(super) enum Sequel {
    /// Starts whatever the host lacks.
    Start(HostId),
    Stop(ProgramId),
}

#[derive(Default)]
struct Beside {
    is_attached: bool,
    is_late: bool,
    /// Its newest application, while that runs.
    application: Option<ProgramId>,
    server: Option<ProgramId>,
    /// The node's address when its client was started.
    client_knows: Option<SocketAddr>,
}

pub(super) struct Users<'a> {
    plan: &'a Plan,
    hosts: BTreeMap<HostId, Beside>,
    /// Applications that have been displaced, and not yet told to stop.
    displaced: Vec<ProgramId>,
    /// When the last pause or hang ends.
    hung_until: Duration,
}

impl<'a> Users<'a> {
    pub fn new(plan: &'a Plan) -> Users<'a> {
        Users { plan, hosts: BTreeMap::new(), displaced: Vec::new(), hung_until: Duration::ZERO }
    }

    pub fn is_attached(&self, host: HostId) -> bool {
        self.hosts.get(&host).is_some_and(|beside| beside.is_attached)
    }

    pub fn hung_until(&self) -> Duration {
        self.hung_until
    }

    /// Makes a new host one whose application starts only with the sequel.
    pub fn delay_application(&mut self, world: &mut World, host: HostId) -> Sequel {
        world.expect_application(host);
        self.hosts.insert(host, Beside { is_attached: true, is_late: true, ..Beside::default() });
        Sequel::Start(host)
    }

    /// Starts whatever a host lacks. Call it before each start of its node.
    pub fn start(&mut self, world: &mut World, host: HostId) {
        let beside = self.hosts.entry(host).or_insert_with(|| {
            let is_attached = world.chance(self.plan.attached_share);
            if is_attached {
                world.expect_application(host);
            }
            Beside { is_attached, ..Beside::default() }
        });
        let is_late = std::mem::take(&mut beside.is_late);
        if beside.is_attached && !is_late && beside.application.is_none() {
            beside.application = Some(start_application(world, host));
        }
        if self.plan.settings.gateways && beside.server.is_none() {
            beside.server = Some(world.start_server(host));
        }
        let address = Some(world.address(host));
        if self.plan.clients && std::mem::replace(&mut beside.client_knows, address) != address {
            let hosts = world.hosts();
            let accesses = [Access::Plain, Access::Member, Access::Guest, Access::Walled];
            let access = accesses[world.rng().usize(..accesses.len())];
            let seat =
                if access == Access::Plain { host } else { world.rng().usize(hosts.clone()) };
            let spare = world.rng().usize(hosts);
            let nodes = if access == Access::Plain { &[host][..] } else { &[host, spare] };
            world.start_client(seat, access, nodes);
        }
    }

    /// Makes a fault that lasts for `span`. `None` means that the host lacks the program for it.
    pub fn strike(
        &mut self,
        world: &mut World,
        host: HostId,
        fault: Fault,
        span: Duration,
    ) -> Option<Option<Sequel>> {
        let beside = self.hosts.get_mut(&host)?;
        if fault == Fault::ServerDown {
            world.kill_program(beside.server.take()?);
            return Some(Some(Sequel::Start(host)));
        }
        let application = beside.application?;
        Some(match fault {
            Fault::Takeover => {
                beside.application = Some(start_application(world, host));
                self.displaced.push(application);
                Some(Sequel::Stop(application))
            }
            Fault::HungApplication => {
                let hang = [World::pause_program, World::hang_application];
                hang[world.rng().usize(..hang.len())](world, application, span);
                self.hung_until = self.hung_until.max(world.now() + span);
                None
            }
            _ => {
                let end = [World::kill_program, World::stop_application];
                end[world.rng().usize(..end.len())](world, application);
                beside.application = None;
                Some(Sequel::Start(host))
            }
        })
    }

    pub fn follow_up(&mut self, world: &mut World, sequel: Sequel) {
        match sequel {
            Sequel::Start(host) => self.start(world, host),
            Sequel::Stop(application) => {
                self.displaced.retain(|&other| other != application);
                world.stop_application(application);
            }
        }
    }

    /// Ends every deploy, and gives each running node what it lacks.
    pub fn mend(&mut self, world: &mut World) {
        self.displaced.drain(..).for_each(|application| world.stop_application(application));
        world.running().into_iter().for_each(|host| self.start(world, host));
    }
}

fn start_application(world: &mut World, host: HostId) -> ProgramId {
    let is_timed = world.chance(0.7);
    world.start_application(host, is_timed)
}
