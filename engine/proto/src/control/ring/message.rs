//! What nodes of the ring say to each other.

use std::net::SocketAddr;

use crate::{
    ClusterId, Consistency, Id, Member, Name, Peer, Range, Session,
    wire::form::{Wire, fields, kinds, via},
};

/// What is fixed when a cluster is founded, and what every joiner learns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charter {
    /// The cluster's ID.
    pub id: ClusterId,
    /// Whether keys are leased.
    pub consistency: Consistency,
    /// The node that ran `--init`, which may run it again on an empty disk.
    pub founder: Name,
    /// Where that node was last seen.
    pub founder_address: SocketAddr,
}

impl Charter {
    /// Whether the cluster has arbiters.
    pub fn is_leased(&self) -> bool {
        self.consistency == Consistency::Exclusive
    }
}

/// One message, with the sender's state at the time of sending.
#[derive(Clone, Debug)]
pub struct RingMessage {
    /// The sender's cluster, once it has one.
    pub cluster: Option<ClusterId>,
    /// The sender.
    pub from: Peer,
    /// Its name.
    pub name: Name,
    /// Its intent, or `None` while it is outside the ring.
    pub range: Option<Range>,
    /// Rises with each message, so that a late one cannot undo a newer one.
    pub seq: u64,
    /// The sender's grant of the receiver's monitoring.
    pub hears: Hears,
    /// Whether a majority of the arbiters answers the sender.
    pub has_quorum: bool,
    /// Whether the sender can own keys.
    pub is_able: bool,
    /// Whether the message takes a detour.
    pub path: RingPath,
    /// What it says.
    pub body: RingBody,
}

/// How the sender has lately heard from the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hears {
    /// Not at all.
    Nothing,
    /// Only through another node.
    Relayed,
    /// Directly.
    Direct,
}

/// The way that a message travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingPath {
    /// From its sender to its receiver.
    Direct,
    /// To a node that is asked to pass it on to this one.
    Toward(Peer),
    /// From this node, which passed it on.
    Through(Peer),
}

/// The boundary stamp for each side of the sender on which the receiver is adjacent.
pub type Stamps = [Option<u64>; 2];

/// The kinds of message.
#[derive(Clone, Debug)]
pub enum RingBody {
    /// Asks whether the receiver is a live member.
    Probe,
    /// It is.
    ProbeAck {
        /// That of the probe, which tells a late answer from a fresh one.
        seq: u64,
    },
    /// Travels to the owner of a key, which answers the origin.
    Locate(Locate),
    /// An ID for a first-time joiner, and how far it should lie from any other.
    Chosen {
        /// The ID.
        id: Id,
        /// Another node nearer than this has taken the gap.
        clearance: Id,
    },
    /// The owner's answer to [`RingBody::Locate`].
    View {
        /// The key that was located.
        key: Id,
        /// The owner's cluster.
        charter: Charter,
        /// The owner's leaf set.
        leaves: Vec<Member>,
    },
    /// A joiner asks the owner of its ID for a range.
    TokenRequest {
        /// From [`RingBody::Chosen`]; zero for a saved ID.
        clearance: Id,
        /// The range that it had before a restart.
        wish: Option<Range>,
    },
    /// Gives keys to an adjacent node.
    TokenTransfer(Transfer),
    /// The taker has them.
    TokenAck {
        /// From the transfer.
        number: u64,
    },
    /// The heartbeat between adjacent nodes.
    Establish {
        /// The state of the pair.
        monitor: Monitor,
        /// Answer now. Otherwise the receiver's own next heartbeat serves as the answer.
        ask: bool,
    },
    /// The answer to an [`RingBody::Establish`] that asked for one.
    EstablishGrant(Monitor),
    /// A joiner greets its leaf set.
    Introduce {
        /// The range that it expects to own.
        expects: Range,
    },
    /// The greeting was taken in.
    IntroduceAck,
    /// The sender no longer monitors the receiver.
    Terminate {
        /// The node now between the two.
        between: Peer,
    },
    /// The receiver knows.
    TerminateAck,
    /// A node has left, by its own word or by that of a node that found it silent.
    Leave(Leave),
    /// The receiver knows.
    LeaveAck {
        /// Who left.
        who: Session,
        /// Its neighbours whom the sender of the `Leave` had not told.
        missed: Vec<Member>,
    },
    /// A refusal, with what the receiver needs to correct its view.
    Nak {
        /// Why.
        reason: RingRefusal,
        /// The sender's leaf set, or its heirs if it has left.
        leaves: Vec<Peer>,
    },
    /// Tells a founder that may have lost its disk that its cluster still runs.
    Seek {
        /// The founder's name.
        founder: Name,
    },
    /// The answer to a message of another cluster.
    WrongCluster,
}

