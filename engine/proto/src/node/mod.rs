//! The control plane of one node: membership, leases and routing tables behind one interface.
//!
//! After each `handle_*` call, or a batch of them, the driver does this, in this order:
//!
//! 1. syncs whatever [`Node::poll_store`] returns;
//! 2. publishes whatever [`Node::poll_snapshot`] returns to the shards;
//! 3. sends whatever [`Node::poll_transmit`] returns;
//! 4. takes [`Node::poll_event`], checks [`Node::exit`], and sleeps until [`Node::poll_timeout`].
#![allow(unused_variables, clippy::todo)]

mod config;
mod report;

use std::net::SocketAddr;

pub use config::{Consistency, NodeConfig};
pub use report::{Event, Fatal, Layer, Occupancy, Status, Transmit, Unready};

use crate::{Member, Route, Snapshot, Time, drop::DropCounts, wire::Keyring};

/// The control plane of one node.
pub struct Node;

impl Node {
    /// Starts a node from the last bytes of [`Node::poll_store`] and [`Node::save_hints`].
    pub fn new(
        now: Time,
        config: NodeConfig,
        state: Option<&[u8]>,
        hints: Option<&[u8]>,
    ) -> Result<Node, Fatal> {
        todo!()
    }
    /// Takes a datagram from the control socket.
    pub fn handle_datagram(&mut self, now: Time, from: SocketAddr, datagram: &mut [u8]) {
        todo!()
    }
    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Time) {
        todo!()
    }
    /// Every shard has taken snapshot `serial`, and runs no handler under an earlier one.
    pub fn handle_drained(&mut self, now: Time, serial: u64) {
        todo!()
    }
    /// A shard was told that it used a stale route.
    pub fn handle_redirect(&mut self, now: Time, route: Route) {
        todo!()
    }
    /// The addresses that the `--join` names resolve to now.
    pub fn set_seeds(&mut self, now: Time, seeds: Vec<SocketAddr>) {
        todo!()
    }
    /// Replaces the cluster keys.
    pub fn set_keys(&mut self, keys: Keyring) {
        todo!()
    }
    /// While its application is down, a node stays out of the ring.
    pub fn set_application_up(&mut self, now: Time, up: bool) {
        todo!()
    }
    /// Hands the node's keys and seat over; [`Node::exit`] says when that is done.
    pub fn leave(&mut self, now: Time) {
        todo!()
    }
    /// Makes this node the only arbiter of a new generation; ends with [`Event::Recovered`].
    pub fn recover(&mut self, now: Time, generation: Option<u16>) {
        todo!()
    }
    /// State to sync to disk before anything more is published or sent.
    pub fn poll_store(&mut self) -> Option<Vec<u8>> {
        todo!()
    }
    /// A new snapshot, if the last one is out of date. The first call always returns one.
    pub fn poll_snapshot(&mut self) -> Option<Snapshot> {
        todo!()
    }
    /// For a driver without shards, in place of [`Node::poll_snapshot`] and
    /// [`Node::handle_drained`]: builds no routing table.
    pub fn skip_snapshot(&mut self, now: Time) {
        todo!()
    }
    /// The current snapshot, for inspection.
    pub fn snapshot(&mut self) -> Snapshot {
        todo!()
    }
    /// The serial that the node is waiting to hear in [`Node::handle_drained`], if any.
    pub fn awaited_serial(&self) -> Option<u64> {
        todo!()
    }
    /// The next datagram for the control socket.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        todo!()
    }
    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        todo!()
    }
    /// When [`Node::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        todo!()
    }
    /// Whether the process should end, and whether that is a failure.
    pub fn exit(&self) -> Option<Result<(), Fatal>> {
        todo!()
    }
    /// The routing table and neighbours, to save now and then. Losing them is harmless.
    pub fn save_hints(&self) -> Vec<u8> {
        todo!()
    }
    /// The node's state at `now`.
    pub fn status(&self, now: Time) -> Status {
        todo!()
    }
    /// The live members that this node knows, itself included, in ring order.
    pub fn members(&self) -> Vec<Member> {
        todo!()
    }
    /// Control datagrams dropped so far.
    pub fn drops(&self) -> &DropCounts {
        todo!()
    }
    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        todo!()
    }
    /// Starts or stops recording one line for each control message received.
    pub fn set_tracing(&mut self, on: bool) {
        todo!()
    }
    /// The next recorded line.
    pub fn poll_trace(&mut self) -> Option<String> {
        todo!()
    }
}
