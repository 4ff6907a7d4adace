//! The programs around the nodes: attached applications, clients and StatsD servers.

mod application;
pub(super) mod caller;
mod client;
mod clients;
mod keeping;
mod script;
mod server;
mod store;

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    net::SocketAddr,
    time::Duration,
};

use ringway_proto::{ClusterId, Epoch, Time};

pub use self::client::Access;
use self::{application::Application, client::Client, store::Store};
use super::{
    Call, Cargo, Clock, Handler, HostId, Ledger, Loss, Packet,
    mailbox::DATAGRAM_OVERHEAD_BYTES,
    network::{CLIENT_PORT, SERVER_PORT, loopback},
};
use crate::check::Breach;

/// Linux's default receive buffer.
const SOCKET_BYTES: usize = 212_992;

/// Applications and clients count their ports on from here, so that no two share one.
const FIRST_PORT: u16 = 10_000;

/// Names a program by where it listens. Traces show it as `n3:10001`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProgramId {
    pub(crate) host: HostId,
    pub(crate) port: u16,
}

impl fmt::Display for ProgramId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}:{}", self.host, self.port)
    }
}

enum Program {
    Application(Box<Application>),
    Client(Box<Client>),
    Caller,
    Server,
}

struct Process {
    program: Program,
    clock: Clock,
    socket: VecDeque<Packet>,
    frozen_until: Duration,
    /// The earliest wake-up on the agenda.
    timer: Option<Duration>,
}

/// What a program's turn needs of the world.
pub(super) struct Surroundings<'a> {
    pub now: Duration,
    pub address: SocketAddr,
    pub handler: Handler,
    /// That of the host's node, if that runs and has one.
    pub cluster: Option<ClusterId>,
    pub rng: &'a mut fastrand::Rng,
    pub ledger: &'a mut Ledger,
    pub sent: &'a mut Vec<Packet>,
}

/// All that a program sees during one turn.
struct Scene<'a> {
    host: HostId,
    address: SocketAddr,
    now: Duration,
    clock: Clock,
    handler: Handler,
    cluster: Option<ClusterId>,
    rng: &'a mut fastrand::Rng,
    ledger: &'a mut Ledger,
    store: &'a mut Store,
    sent: &'a mut Vec<Packet>,
}

impl Scene<'_> {
    fn time(&self) -> Time {
        self.clock.read(self.now)
    }

    fn send(&mut self, to: SocketAddr, bytes: Vec<u8>, cargo: Cargo) {
        let from = if to.ip().is_loopback() { loopback(self.address.port()) } else { self.address };
        self.sent.push(Packet { from, to, layer: None, bytes, cargo });
    }

    fn begin(&mut self, number: usize, epoch: Epoch, has_clock: bool) -> Result<(), Breach> {
        let (host, at) = (self.host, self.now);
        let clockless = (!has_clock).then_some(ProgramId { host, port: self.address.port() });
        let call = Call { host, at, epoch, is_outside: true, clockless, unfit_to_reply: None };
        self.ledger.begin(number, call)
    }
}

/// Those that run, on all hosts.
pub(super) struct Programs {
    running: BTreeMap<ProgramId, Process>,
    next_port: u16,
    store: Store,
    /// The [`keyring`](super::keyring) numbers of sealed clients.
    client_keys: Vec<u8>,
    /// For each host, the newest client that was told to use its node.
    clients: BTreeMap<HostId, ProgramId>,
    /// The client inside each running node, from its first call on.
    embedded: BTreeMap<HostId, ProgramId>,
    callers: BTreeMap<HostId, ProgramId>,
}

impl Programs {
    pub fn new(store_checks_epochs: bool) -> Programs {
        let store = Store::new(store_checks_epochs);
        Programs {
            running: BTreeMap::new(),
            next_port: FIRST_PORT,
            store,
            client_keys: vec![0],
            clients: BTreeMap::new(),
            embedded: BTreeMap::new(),
            callers: BTreeMap::new(),
        }
    }

    fn start(&mut self, host: HostId, clock: Clock, program: Program) -> ProgramId {
        self.next_port += 1;
        let port = if matches!(program, Program::Server) { SERVER_PORT } else { self.next_port };
        let (id, (socket, frozen_until, timer)) = (ProgramId { host, port }, Default::default());
        self.running.entry(id).or_insert(Process { program, clock, socket, frozen_until, timer });
        id
    }

