//! The ring layer: which keys each node intends to own. `docs/design.md` states its rules.
//!
//! Every message carries its sender's range, and adjacent nodes settle their boundary again with
//! each heartbeat. So whatever is lost, late or crossed, the ranges come to tile the ring.

mod balance;
mod boundary;
mod choose;
mod depart;
mod dispatch;
mod founding;
mod handover;
mod heirs;
mod join;
mod leave;
mod leaves;
mod locate;
mod merge;
mod message;
mod monitor;
mod send;
mod spares;
mod view;

use std::{collections::VecDeque, net::SocketAddr};

pub use message::{
    Body, Charter, Hears, Leave, Locate, Message, Monitor, Onward, Path, Refusal, Stamps, Transfer,
};

use self::{
    balance::Shift,
    boundary::Edge,
    choose::Reservation,
    handover::Handover,
    heirs::Heirs,
    join::Join,
    leave::Leaving,
    leaves::LeafSet,
    merge::Lead,
    send::Request,
    spares::{Departed, Spare},
};
use crate::{
    ClusterId, Consistency, Contact, Id, Member, Name, Peer, Range, Time, Unready,
    control::placement::{Gap, Side},
    limits::ring::STALL,
};

/// What the ring layer asks of the routing tables.
pub trait Directory {
    /// A node nearer to the owner of `key`.
    fn next_hop(&self, key: Id) -> Option<Peer>;
    /// The live nodes of this node's region that are in the ring, in ID order.
    fn members(&self) -> Vec<Member>;
    /// Those, and the nodes that only route.
    fn members_and_routers(&self) -> Vec<Member> {
        self.members()
    }
    /// How many [`Directory::members`] there are.
    fn member_count(&self) -> usize;
    /// Rises whenever the members change.
    fn serial(&self) -> u64;
    /// Whether that region is the whole ring.
    fn is_whole_ring(&self) -> bool;
    /// The tables' budget, in bytes a second.
    fn budget(&self) -> u64;
}

/// How the node stands with the arbiters. All is false where keys are not leased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// A majority of them has just answered.
    pub has_quorum: bool,
    /// None has for a whole lease.
    pub is_deaf: bool,
    /// This node is one of them.
    pub is_arbiter: bool,
}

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

/// Who a node is when it starts.
#[derive(Clone, Debug)]
pub struct RingConfig {
    /// The node. Its ID counts only if `has_id`.
    pub me: Peer,
    /// Whether it has joined before.
    pub has_id: bool,
    /// Its name.
    pub name: Name,
    /// Its cluster, if it has one.
    pub charter: Option<Charter>,
    /// Its range before the restart.
    pub wish: Option<Range>,
    /// Seeds every random choice.
    pub seed: u64,
}

#[derive(Debug)]
enum Phase {
    Joining(Box<Join>),
    Member,
    Leaving(Leaving),
}

/// One node's part of the ring.
#[derive(Debug)]
pub struct Ring {
    me: Peer,
    has_id: bool,
    name: Name,
    charter: Option<Charter>,
    init: Option<Consistency>,
    phase: Phase,
    /// `Some` exactly while the phase is `Member`.
    intent: Option<Range>,
    wish: Option<Range>,
    edges: [Edge; 2],
    handover: Option<Handover>,

    leaves: LeafSet,
    /// Empty unless the phase is `Leaving`.
    heirs: Heirs,
    /// Nearest first.
    spares: Vec<Spare>,
    /// No spare is to be probed before this.
    spares_due: Time,
    departed: Departed,
    lost: Vec<Lead>,
    seeds: Vec<Lead>,
    /// Where a joining node looks besides the seeds.
    contacts: Vec<SocketAddr>,
    /// When any member last showed that it hears this node.
    last_granted: Time,

