//! Holds the parts of the data plane, and gives each input to the one that reads it.

use std::{net::SocketAddr, sync::Arc};

use super::{
    Arrival, Counters, Host, Parcel, Port, ShardConfig, ShardEvent, Timings, Token, Transmit,
    egress::Egress,
    flows::Flows,
    ingress::{Ingress, Writer, gateways},
    pipeline::Pipeline,
    scene::ShardScene,
    waiting::{Wait, Waiting},
};
use crate::{
    DropReason, Occupancy, Time, Vitals,
    limits::shard::{REASSEMBLIES_MAX, TRIM_INTERVAL},
    snapshot::Snapshot,
    wire::{
        client::Failure,
        frame::{Frames, Remote},
    },
};

/// One event loop's share of a node. [`ShardLoop`](super::ShardLoop) shows how to drive it.
pub struct Shard {
    config: ShardConfig,
    snapshot: Arc<Snapshot>,
    /// The latest clock reading.
    now: Time,
    counters: Counters,
    ingress: Ingress,
    pipeline: Pipeline,
    waiting: Waiting,
    egress: Egress,
    flows: Flows,
    scratch: Vec<u8>,
    next_trim: Time,
}

impl Shard {
    /// Starts a shard. Make only one for each session and index: it counts nonces.
    /// Ranges that `snapshot` serves are reported with the next snapshot.
    pub fn new(config: ShardConfig, snapshot: Arc<Snapshot>) -> Shard {
        Shard {
            now: Time::ZERO,
            counters: Counters::default(),
            ingress: Ingress::new(&config, &snapshot),
            pipeline: Pipeline::new(&config, &snapshot),
            waiting: Waiting::new(config.queue_bytes),
            egress: Egress::new(&config, &snapshot.me),
            flows: Flows::new(&config),
            scratch: Vec::new(),
            next_trim: Time::ZERO,
            config,
            snapshot,
        }
    }

    /// Sets the scene for one input.
    #[inline(always)]
    fn take(
        &mut self,
        host: &mut dyn Host,
        input: impl FnOnce(&mut ShardScene, &mut Ingress, &mut Pipeline),
    ) {
        let Shard { config, snapshot, counters, waiting, egress, flows, scratch, .. } = self;
        let mut scene = ShardScene {
            now: host.now(),
            config,
            snapshot,
            host,
            counters,
            waiting,
            egress,
            flows,
            scratch,
        };
        self.pipeline.dispatch.meter.duty.begin(scene.now);
        input(&mut scene, &mut self.ingress, &mut self.pipeline);
        self.now = scene.now;
    }

    /// Takes a newer snapshot, and routes again whatever waited.
    pub fn set_snapshot(&mut self, host: &mut dyn Host, snapshot: Arc<Snapshot>) {
        self.egress.follow(&snapshot.me);
        self.ingress.follow(&snapshot);
        self.snapshot = snapshot;
        self.take(host, |scene, _, pipeline| pipeline.follow(scene));
    }

    /// Takes what one read returned: datagrams of `segment_bytes` each, or one if that is zero.
    pub fn handle_datagrams(
        &mut self,
        host: &mut dyn Host,
        arrival: Arrival,
        mut bytes: &mut [u8],
        segment_bytes: usize,
    ) {
        let step = if segment_bytes == 0 { bytes.len() } else { segment_bytes };
        self.take(host, move |scene, ingress, pipeline| {
            loop {
                let (datagram, rest) = bytes.split_at_mut(step.min(bytes.len()));
                scene.counters.datagrams_in += 1;
                if let Err(reason) = ingress.read_datagram(scene, pipeline, arrival, datagram) {
                    scene.counters.drops.add(reason, 1);
                    scene.host.rejected(reason);
                }
                if rest.is_empty() {
                    return;
                }
                bytes = rest;
            }
        });
    }

    /// As [`Shard::handle_datagrams`], for one datagram at a gateway that has left a ring `passes`
    /// times, as its [hop limit](crate::data::gateway::passes::of_hop_limit) shows.
    pub fn handle_passed(&mut self, host: &mut dyn Host, at: Arrival, passes: u8, bytes: &[u8]) {
        let Arrival { port: Port::Gateway(index), from: address, local } = at else { return };
        self.counters.datagrams_in += 1;
        self.take(host, |scene, _, pipeline| {
            let read =
                gateways::read(scene, pipeline, (index, Remote { address, local }, passes), bytes);
            scene.count_error(read);
        });
    }

