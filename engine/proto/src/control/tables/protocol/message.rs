//! What tables say to each other.

use std::sync::Arc;

use super::{Digest, Listing, News, Region, datagram_bytes};
use crate::{Peer, Point};

/// A region of one ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The ring; 0 is the base ring.
    pub ring: u8,
    /// The slice of it.
    pub region: Region,
}

/// Events on their way down a tree (E4).
#[derive(Clone, Debug)]
pub struct Wave {
    /// The ring whose region they are for.
    pub ring: u8,
    /// Names the root of the next wave: the first node past this many 65,536ths of the region.
    pub turn: u16,
    /// Whether it is at least half full, which takes many changes at once.
    pub is_of_a_storm: bool,
    /// The news.
    pub events: Arc<[News]>,
}

/// The two stops of an event on its way into a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A node near the announcer, which passes on what it has gathered.
    Gatherer,
    /// The node that sends the next wave.
    Root,
}

/// A message between the tables of two nodes.
#[derive(Clone, Debug)]
pub enum TableMessage {
    /// Events to flood on (E3).
    Report(Arc<[News]>),
    /// A wave at the tip of its tree. Repair is cheaper than an answer from every tip.
    Wave(Wave),
    /// Digests of the sender's online entries (E6).
    Digests {
        /// What they cover.
        scope: Scope,
        /// One for each of a power of two of equal parts.
        digests: Vec<Digest>,
    },
    /// The digest of each of the sender's online entries, in a part whose digests differ.
    Bucket {
        /// The part.
        scope: Scope,
        /// The digests.
        digests: Vec<Digest>,
    },
    /// The answer to a bucket, or to corrections.
    Corrections {
        /// The part.
        scope: Scope,
        /// What the receiver lacks.
        events: Vec<News>,
        /// The digests of the entries that the sender lacks.
        wanted: Vec<Digest>,
    },
    /// Asks for the reply with the same ticket.
    Request(u16, Query),
    /// Answers the request with the same ticket.
    Reply(u16, Response),
}

/// A message that is sent again until it is answered.
#[derive(Clone, Debug)]
pub enum Query {
    /// Asks a node for its own state, and tells it what is said of it.
    Probe(Option<News>),
    /// Asks a node whether it still lives the life with this tag, which the sender has online.
    Watch(Digest),
    /// Hands over events for the next wave in this ring.
    Collect(u8, Stage, Arc<[News]>),
    /// Has the receiver pass a wave to every node from the first point to just before the second.
    Span(Wave, Point, Point),
    /// Asks how large the cluster is and how fast it changes.
    Shape,
    /// Asks which nodes of a region are online (F1).
    Recall(Scope),
    /// Asks for the entries of a region from a position on, given the digests of some that the
    /// sender has saved.
    Fetch(Scope, Point, Vec<Digest>),
    /// Asks for the nodes around a position.
    Find {
        /// The ring.
        ring: u8,
        /// The position.
        target: Point,
        /// How many on each side.
        count: u8,
        /// The sender, if it takes the receiver for a neighbour in that ring.
        neighbour: Option<Peer>,
    },
}

/// The answer to a [`Query`].
#[derive(Clone, Debug)]
pub enum Response {
    /// The sender takes the events on, or is as its watcher believes.
    Accepted,
    /// The sender has left, or knows too little.
    Refused,
    /// The sender has no budget left for now.
    Busy,
    /// The sender's own state.
    State(News),
    /// What a joiner needs to size its table (T5).
    Shape {
        /// An estimate of the cluster's size.
        nodes: u64,
        /// Bytes of events for each entry, in millionths a second.
        churn: u32,
        /// The turn of the last wave in the base ring.
        turn: u16,
        /// What waves have cost each node, in bytes that the budget has yet to make up for.
        wave_debt: u32,
    },
    /// Who is online.
    Recalled {
        /// An encoded [`Filter`](crate::control::tables::filter::Filter).
        filter: Vec<u8>,
        /// As in [`TableMessage::Digests`], to find what the filter could not tell (F3).
        digests: Vec<Digest>,
    },
    /// Part of a table.
    Page {
        /// Entries in ring order.
        entries: Vec<Arc<Listing>>,
        /// The places in the request of the digests whose entries are current, and so not sent.
        confirmed: Vec<u8>,
        /// Where to go on, unless the region ends here.
        next: Option<Point>,
    },
    /// The ID of the owner that answers, which may have moved, and the owners around a position.
    Found(Point, Vec<Peer>),
    /// Those owners from a router, which must not be taken for one of them.
    Referred(Vec<Peer>),
}

impl Query {
    /// The ring that it is about.
    pub(crate) fn ring(&self) -> u8 {
        match self {
            Query::Probe(_) | Query::Watch(_) | Query::Shape => 0,
            Query::Collect(ring, ..) | Query::Find { ring, .. } => *ring,
            Query::Span(wave, ..) => wave.ring,
            Query::Recall(scope) | Query::Fetch(scope, ..) => scope.ring,
        }
    }
}

impl TableMessage {
    /// What the message counts against the budget of its sender, and of its receiver.
    pub fn wire_bytes(&self) -> usize {
        datagram_bytes(self)
    }
}
