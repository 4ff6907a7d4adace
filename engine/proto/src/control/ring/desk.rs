//! What every part works at: it addresses messages, and resends requests until they are answered.

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use super::{LeafSet, Profile, message::*};
use crate::{
    ClusterId, Contact, Id, Peer, Range, Session, Time, Unready,
    limits::ring::{REQUEST_TTL, REQUESTS_MAX, RESEND},
    support::{Backoff, Retry},
};

/// What the ring layer tells the rest of the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingEvent {
    /// This node has founded a cluster.
    Founded(ClusterId),
    /// This node is in the ring, which it has started unless it came `via` a member.
    Entered {
        /// The node that gave it its first range.
        via: Option<Peer>,
    },
    /// This node stays outside the ring, and has found a member whose tables it can follow.
    Routing {
        /// That member.
        via: Peer,
    },
    /// This node has taken another ID within its range.
    Slid,
    /// This node has met another ring of its cluster.
    Merged {
        /// A member of that ring.
        via: Peer,
    },
    /// This node has left the ring: for good, or else for this reason.
    Left(Option<Unready>),
    /// It falls to this node to tell the tables that another has crashed.
    Crashed(Peer),
    /// The node at this address belongs to another cluster of the same name.
    Stranger(SocketAddr, ClusterId),
    /// The node at this address has the better claim to this node's ID.
    Twin(SocketAddr),
}

/// What a request is about. A node has at most one of each outstanding with a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Transfer,
    Introduce,
    Terminate,
    Leave(Session),
}

#[derive(Debug)]
struct OpenRequest {
    to: Peer,
    topic: Topic,
    body: RingBody,
    retry: Retry,
    deadline: Time,
}

/// What has been said and not yet collected, or not yet answered.
#[derive(Debug, Default)]
pub struct Post {
    seq: u64,
    requests: Vec<OpenRequest>,
    messages: VecDeque<(Contact, RingMessage)>,
    events: VecDeque<RingEvent>,
    changes: u64,
}

impl Post {
    pub fn emit(&mut self, event: RingEvent) {
        self.events.push_back(event);
    }

    /// Something has changed that the rest of the node reads from the ring.
    pub fn note_change(&mut self) {
        self.changes += 1;
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The number of the last message.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn settle(&mut self, with: Session, topic: Topic) {
        self.requests.retain(|request| request.to.session != with || request.topic != topic);
    }

    /// Gives up every request to these nodes.
    pub fn cancel(&mut self, to: impl Fn(Peer) -> bool) {
        self.requests.retain(|request| !to(request.to));
    }

    pub fn is_requesting(&self, with: Session, topic: Topic) -> bool {
        self.requests.iter().any(|request| request.to.session == with && request.topic == topic)
    }

    pub fn open_requests(&self) -> usize {
        self.requests.len()
    }

    pub fn due(&self) -> Time {
        let due = self.requests.iter().map(|request| request.retry.due().min(request.deadline));
        due.fold(Time::NEVER, Time::min)
    }

    pub fn poll_transmit(&mut self) -> Option<(Contact, RingMessage)> {
        self.messages.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<RingEvent> {
        self.events.pop_front()
    }
}

/// What a part is lent for one input. Every message tells of the node as it is at that moment.
pub struct Desk<'a> {
    pub now: Time,
    pub me: &'a Profile,
    /// A copy, which `Boundaries` keeps true.
    pub intent: Option<Range>,
    pub leaves: &'a mut LeafSet,
    pub post: &'a mut Post,
    pub rng: &'a mut fastrand::Rng,
}

impl Desk<'_> {
    pub fn id(&self) -> Id {
        self.me.peer.id
    }

    pub fn absence(&self) -> Option<Unready> {
        self.me.absence(self.intent.is_some(), self.leaves)
    }

    /// Between three quarters of `span` and all of it, so that nodes do not act in step.
    pub fn jitter(&mut self, span: Duration) -> Duration {
        span - span / 1024 * self.rng.u32(..256)
    }