    /// Takes the frames of a client in this process, with no header. [`Host::hear`] gets the answers.
    pub fn handle_local(&mut self, host: &mut dyn Host, frames: &[u8]) {
        self.take(host, |scene, ingress, pipeline| {
            let read = ingress.read_local(scene, pipeline, Frames(frames));
            scene.count_error(read);
        });
    }

    /// Takes the answer that a handler put off: its reply, or why it failed.
    pub fn handle_answer(
        &mut self,
        host: &mut dyn Host,
        token: Token,
        reply: Result<&[u8], Failure>,
    ) {
        self.take(host, |scene, _, pipeline| pipeline.dispatch.take_answer(scene, token, reply));
    }

    /// Takes a parcel from another shard.
    pub fn handle_parcel(&mut self, host: &mut dyn Host, parcel: Parcel) {
        if !parcel.bytes.is_empty() {
            self.take(host, |scene, ingress, pipeline| {
                let read = ingress.read_frames(scene, pipeline, Writer::Shard, &parcel.bytes);
                scene.count_error(read);
            });
        }
        self.egress.outbox.buffers.recycle(parcel);
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, host: &mut dyn Host) {
        self.take(host, |scene, ingress, pipeline| {
            ingress.reassembly.expire(scene.now, &mut scene.counters.drops);
            scene.egress.send_tallies(scene.now);
            pipeline.tend(scene);
            scene.send_flows(pipeline.is_closed());
        });
    }

    /// Packs what this turn has written to flows. [`Shard::handle_timeout`] would do it too.
    #[inline]
    pub fn send_flows(&mut self, host: &mut dyn Host) {
        if self.flows.has_active() {
            self.take(host, |scene, _, pipeline| scene.send_flows(pipeline.is_closed()));
        }
    }

    /// Takes the address that a `--forward-to` name has now.
    pub fn set_server_address(&mut self, address: SocketAddr) {
        self.pipeline.dispatch.outlet.server.set_address(address);
    }

    /// The server's host has refused a datagram from this shard. Say so before the next flush.
    pub fn handle_refusal(&mut self, now: Time) {
        let outlet = &mut self.pipeline.dispatch.outlet;
        outlet.receipts.refuse(&mut self.counters);
        outlet.server.note_own_refusal(now);
    }

    /// It has refused one from another shard. A host limits its refusals, so not all may get one.
    pub fn note_refusal_nearby(&mut self, now: Time) {
        self.pipeline.dispatch.outlet.server.note_refusal(now);
    }

    /// Since when the server has refused datagrams without a break, or traffic has waited for its
    /// name to have an address. A silent server never counts as refusing.
    pub fn server_refusing_since(&self) -> Option<Time> {
        self.pipeline.dispatch.outlet.server.refusing_since()
    }

    /// Refuses callers from now on, so that the replies that are owed can run out.
    pub fn close(&mut self) {
        self.pipeline.close();
    }

    /// Fails whatever still waits, before the process ends. Flush afterwards.
    pub fn shut_down(&mut self, host: &mut dyn Host) {
        self.take(host, |scene, ingress, pipeline| {
            pipeline.refuse_queued(scene, DropReason::ShuttingDown);
            pipeline.dispatch.expire_calls(scene, Time::NEVER);
            ingress.reassembly.expire(Time::NEVER, &mut scene.counters.drops);
            scene.send_flows(true);
            scene.egress.hurry_lines();
        });
    }

    /// Whether so much is ready to send that the driver should flush before more input.
    #[inline]
    pub fn wants_flush(&self) -> bool {
        self.egress.outbox.wants_flush()
    }

    /// Says that this turn leaves input unread, so that slow handler calls give way to it.
    /// Returns whether there have been any, which [`Shard::handle_timeout`] would go on with.
    pub fn note_backlog(&mut self) -> bool {
        self.pipeline.router.reach.settle(self.now);
        self.pipeline.dispatch.slowness.note_backlog()
    }

    /// The turn's work has lasted until `now`. With `goes_on`, more follows with no sleep between.
    #[inline]
    pub fn end_work(&mut self, now: Time, goes_on: bool) {
        self.pipeline.dispatch.meter.duty.end(now, goes_on);
    }

    /// While it `gathers`, a flush leaves the batches for other nodes open, so that they fill.
    #[inline]
    pub fn set_gathering(&mut self, gathers: bool) {
        self.egress.outbox.gathers = gathers;
    }