    fn end(&mut self, id: ProgramId, ledger: &mut Ledger) {
        let Some(Process { program, socket, .. }) = self.running.remove(&id) else { return };
        socket.iter().for_each(|packet| packet.cargo.lose(ledger, Loss::ProcessEnded));
        if let Program::Application(application) = program {
            ledger.lose(application.held(), Loss::ProcessEnded);
        }
    }

    pub fn is_running(&self, id: ProgramId) -> bool {
        self.running.contains_key(&id)
    }

    /// The newest client of the node on `host`.
    pub fn client_of(&self, host: HostId) -> Option<ProgramId> {
        self.clients.get(&host).copied().filter(|&id| self.is_running(id))
    }

    fn client(&mut self, id: ProgramId) -> Option<&mut Client> {
        match &mut self.running.get_mut(&id)?.program {
            Program::Client(client) => Some(client),
            _ => None,
        }
    }

    /// Has a client send message `number` in its next turn.
    pub fn call(&mut self, id: ProgramId, number: usize, key: &[u8]) {
        self.client(id).expect("the client runs").call(number, key);
    }

    /// The node on `host` has ended, and with it the flows through which its applications would
    /// hand messages back. Its client goes on, to end the calls that it has open.
    pub fn cut_off(&mut self, host: HostId, ledger: &mut Ledger) {
        for (_, process) in self.running.iter().filter(|(id, _)| id.host == host) {
            if let Program::Application(application) = &process.program
                && application.speaks_in_flows()
            {
                // A client learns of its own losses, so it needs no excuse.
                let mut held = application.held();
                held.retain(|&number| ledger.messages[number].client.is_none());
                ledger.lose(held, Loss::ProcessEnded);
            }
        }
        if let Some(id) = self.embedded.remove(&host)
            && self.client(id).is_some_and(|client| client.is_idle())
        {
            self.running.remove(&id);
        }
    }

    /// Puts a datagram into the socket of a running program, if there is room.
    pub fn enqueue(&mut self, id: ProgramId, packet: Packet, ledger: &mut Ledger) {
        let socket = &mut self.running.get_mut(&id).expect("the program runs").socket;
        let used = socket.iter().map(|packet| packet.bytes.len() + DATAGRAM_OVERHEAD_BYTES);
        match used.sum::<usize>() < SOCKET_BYTES {
            true => socket.push_back(packet),
            false => packet.cargo.lose(ledger, Loss::FullBuffer),
        }
    }

    /// Lets a program read its socket and work. Returns when to call again, unless that is on the
    /// agenda already.
    pub fn turn(
        &mut self,
        id: ProgramId,
        around: Surroundings,
    ) -> Result<Option<Duration>, Breach> {
        let Some(process) = self.running.get_mut(&id) else { return Ok(None) };
        let Surroundings { now, mut address, handler, cluster, rng, ledger, sent } = around;
        address.set_port(id.port);
        let (host, clock, store) = (id.host, process.clock, &mut self.store);
        let scene =
            &mut Scene { host, address, now, clock, handler, cluster, rng, ledger, store, sent };
        let is_frozen = now < process.frozen_until;
        let due = if is_frozen { Some(process.frozen_until) } else { process.run(scene)? };
        process.timer.take_if(|timer| *timer <= now);
        let due = due.filter(|&due| process.timer.is_none_or(|timer| due < timer));
        process.timer = due.or(process.timer);
        if !is_frozen && matches!(&process.program, Program::Application(it) if it.has_ended(now)) {
            self.end(id, ledger);
        }
        Ok(due)
    }
}

impl Process {
    fn run(&mut self, scene: &mut Scene) -> Result<Option<Duration>, Breach> {
        while let Some(Packet { from, mut bytes, .. }) = self.socket.pop_front() {
            match &mut self.program {
                Program::Application(application) => {
                    application.receive(scene, from, &mut bytes)?
                }
                Program::Client(client) if client.can_reach(from) => {
                    client.receive(scene, from, &mut bytes)?
                }
                Program::Client(_) => {}
                Program::Caller => caller::receive(scene, &bytes)?,
                Program::Server => server::receive(scene, &bytes)?,
            }
        }
        match &mut self.program {
            Program::Application(application) => application.work(scene),
            Program::Client(client) => client.work(scene),
            Program::Caller | Program::Server => Ok(None),
        }
    }
}