    quitting: bool,
    /// Why the node must own no keys, if it must not.
    inability: Option<Unready>,
    /// Members that the tables name, while this node is outside the ring.
    guides: Vec<Peer>,
    standing: Standing,
    /// Since when this node has been deaf while a neighbour was not.
    outcast_since: Option<Time>,
    other_holder_seen: Option<Time>,
    withdrawal: Option<Unready>,

    reservations: Vec<Reservation>,
    shift: Option<Shift>,
    balance_after: Time,
    /// The serials of the tables and the ring at the last look at the balance.
    balance_seen: (u64, u64),
    /// Leaves that have gone, and until when they may come back to their old ranges.
    balance_holds: Vec<(Id, Time)>,

    seq: u64,
    requests: Vec<Request>,
    outbox: VecDeque<(Contact, Message)>,
    events: VecDeque<RingEvent>,
    changes: u64,
    wake: Time,
    rng: fastrand::Rng,
}

impl Ring {
    /// A node that starts to look for its ring.
    pub fn new(now: Time, config: RingConfig) -> Ring {
        let RingConfig { me, has_id, name, charter, wish, seed } = config;
        Ring {
            me,
            has_id,
            name,
            charter,
            init: None,
            phase: Phase::Joining(Box::new(Join::new(now, has_id))),
            intent: None,
            wish,
            edges: Default::default(),
            handover: None,
            leaves: LeafSet::new(me.id),
            heirs: Heirs::default(),
            spares: Vec::new(),
            spares_due: Time::NEVER,
            departed: Departed::default(),
            lost: Vec::new(),
            seeds: Vec::new(),
            contacts: Vec::new(),
            last_granted: now,
            quitting: false,
            inability: None,
            guides: Vec::new(),
            standing: Standing::default(),
            outcast_since: None,
            other_holder_seen: None,
            withdrawal: None,
            reservations: Vec::new(),
            shift: None,
            balance_after: now,
            balance_seen: (0, 0),
            balance_holds: Vec::new(),
            seq: 0,
            requests: Vec::new(),
            outbox: VecDeque::new(),
            events: VecDeque::new(),
            changes: 0,
            wake: now,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Time) {
        if now >= self.wake {
            self.advance(now);
        }
    }

    /// No handler runs outside [`Ring::admitted`], and no lease is claimed there.
    pub fn handle_drained(&mut self, now: Time) {
        if self.is_draining_handover() {
            self.send_handover(now);
        } else if self.awaits_drain() {
            self.send_leave(now);
        }
        self.advance(now);
    }

    /// Updates how the node stands with the arbiters.
    pub fn set_standing(&mut self, now: Time, standing: Standing) {
        if self.standing != standing {
            self.standing = standing;
            self.advance(now);
        }
    }

    /// Requests that went unanswered while this node was itself paused prove nothing.
    fn forgive_stall(&mut self, now: Time) {
        if now - self.wake >= STALL {
            self.restart_attempts();
        }
    }

    /// Draws the consequences of the last input, and does what is due.
    fn advance(&mut self, now: Time) {
        self.forgive_stall(now);
        self.resend_requests(now);
        let due = match self.phase {
            Phase::Joining(_) => self.continue_joining(now),
            Phase::Leaving(stage) => self.probe_heirs(now).min(self.continue_leaving(now, stage)),
            Phase::Member => {
                self.pair_with_adjacent(now);
                self.monitor_leaves(now);
                self.pair_with_adjacent(now);
                self.finish_handover();
                self.start_shift();
                let others =
                    [self.probe_spares(now), self.probe_leads(now), self.consider_withdrawing(now)];
                others.into_iter().fold(self.monitoring_due(), Time::min)
            }
        };
        self.wake = self.requests.iter().map(|request| request.due).fold(due, Time::min);
    }

    /// When [`Ring::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        self.wake
    }

    /// The next message to send.
    pub fn poll_transmit(&mut self) -> Option<(Contact, Message)> {
        self.outbox.pop_front()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<RingEvent> {
        self.events.pop_front()
    }
}
