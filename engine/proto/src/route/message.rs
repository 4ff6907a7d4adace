//! What tables say to each other.

use std::sync::Arc;

use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};

use super::{Entry, Event, Region};
use crate::{Peer, Point, limits::route::HEADER_BYTES};

/// A region of one ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// The ring; 0 is the base ring.
    pub ring: u8,
    /// The slice of it.
    pub region: Region,
}

/// Events on their way down a tree (E4).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wave {
    /// The ring whose region they are for.
    pub ring: u8,
    /// Names the root of the next wave: the first node past this many 65,536ths of the region.
    pub turn: u16,
    /// Whether it is at least half full, which takes many changes at once.
    pub is_of_a_storm: bool,
    /// The news.
    pub events: Arc<[Event]>,
}

/// The two stops of an event on its way into a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// A node near the announcer, which passes on what it has gathered.
    Gatherer,
    /// The node that sends the next wave.
    Root,
}

/// A message between the tables of two nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// Events to flood on (E3).
    Report(Arc<[Event]>),
    /// A wave at the tip of its tree. Repair is cheaper than an answer from every tip.
    Wave(Wave),
    /// Digests of the sender's online entries (E6).
    Digests {
        /// What they cover.
        scope: Scope,
        /// One for each of a power of two of equal parts.
        digests: Vec<[u8; 4]>,
    },
    /// The digest of each of the sender's online entries, in a part whose digests differ.
    Bucket {
        /// The part.
        scope: Scope,
        /// The digests.
        digests: Vec<[u8; 4]>,
    },
    /// The answer to a bucket, or to corrections.
    Corrections {
        /// The part.
        scope: Scope,
        /// What the receiver lacks.
        events: Vec<Event>,
        /// The digests of the entries that the sender lacks.
        wanted: Vec<[u8; 4]>,
    },
    /// Asks for the reply with the same ticket.
    Request(u16, Request),
    /// Answers the request with the same ticket.
    Reply(u16, Reply),
}

/// A message that is sent again until it is answered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Asks a node for its own state, and tells it what is said of it.
    Probe(Option<Event>),
    /// Asks a node whether it still lives the life with this tag, which the sender has online.
    Watch([u8; 4]),
    /// Hands over events for the next wave in this ring.
    Collect(u8, Stage, Arc<[Event]>),
    /// Has the receiver pass a wave to every node from the first point to just before the second.
    Span(Wave, Point, Point),
    /// Asks how large the cluster is and how fast it changes.
    Shape,
    /// Asks which nodes of a region are online (F1).
    Recall(Scope),
    /// Asks for the entries of a region from a position on, given the digests of some that the
    /// sender has saved.
    Fetch(Scope, Point, Vec<[u8; 4]>),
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

/// The answer to a [`Request`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The sender takes the events on, or is as its watcher believes.
    Accepted,
    /// The sender has left, or knows too little.
    Refused,
    /// The sender has no budget left for now.
    Busy,
    /// The sender's own state.
    State(Event),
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
        /// An encoded [`Filter`](super::filter::Filter).
        filter: Vec<u8>,
        /// As in [`Message::Digests`], to find what the filter could not tell (F3).
        digests: Vec<[u8; 4]>,
    },
    /// Part of a table.
    Page {
        /// Entries in ring order.
        entries: Vec<Arc<Entry>>,
        /// The places in the request of the digests whose entries are current, and so not sent.
        confirmed: Vec<u8>,
        /// Where to go on, unless the region ends here.
        next: Option<Point>,
    },
    /// The owners around a position.
    Found(Vec<Peer>),
    /// The same from a router, which must not be taken for one of them.
    Referred(Vec<Peer>),
}

impl Message {
    /// What the message counts against the budget of its sender, and of its receiver.
    pub fn wire_bytes(&self) -> usize {
        HEADER_BYTES + encoded_bytes(self)
    }
}

/// The length of `value` on the wire.
pub(super) fn encoded_bytes(value: &(impl Serialize + ?Sized)) -> usize {
    postcard::serialize_with_flavor(value, Size::default()).expect("counting cannot fail")
}