    /// Ends a turn: seals what is ready into [`Shard::transmits`].
    pub fn flush(&mut self) {
        let Pipeline { router, dispatch, .. } = &mut self.pipeline;
        let unsealable = self.egress.flush(self.now, &mut self.ingress.seals, |transmit| {
            self.counters.datagrams_out += transmit.datagrams().len() as u64;
            if matches!(transmit.port, Port::Forward | Port::Session(_)) {
                dispatch.outlet.note_sent(self.now, transmit.messages, &mut self.counters);
            }
        });
        self.counters.drops.add(DropReason::NoSession, unsealable);
        dispatch.end_turn(self.now, &self.counters.drops, &self.waiting);
        self.ingress.seals.retire_idle(self.now);
        if self.now >= self.next_trim {
            self.next_trim = self.now + TRIM_INTERVAL;
            router.checks.trim();
            router.tunnels.trim();
            self.waiting.trim();
            self.egress.outbox.buffers.trim();
        }
    }

    /// What to send, in order. The bytes stay put until [`Shard::clear_transmits`].
    pub fn transmits(&self) -> &[Transmit] {
        self.egress.outbox.buffers.transmits()
    }

    /// Takes the buffers of [`Shard::transmits`] back.
    pub fn clear_transmits(&mut self) {
        self.egress.outbox.buffers.clear_transmits();
    }

    /// The next parcel for another shard. Keep their order, and lose none.
    pub fn poll_parcel(&mut self) -> Option<Parcel> {
        self.egress.outbox.buffers.poll_parcel()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<ShardEvent> {
        let redirect = self.pipeline.router.poll_redirect();
        redirect.map(ShardEvent::Redirect).or_else(|| self.pipeline.dispatch.poll_event())
    }

    /// When [`Shard::handle_timeout`] is next due; never, if the shard is idle.
    pub fn poll_timeout(&self) -> Time {
        let (Pipeline { router, dispatch, .. }, queue) =
            (&self.pipeline, &self.waiting[Wait::Handler]);
        if !queue.is_empty() && queue.has_among(dispatch.open_lanes()) {
            return self.now;
        }
        (self.ingress.reassembly.due().min(router.reach.due()).min(self.waiting.due()))
            .min(dispatch.due().min(dispatch.outlet.due(self.now, &self.waiting)))
            .min(self.egress.due().min(self.flows.due()))
    }

    /// Until when StatsD lines would only wait in the shard, so that the driver may leave those
    /// gateways' sockets unread and save the wake-ups. In the past unless lines are flowing.
    pub fn gateway_nap(&self) -> Time {
        self.egress.next_lines()
    }

    /// For the control plane, if they are due. Pass them on only once this turn's transmits
    /// have left.
    pub fn poll_vitals(&mut self) -> Option<Vitals> {
        let (serial, is_cut) = (self.snapshot.serial, self.pipeline.router.reach.is_cut());
        self.pipeline.dispatch.poll_vitals(self.now, serial, is_cut, self.counters.forwarded)
    }

    /// Whether nothing is queued, unanswered, unsent or expected back from another node.
    pub fn is_idle(&self, now: Time) -> bool {
        self.waiting.bytes() + self.pipeline.dispatch.occupancy().len == 0
            && self.egress.outbox.is_empty()
            && !self.pipeline.router.expects_replies(now)
            && self.pipeline.router.tunnels.is_idle(now)
            && self.flows.is_idle(now)
    }

    /// Counts drops that the driver saw.
    pub fn count_drops(&mut self, reason: DropReason, count: u64) {
        self.counters.drops.add(reason, count);
    }

    /// What the shard has done so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// How long its messages have waited, and how long their calls have taken.
    pub fn timings(&self) -> Timings {
        self.pipeline.dispatch.meter.timings()
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> [Occupancy; 17] {
        let Pipeline { router, dispatch, .. } = &self.pipeline;
        let [buffers, parcels] = self.egress.outbox.buffers.occupancy();
        let [[a, b, c], [d, e, f]] = self.ingress.seals.occupancy();
        let len = self.ingress.reassembly.len();
        let split = Occupancy { name: "split_messages", len, bound: REASSEMBLIES_MAX };
        let (queued, calls) = (self.waiting.occupancy(), dispatch.occupancy());
        let (sessions, checks) = (dispatch.outlet.occupancy(), router.checks.occupancy());
        let ([flows, flow_bytes], tunnels) = (self.flows.occupancy(), router.tunnels.occupancy());
        [
            queued,
            calls,
            split,
            sessions,
            checks,
            flows,
            flow_bytes,
            tunnels,
            buffers,
            parcels,
            a,
            b,
            c,
            d,
            e,
            f,
            router.owners.occupancy(),
        ]
    }
}
