//! The client ports that a client was given, and the node at the one that answers: its *home*.

use std::net::SocketAddr;

use super::{
    CallError,
    packer::{Gate, Packer},
};
use crate::{
    ClusterId, Endpoint, Name, Session, Time,
    limits::client::{GREETING_INTERVAL, RESOLVE_INTERVAL, RETRY_PAUSE_MAX},
    support::{Backoff, Retry},
    wire::{
        client::Info,
        frame::{self, kind},
    },
};

const GREETINGS: Retry =
    Retry::new(Time::ZERO, Backoff { first: GREETING_INTERVAL, most: RETRY_PAUSE_MAX });

/// The node that a client asks for routes, and goes through where it cannot reach an owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    /// Its client port.
    pub address: SocketAddr,
    /// Its name.
    pub name: Name,
    /// Changes when it restarts.
    pub session: Session,
    /// How many shards it runs.
    pub shards: u8,
    /// Its cluster, if it had one when it was greeted.
    pub cluster: Option<ClusterId>,
    /// The size that it packs this client's datagrams to.
    pub datagram_bytes: u16,
}

pub(super) struct Homes {
    /// Each with what its last greeting met in place of an answer.
    ports: Vec<(SocketAddr, Option<CallError>)>,
    is_sealed: bool,
    home: Option<Home>,
    /// Greetings go on while there is no home, or it has missed an answer.
    greetings: Option<Retry>,
    next_port: usize,
    /// A node that is about to stop.
    closing: Option<Session>,
    wishes_to_resolve: bool,
    next_resolve: Time,
}

impl Homes {
    pub fn new(addresses: Vec<SocketAddr>, is_sealed: bool) -> Homes {
        Homes {
            ports: addresses.into_iter().map(|address| (address, None)).collect(),
            is_sealed,
            home: None,
            greetings: Some(GREETINGS),
            next_port: 0,
            closing: None,
            wishes_to_resolve: false,
            next_resolve: Time::ZERO,
        }
    }

    /// Takes what the names now resolve to, unless that is nothing that could be used.
    pub fn set_addresses(&mut self, mut addresses: Vec<SocketAddr>) {
        addresses.retain(|address| self.is_sealed || address.ip().is_loopback());
        if !addresses.is_empty() && !self.ports.iter().map(|port| &port.0).eq(&addresses) {
            self.ports = addresses.into_iter().map(|address| (address, None)).collect();
        }
    }

    #[inline]
    pub fn has(&self, address: SocketAddr) -> bool {
        self.home.as_ref().is_some_and(|home| home.address == address)
            || self.ports.iter().any(|port| port.0 == address)
    }

    #[inline]
    pub fn home(&self) -> Option<&Home> {
        self.home.as_ref()
    }

    /// The way into the home for whatever concerns shard number `lane` of any node.
    #[inline]
    pub fn gate(&self, lane: u8) -> Option<Gate> {
        let Home { address, session, shards, .. } = *self.home.as_ref()?;
        Some(Gate {
            address,
            shard: Endpoint { session, shard: lane % shards },
            is_data_port: false,
        })
    }

    /// Whether a new call may go through the home.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.home.as_ref().is_some_and(|home| Some(home.session) != self.closing)
    }

    /// Has the home greeted again, and then the other ports until one answers.
    pub fn doubt(&mut self) {
        if self.greetings.is_none() {
            let is_home = |port: &(SocketAddr, _)| self.home.iter().any(|it| it.address == port.0);
            self.next_port = self.ports.iter().position(is_home).unwrap_or(0);
            self.greetings = Some(GREETINGS);
        }
    }

    /// The same, but the home comes last.
    pub fn look_elsewhere(&mut self) {
        if self.greetings.is_none() && self.ports.len() > 1 {
            self.doubt();
            self.next_port += 1;
        }
    }

    pub fn take_closing(&mut self, node: Session) {
        self.closing = Some(node);
        if !self.is_open() {
            self.doubt();
        }
    }

    /// Takes what came from a port in place of an answer.
    pub fn take_trouble(&mut self, from: SocketAddr, trouble: CallError) {
        if let Some(port) = self.ports.iter_mut().find(|port| port.0 == from) {
            port.1 = Some(trouble);
        }
        if self.home.as_ref().is_some_and(|home| home.address == from) {
            self.doubt();
        }
    }

    /// Returns whether that node has become the home.
    pub fn take_info(&mut self, address: SocketAddr, info: Info) -> bool {
        let Info { shards, cluster, session, datagram_bytes, .. } = info;
        let is_wanted = self.greetings.is_some() && Some(session) != self.closing && shards > 0;
        let Some(name) = info.name.parse().ok().filter(|_| is_wanted && self.has(address)) else {
            return false;
        };
        self.ports.iter_mut().for_each(|port| port.1 = None);
        self.greetings = None;
        let new = Home { address, name, session, shards, cluster, datagram_bytes };
        self.home.replace(new).is_none_or(|old| old.session != session)
    }

    /// Asks the node that has just welcomed this client, or challenged it, who it is.
    pub fn ask_for_info(&self, address: SocketAddr, session: Session, packer: &mut Packer) {
        if self.greetings.is_some() && self.has(address) {
            let gate = Gate { address, shard: Endpoint { session, shard: 0 }, is_data_port: false };
            packer.push(gate, |out| frame::put(out, kind::HELLO, 0, &[]));
        }
    }

    /// Sends the greeting that is due, and says when the next is.
    #[inline]
    pub fn greet(&mut self, now: Time, packer: &mut Packer) -> Time {
        let Some(greetings) = &mut self.greetings else { return Time::NEVER };
        let (is_due, tries, due) = (greetings.poll(now), greetings.tries(), greetings.due());
        if is_due {
            let address = self.ports[self.next_port % self.ports.len()].0;
            self.next_port += 1;
            match packer.seal.as_mut().map(|seal| seal.hello()) {
                Some(hello) => _ = packer.start(address, 0, &hello),
                None => self.ask_for_info(address, Session(0), packer),
            }
            if tries > 2 && now >= self.next_resolve {
                (self.wishes_to_resolve, self.next_resolve) = (true, now + RESOLVE_INTERVAL);
            }
        }
        due
    }

    pub fn take_wish_to_resolve(&mut self) -> bool {
        std::mem::take(&mut self.wishes_to_resolve)
    }

    /// Why no port works, if each has said so. A refusal says more than a closed port.
    pub fn verdict(&self) -> Option<&CallError> {
        let troubles = self.ports.iter().map(|port| port.1.as_ref());
        troubles.min_by_key(|trouble| trouble.map(CallError::is_transient))?
    }

    /// Why there is no home, if greetings have gone unanswered.
    pub fn trouble(&self) -> Option<CallError> {
        self.greetings.filter(|greetings| greetings.tries() > 1 || self.home.is_none())?;
        let known = self.ports.iter().find_map(|port| port.1.clone());
        Some(known.unwrap_or_else(|| {
            let why = match self.is_sealed {
                _ if self.closing.is_some() && !self.is_open() => "it has stopped, or is about to",
                true => "it is down, or that is not its client port, or its keys differ",
                false => {
                    "it is down, or that is not its client port, or the port needs the cluster key"
                }
            };
            CallError::Unreachable(self.ports[0].0, why.into())
        }))
    }
}
