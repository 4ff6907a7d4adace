//! What a duty may have done for it.

use std::sync::Arc;

use super::Lookup;
use crate::{
    Contact, Id, Peer, Range, Time,
    control::tables::{atlas::Sighting, protocol::*},
};

/// The output of every duty.
#[derive(Debug)]
pub enum Errand {
    Send(Contact, TableMessage),
    /// Send this until it is answered.
    Ask(Peer, Query, Purpose),
    /// Take the next step of this lookup.
    LookUp(Lookup),
    /// Take this event from elsewhere.
    Learn(News),
    /// Take this event, which needs no more proof. It may be the answer of this node.
    Accept(News, Option<Peer>),
    /// Announce that this node is gone.
    Bury(Peer),
    /// Drop this node, and tell nobody.
    LoseSight(Peer),
    Note(Sighting),
    /// Probe those of these nodes that would be new leaves in this rotated ring.
    Consider(u8, Vec<Peer>),
    /// Get these events into a wave of this ring.
    Gather(u8, Arc<[News]>),
    /// Pass this new wave to the whole region.
    SendDown(Wave),
    /// This node is flooding these events.
    Flooding(Arc<[News]>),
    /// This wave is under way. If it is of a storm, more may come until then.
    Passing(Wave, Time),
    /// This ring's copy has ended, perhaps with this source.
    Copied(u8, Option<Peer>),
    /// Check the table against the leaf set now.
    Review,
}

/// What to do with the answer to a request, or without it.
#[derive(Debug)]
pub enum Purpose {
    Probe(Silence),
    Offer(Offer),
    Span(Branch),
    /// A step of this ring's copy.
    Copy(u8),
    Lookup(Lookup),
    /// A check of a neighbour in this rotated ring.
    Neighbour(u8),
    Watch,
    Witness,
}

impl Purpose {
    pub const KINDS: usize = 8;

    pub fn carries_events(&self) -> bool {
        matches!(self, Purpose::Offer(_) | Purpose::Span(_))
    }

    /// Whether it makes sense only for the regions as they are.
    pub fn needs_regions(&self) -> bool {
        matches!(self, Purpose::Copy(_) | Purpose::Lookup(_) | Purpose::Neighbour(_))
    }
}

/// What to conclude if a probed node does not answer, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Silence {
    Nothing,
    /// Another leaf is asked. An answer shows that this node is not cut off, and may judge others.
    Witness,
    /// The node that called this life online should ask too.
    Tell(Contact, Life),
    /// This node cannot reach it, which may be this node's fault.
    Lost,
    /// It is gone, as others already believe.
    Gone,
    /// It is gone, and the region must be told.
    Announce,
}

/// Events for the node that has the duty of `stage`, past those that have `failed` to take them.
#[derive(Debug)]
pub struct Offer {
    pub ring: u8,
    pub stage: Stage,
    pub events: Arc<[News]>,
    pub failed: Vec<Id>,
}

/// A wave for all nodes in `span`, which so many children have failed to take on.
#[derive(Debug)]
pub struct Branch {
    pub wave: Wave,
    pub span: Range,
    pub failures: usize,
}