    fn message(&mut self, to: Session, body: RingBody) -> RingMessage {
        self.post.seq += 1;
        RingMessage {
            cluster: self.me.charter.as_ref().map(|charter| charter.id),
            from: self.me.peer,
            name: self.me.name.clone(),
            range: self.intent,
            seq: self.post.seq,
            hears: (self.leaves.get(to))
                .map_or(Hears::Nothing, |leaf| leaf.hears(self.now, self.leaves.pace())),
            has_quorum: self.me.standing.has_quorum,
            is_able: self.me.inability.is_none(),
            path: RingPath::Direct,
            body,
        }
    }

    /// Has `message` go to `next`, as one leg of `path`.
    pub fn pass(&mut self, next: Peer, path: RingPath, message: RingMessage) {
        self.post.messages.push_back((next.contact(), RingMessage { path, ..message }));
    }

    /// Sends directly, and through the peer's relay if it has one.
    pub fn send(&mut self, to: Peer, body: RingBody) {
        self.send_through(to, self.leaves.via(to).as_slice(), body);
    }

    /// Sends directly, and through each of `relays`.
    pub fn send_through(&mut self, to: Peer, relays: &[Peer], body: RingBody) {
        let message = self.message(to.session, body);
        self.pass(to, RingPath::Direct, message.clone());
        relays.iter().for_each(|&relay| self.pass(relay, RingPath::Toward(to), message.clone()));
    }

    /// Sends by one way only.
    pub fn send_once(&mut self, to: Peer, via: Option<Peer>, body: RingBody) {
        let message = self.message(to.session, body);
        self.pass(
            via.unwrap_or(to),
            via.map_or(RingPath::Direct, |_| RingPath::Toward(to)),
            message,
        );
    }

    /// Sends to whichever process runs at `address`.
    pub fn send_to_address(&mut self, address: SocketAddr, body: RingBody) {
        let message = self.message(self.me.peer.session, body);
        self.post.messages.push_back((Contact::from(address), message));
    }

    /// Probes each of `addresses` once.
    pub fn probe_addresses(&mut self, mut addresses: Vec<SocketAddr>) {
        addresses.sort_unstable();
        addresses.dedup();
        addresses.into_iter().for_each(|address| self.send_to_address(address, RingBody::Probe));
    }

    /// Answers by the way that `request` came. An answer is a grant, whoever asked.
    pub fn answer(&mut self, request: &RingMessage, body: RingBody) {
        let mut message = self.message(request.from.session, body);
        if message.hears == Hears::Nothing {
            message.hears =
                if request.path == RingPath::Direct { Hears::Direct } else { Hears::Relayed };
        }
        if let RingPath::Through(relay) = request.path {
            self.pass(relay, RingPath::Toward(request.from), message.clone());
        }
        self.pass(request.from, RingPath::Direct, message);
    }

    /// A member's refusal, which names its leaves.
    pub fn refuse(&mut self, request: &RingMessage, reason: RingRefusal) {
        debug_assert!(self.intent.is_some());
        self.answer(request, RingBody::Nak { reason, leaves: self.leaves.peers() });
    }

    /// Sends `body` now, and again until [`Post::settle`] or its time is up.
    pub fn request(&mut self, to: Peer, topic: Topic, body: RingBody) {
        self.post.settle(to.session, topic);
        if self.post.requests.len() == REQUESTS_MAX {
            self.post.requests.remove(0);
        }
        self.send(to, body.clone());
        let retry = Retry::begun(self.now, Backoff { first: RESEND, most: REQUEST_TTL });
        let deadline = self.now + REQUEST_TTL;
        self.post.requests.push(OpenRequest { to, topic, body, retry, deadline });
    }

    pub fn resend_requests(&mut self) {
        let mut requests = std::mem::take(&mut self.post.requests);
        requests.retain(|request| self.now < request.deadline);
        for request in &mut requests {
            if request.retry.poll(self.now) {
                self.send(request.to, request.body.clone());
            }
        }
        self.post.requests = requests;
    }
}
