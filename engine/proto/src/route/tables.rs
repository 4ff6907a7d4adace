//! The machine that keeps one node's routing tables.
#![allow(unused_variables, clippy::todo)]

use serde::{Deserialize, Serialize};

use super::{Routes, TableConfig};
use crate::{Contact, Member, Peer, Range, Route, Time, node::Occupancy};

/// What tables say to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {}

/// A change to the member list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberEvent {
    /// A node, possibly this one, came online.
    Joined(Member),
    /// A node left or crashed.
    Left(Member),
}

/// One node's routing tables.
pub struct Tables;

impl Tables {
    /// Starts from the bytes of [`Tables::save`], which are ignored if damaged.
    pub fn new(now: Time, config: TableConfig, seed: u64, saved: Option<&[u8]>) -> Tables {
        todo!()
    }
    /// Announces this node, and fetches a table through `via`.
    pub fn join(&mut self, now: Time, me: Member, start_count: u32, via: Option<Peer>) {
        todo!()
    }
    /// This node's intent has changed.
    pub fn set_range(&mut self, now: Time, range: Range) {
        todo!()
    }
    /// The leaf set, in any order, without this node.
    pub fn set_leaves(&mut self, now: Time, leaves: &[Member]) {
        todo!()
    }
    /// This node has found `peer` dead.
    pub fn announce_gone(&mut self, now: Time, peer: Peer) {
        todo!()
    }
    /// Announces that this node is gone.
    pub fn leave(&mut self, now: Time) {
        todo!()
    }
    /// Whether all announcements have left.
    pub fn is_flushed(&self) -> bool {
        todo!()
    }
    /// A shard was told that it used a stale route.
    pub fn handle_redirect(&mut self, now: Time, route: Route) {
        todo!()
    }
    /// Takes a message.
    pub fn handle(&mut self, now: Time, from: Contact, message: Message) {
        todo!()
    }
    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Time) {
        todo!()
    }
    /// When [`Tables::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        todo!()
    }
    /// The next message to send.
    pub fn poll_transmit(&mut self) -> Option<(Contact, Message)> {
        todo!()
    }
    /// The next change to the member list.
    pub fn poll_event(&mut self) -> Option<MemberEvent> {
        todo!()
    }
    /// Rises when [`Tables::routes`] would give something new.
    pub fn serial(&self) -> u64 {
        todo!()
    }
    /// The snapshot for the shards; `near` overrides the tables.
    pub fn routes(&self, me: Peer, near: &[Route]) -> Routes {
        todo!()
    }
    /// The online nodes of the base region, this one included, in ID order.
    pub fn members(&self) -> Vec<Member> {
        todo!()
    }
    /// How many nodes are online in the tables.
    pub fn len(&self) -> usize {
        todo!()
    }
    /// Whether no node is.
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    /// Whether the table is complete and covers the whole ring.
    pub fn is_whole_ring(&self) -> bool {
        todo!()
    }
    /// The table, for [`Tables::new`].
    pub fn save(&self) -> Vec<u8> {
        todo!()
    }
    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        todo!()
    }
}