/// A request that is routed to the owner of `key`.
#[derive(Clone, Copy, Debug)]
pub struct Locate {
    /// Where it goes.
    pub key: Id,
    /// Who gets the answer.
    pub origin: Peer,
    /// Asks for [`RingBody::Chosen`], near `key` if the ring is large, in place of [`RingBody::View`].
    pub choose: bool,
    /// Go by leaf sets alone, which are slower than the tables but hold no dead nodes.
    pub by_leaves: bool,
    /// Hops so far.
    pub hops: u8,
}

/// A hand-over. The sender's intent already excludes what it gives.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// Tells this transfer's acknowledgement from an earlier one's.
    pub number: u64,
    /// The taker's ID.
    pub to: Id,
    /// The keys given.
    pub range: Range,
    /// The new stamps.
    pub stamps: Stamps,
    /// The giver's leaf set, for a joiner.
    pub leaves: Vec<Member>,
}

/// What adjacent nodes keep each other told of.
#[derive(Clone, Debug)]
pub struct Monitor {
    /// The stamps of their boundaries.
    pub stamps: Stamps,
    /// A digest of the sender's leaf set.
    pub digest: u32,
    /// The digest of the receiver's leaf set as the sender last got it.
    pub seen: u32,
    /// The sender's leaf set, unless the receiver has it.
    pub leaves: Option<Vec<Peer>>,
}

/// News of a departure.
#[derive(Clone, Debug)]
pub struct Leave {
    /// Who left.
    pub who: Peer,
    /// The keys that it had.
    pub range: Range,
    /// Where its two neighbours now meet.
    pub cut: Id,
    /// Replacements for the receiver's leaf set.
    pub table: Vec<Member>,
    /// Who else is being told.
    pub told: Vec<Session>,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingRefusal {
    /// Another hand-over is under way.
    Busy,
    /// The sender does not own that ID.
    WrongOwner,
    /// Another joiner took the gap.
    GapTaken,
    /// The sender knows a nearer neighbour.
    NotAdjacent,
    /// The sender runs under the receiver's ID.
    DuplicateId,
    /// The sender is outside the ring.
    NotMember,
    /// The sender is about to found a cluster.
    Founding {
        /// The lowest such node that it has heard of, which should do the founding.
        lowest: SocketAddr,
    },
    /// The sender belongs to the cluster, and looks for a ring too.
    Waiting {
        /// The lowest such node that it has heard of, which should start the ring.
        lowest: SocketAddr,
    },
}

impl RingMessage {
    /// The sender, if it is in the ring.
    pub fn sender(&self) -> Option<Member> {
        self.range.map(|range| Member { peer: self.from, name: self.name.clone(), range })
    }
}

/// The kind with its telling fields, for traces.
impl std::fmt::Display for RingBody {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.kind())?;
        match self {
            RingBody::Locate(Locate { key, hops, .. }) => write!(f, "({key:?}, hop {hops})"),
            RingBody::Chosen { id, .. } => write!(f, "({id:?})"),
            RingBody::TokenTransfer(Transfer { range, stamps, .. }) => {
                write!(f, "({range:?}, {stamps:?})")
            }
            RingBody::Establish { monitor, .. } | RingBody::EstablishGrant(monitor) => {
                write!(f, "({:?})", monitor.stamps)
            }
            RingBody::Leave(Leave { who, cut, table, .. }) => {
                write!(f, "({who:?}, cut {cut:?}, table of {})", table.len())
            }
            RingBody::Nak { reason, .. } => write!(f, "({reason:?})"),
            _ => Ok(()),
        }
    }
}

via!(Wire: Stamps as (Option<u64>, Option<u64>), |&both| both.into(), |both| Some(both.into()));
fields! { Wire, Open:
    RingMessage { cluster, from, name, range, seq, hears, has_quorum, is_able, path, body }
    Charter { id, consistency, founder, founder_address }
    Locate { key, origin, choose, by_leaves, hops }
    Transfer { number, to, range, stamps, leaves }
    Monitor { stamps, digest, seen, leaves }
    Leave { who, range, cut, table, told }
}
kinds! { Fixed:
    Hears { 0 Nothing, 1 Relayed, 2 Direct }
    RingPath { 0 Direct, 1 Toward(peer), 2 Through(peer) }
}
kinds! { Open:
    RingBody {
        0 Probe, 1 ProbeAck { seq }, 2 Locate(locate), 3 Chosen { id, clearance },
        4 View { key, charter, leaves }, 5 TokenRequest { clearance, wish },
        6 TokenTransfer(transfer), 7 TokenAck { number }, 8 Establish { monitor, ask },
        9 EstablishGrant(monitor), 10 Introduce { expects }, 11 IntroduceAck,
        12 Terminate { between }, 13 TerminateAck, 14 Leave(leave), 15 LeaveAck { who, missed },
        16 Nak { reason, leaves }, 17 Seek { founder }, 18 WrongCluster,
    }
    RingRefusal {
        0 Busy, 1 WrongOwner, 2 GapTaken, 3 NotAdjacent, 4 DuplicateId, 5 NotMember,
        6 Founding { lowest }, 7 Waiting { lowest },
    }
}
