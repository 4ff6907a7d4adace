//! The one packet routine: bytes and time in; deliver, forward or drop out.

mod application;
mod attachment;
mod checks;
mod chunk;
mod config;
mod deliver;
pub mod gateway;
mod gateways;
mod host;
mod input;
mod io;
mod message;
mod outbox;
mod queue;
mod reach;
mod reassembly;
mod reply;
mod routing;
mod stalls;
mod territory;
mod turn;
mod unanswered;
mod waiting;

use std::{sync::Arc, time::Duration};

pub use config::{Handling, ShardConfig};
pub use host::{Delivery, Host, Outcome, RangeChange, Token, range_changes};
pub use io::{Arrival, Counters, Parcel, Port, ShardEvent, Transmit};
pub use turn::{Backend, Read, ShardLoop, Word};

use self::{
    attachment::Attachment,
    checks::Checks,
    input::Writer,
    message::Run,
    outbox::Outbox,
    reach::Reach,
    reassembly::Reassembly,
    stalls::Stalls,
    territory::Territory,
    unanswered::Unanswered,
    waiting::{Wait, Waiting},
};
use crate::{
    DropReason, Endpoint, Epoch, Id, Occupancy, Range, Route, Sickness, Time, Vitals,
    data::gateway::{
        pace::Pace, receipts::Receipts, server::Server, sessions::Sessions, tally::Tallies,
    },
    limits::shard::{REFUSAL_TIME_MAX, TRIM_INTERVAL},
    seal::{ClientPort, Sealer},
    snapshot::Snapshot,
    wire::frame::{Caller, Context, Entry, Frames, Trail},
};

/// Which of a node's `shards` handles `key`.
#[inline]
pub fn shard_of(key: Id, shards: u8) -> u8 {
    // The lowest bits of the hash, since a node's keys share their highest.
    ((u64::from(key.upper() as u32) * u64::from(shards)) >> 32) as u8
}

/// One event loop's share of a node.
pub struct Shard {
    config: ShardConfig,
    me: Entry,
    snapshot: Arc<Snapshot>,
    territory: Territory,
    /// The served ranges, as last reported to the host.
    ranges: Vec<(Range, Epoch)>,
    /// What the control plane was last told.
    vitals: Vitals,
    /// Read at the start of each input, and after each handler call.
    now: Time,
    run: Run,
    counters: Counters,

    sealer: Sealer,
    client_port: ClientPort,
    reassembly: Reassembly,
    outbox: Outbox,
    waiting: Waiting,
    checks: Checks,
    unanswered: Unanswered,
    calls_made: u64,
    stalls: Stalls,
    reach: Reach,
    application: Attachment,
    sessions: Sessions,
    server: Server,
    pace: Pace,
    receipts: Receipts,
    tallies: Tallies,

    /// Time spent in slow handler calls since the shard was last level with its input.
    slow_time: Duration,
    /// A call has blocked this turn for long.
    was_blocked: bool,
    is_behind: bool,
    is_closed: bool,
    /// The batch for the StatsD server, once looked up in this turn.
    lines_slot: Option<usize>,
    next_lines: Time,
    next_trim: Time,
    /// Replies that other nodes owe, and when to take those for lost.
    expected: usize,
    expected_until: Time,
    redirect: Option<Route>,
    next_redirect_in: Time,
    next_redirect_out: Time,

    // Buffers that are kept so that no message allocates.
    reply: Vec<u8>,
    notice: Vec<u8>,
    missteered: Vec<u8>,
}

impl Shard {
    /// Starts a shard. Make only one for each session and index: it counts nonces.
    /// Ranges that `snapshot` serves are reported with the next snapshot.
    pub fn new(config: ShardConfig, snapshot: Arc<Snapshot>) -> Shard {
        let node = snapshot.me;
        let endpoint = Endpoint { session: node.session, shard: config.index };
        let me = Entry { endpoint, address: node.data_address() };
        let mut territory = Territory::default();
        territory.follow(&snapshot);
        Shard {
            me,
            territory,
            ranges: Vec::new(),
            vitals: Vitals::default(),
            now: Time::ZERO,
            run: Run::new(Context { trail: Trail::default(), entry: me, caller: Caller::Local }),
            counters: Counters::default(),
            sealer: Sealer::new(endpoint, &snapshot.keys).with_versions(config.versions),
            client_port: ClientPort::new(endpoint, node.shards, &snapshot.keys),
            reassembly: Reassembly::default(),
            outbox: Outbox::new(&config, node.shards),
            waiting: Waiting::new(config.queue_bytes),
            checks: Checks::new(),
            unanswered: Unanswered::new(config.index, config.unanswered),
            calls_made: 0,
            stalls: Stalls::default(),
            reach: Reach::default(),
            application: Attachment::new(&config.secret, config.index),
            sessions: Sessions::new(node.session, config.sessions),
            server: Server::new(config.forward_to, config.index),
            pace: Pace::new(node.shards),
            receipts: Receipts::new(),
            tallies: Tallies::new(),
            slow_time: Duration::ZERO,
            was_blocked: false,
            is_behind: false,
            is_closed: false,
            lines_slot: None,
            next_lines: Time::ZERO,
            next_trim: Time::ZERO,
            expected: 0,
            expected_until: Time::ZERO,
            redirect: None,
            next_redirect_in: Time::ZERO,
            next_redirect_out: Time::ZERO,
            reply: Vec::new(),
            notice: Vec::new(),
            missteered: Vec::new(),
            config,
            snapshot,
        }
    }

    /// Takes a newer snapshot, and routes again whatever waited.
    pub fn set_snapshot(&mut self, host: &mut impl Host, snapshot: Arc<Snapshot>) {
        self.now = host.now();
        self.me.address = snapshot.me.data_address();
        self.sealer.set_keys(&snapshot.keys);
        self.client_port.set_keys(&snapshot.keys);
        let calls_are_moving = self.unanswered.follow(self.now, &snapshot);
        self.sessions.follow(&snapshot);
        self.territory.follow(&snapshot);
        self.application.note_snapshot(self.now);
        self.snapshot = snapshot;

        if calls_are_moving {
            self.end_round();
        }
        if self.snapshot.held.is_empty() {
            // Only new calls can show whether the handler works again.
            self.stalls.clear();
        }

        self.waiting.release(Wait::Check);
        self.waiting.release(Wait::Rest);
        self.waiting.release(Wait::Owner);
        let served = self.snapshot.served.iter().map(|served| (served.range, served.epoch));
        if !served.clone().eq(self.ranges.iter().copied()) {
            let old = std::mem::replace(&mut self.ranges, served.collect());
            range_changes(&old, &self.ranges).into_iter().for_each(|c| host.range_changed(c));
            self.now = host.now();
            self.send_ranges();
            self.waiting.release(Wait::Handler);
            self.waiting.release(Wait::Server);
            // Lines of a lost range must leave before the snapshot counts as drained.
            self.next_lines = Time::ZERO;
        }
        self.waiting.release(Wait::Returned);
        self.send_permit();
        self.try_reach();
        self.release_burst(host);
    }

    /// Takes what one read returned: datagrams of `segment_bytes` each, or one if that is zero.
    pub fn handle_datagrams(
        &mut self,
        host: &mut impl Host,
        arrival: Arrival,
        mut bytes: &mut [u8],
        segment_bytes: usize,
    ) {
        self.now = host.now();
        let step = if segment_bytes == 0 { bytes.len() } else { segment_bytes };
        loop {
            let (datagram, rest) = bytes.split_at_mut(step.min(bytes.len()));
            self.counters.datagrams_in += 1;
            if let Err(reason) = self.read_datagram(host, arrival, datagram) {
                self.count_drops(reason, 1);
                host.rejected(reason);
            }
            if rest.is_empty() {
                return;
            }
            bytes = rest;
        }
    }

    /// Takes messages from this process: any number of encoded `Command::Send` and
    /// `Command::Request`, with no header. Requests end in [`Host::complete`].
    pub fn handle_local(&mut self, host: &mut impl Host, frames: &[u8]) {
        self.now = host.now();
        self.begin_entry(Caller::Local);
        let result = self.read_commands(host, Frames(frames));
        self.count_error(result);
    }

    /// Takes the answer that a handler put off: its reply, or `None` if it failed.
    pub fn handle_answer(&mut self, host: &mut impl Host, token: Token, reply: Option<&[u8]>) {
        self.now = host.now();
        self.take_answer(host, token, reply);
    }

    /// Takes a parcel from another shard.
    pub fn handle_parcel(&mut self, host: &mut impl Host, parcel: Parcel) {
        if !parcel.bytes.is_empty() {
            self.now = host.now();
            let result = self.read_frames(host, Writer::Shard, &parcel.bytes);
            self.count_error(result);
        }
        self.outbox.recycle(parcel);
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, host: &mut impl Host) {
        self.now = host.now();
        self.reassembly.expire(self.now, &mut self.counters.drops);
        self.sessions.expire(self.now);
        self.tend_gateways();
        self.expire_application();
        self.try_reach();
        self.expire_calls(host, self.now);
        self.work_queues(host);
    }

    /// Refuses callers from now on, so that the replies that are owed can run out.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Fails whatever still waits, before the process ends. Flush afterwards.
    pub fn shut_down(&mut self, host: &mut impl Host) {
        self.now = host.now();
        self.refuse_queued(host, DropReason::ShuttingDown);
        self.expire_calls(host, Time::NEVER);
        self.reassembly.expire(Time::NEVER, &mut self.counters.drops);
        self.next_lines = Time::ZERO;
    }

    /// Whether so much is ready to send that the driver should flush before more input.
    pub fn wants_flush(&self) -> bool {
        self.outbox.wants_flush()
    }

    /// Says that this turn leaves input unread, so that slow handler calls give way to it.
    /// Returns whether there have been any, which [`Shard::handle_timeout`] would go on with.
    pub fn note_backlog(&mut self) -> bool {
        self.is_behind = true;
        self.reach.settle(self.now);
        !self.slow_time.is_zero()
    }

    /// Ends a turn: seals what is ready into [`Shard::transmits`].
    pub fn flush(&mut self) {
        let lines_left = self.outbox.flush(self.now >= self.next_lines, |transmit, endpoint| {
            match (endpoint, transmit.port) {
                (Some(peer), _) if transmit.from_gateways > 0 => {
                    self.tallies.note_sent(self.now, (peer, transmit.to), transmit.from_gateways);
                }
                (_, Port::Forward | Port::Session(_)) => {
                    self.receipts.note_sent(self.now, transmit.messages, &mut self.counters);
                    // These were in a batch already when the refusal came.
                    if self.server.refusing_since().is_some() && transmit.messages > 0 {
                        self.receipts.refuse(&mut self.counters);
                    }
                }
                _ => {}
            }
            for datagram in transmit.bytes.chunks_mut(transmit.segment_bytes) {
                self.counters.datagrams_out += 1;
                match (endpoint, transmit.port) {
                    (Some(peer), Port::Data) => self.sealer.seal(peer, datagram),
                    (Some(client), _) => self.client_port.seal(client, datagram),
                    (None, _) => {}
                }
            }
        });
        if lines_left {
            self.next_lines = self.now + self.config.linger;
        }
        (self.run.reply_slot, self.lines_slot) = (None, None);
        self.was_blocked = false;
        if !std::mem::take(&mut self.is_behind) {
            self.slow_time = Duration::ZERO;
        }
        self.sealer.retire_idle(self.now);
        self.client_port.retire_idle(self.now);
        if self.now >= self.next_trim {
            self.next_trim = self.now + TRIM_INTERVAL;
            self.checks.trim();
            self.waiting.trim();
            self.outbox.trim();
        }
    }

    /// What to send, in order. The bytes stay put until [`Shard::clear_transmits`].
    pub fn transmits(&self) -> &[Transmit] {
        self.outbox.transmits()
    }

    /// Takes the buffers of [`Shard::transmits`] back.
    pub fn clear_transmits(&mut self) {
        self.outbox.clear_transmits();
    }

    /// The next parcel for another shard. Keep their order, and lose none.
    pub fn poll_parcel(&mut self) -> Option<Parcel> {
        self.outbox.poll_parcel()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<ShardEvent> {
        (self.redirect.take().map(ShardEvent::Redirect))
            .or_else(|| self.application.poll_change().map(ShardEvent::Application))
            .or_else(|| self.sessions.poll_ended().map(ShardEvent::SessionEnded))
            .or_else(|| self.server.poll_news().then_some(ShardEvent::ServerRefuses))
    }

    /// When [`Shard::handle_timeout`] is next due; never, if the shard is idle.
    pub fn poll_timeout(&self) -> Time {
        if !self.waiting[Wait::Handler].is_empty()
            && self.waiting[Wait::Handler].has_among(self.open_lanes())
        {
            return self.now;
        }
        let lines = if self.outbox.is_lingering() { self.next_lines } else { Time::NEVER };
        let tables = [self.reassembly.due(), self.unanswered.due(), self.sessions.due()];
        tables
            .into_iter()
            .fold(lines, Time::min)
            .min(self.application.due())
            .min(self.reach.due())
            .min(self.gateways_due())
            .min(self.waiting.due())
    }

    /// Until when StatsD lines would only wait in the shard, so that the driver may leave those
    /// gateways' sockets unread and save the wake-ups. In the past unless lines are flowing.
    pub fn gateway_nap(&self) -> Time {
        self.next_lines
    }

    /// For [`Node::handle_vitals`](crate::control::Node::handle_vitals), if they have changed. Pass
    /// them on only once this turn's transmits have left.
    pub fn poll_vitals(&mut self) -> Option<Vitals> {
        let sickness = if self.application.is_stuck() {
            Some(Sickness::HandlerStuck)
        } else if self
            .server_refusing_since()
            .is_some_and(|since| self.now - since >= REFUSAL_TIME_MAX)
        {
            Some(Sickness::ServerRefuses)
        } else {
            self.reach.is_cut().then_some(Sickness::DataPortCut)
        };
        let (told, finishing) = (&self.vitals, self.unanswered.unserved_keys());
        let (serial, spent_epoch) = (self.snapshot.serial, self.application.spent_epoch());
        let stalled_keys = self.stalls.keys(self.now);
        if (told.serial, told.spent_epoch, told.stalled_keys, told.sickness, &told.finishing)
            == (serial, spent_epoch, stalled_keys, sickness, finishing)
        {
            return None;
        }
        let finishing = finishing.clone();
        self.vitals = Vitals { serial, finishing, spent_epoch, stalled_keys, sickness };
        Some(self.vitals.clone())
    }

    /// Whether nothing is queued, unanswered, unsent or expected back from another node.
    pub fn is_idle(&self, now: Time) -> bool {
        self.waiting.bytes() == 0
            && self.unanswered.len() == 0
            && self.outbox.is_empty()
            && (self.expected == 0 || now >= self.expected_until)
    }

    /// Counts drops that the driver saw.
    pub fn count_drops(&mut self, reason: DropReason, count: u64) {
        self.counters.drops.add(reason, count);
    }

    #[inline]
    fn count_error(&mut self, result: Result<(), DropReason>) {
        if let Err(reason) = result {
            self.count_drops(reason, 1);
        }
    }

    /// What the shard has done so far.
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> [Occupancy; 13] {
        let [buffers, parcels] = self.outbox.occupancy();
        let ([a, b, c], [d, e, f]) = (self.sealer.occupancy(), self.client_port.occupancy());
        let (queued, unanswered) = (self.waiting.occupancy(), self.unanswered.occupancy());
        let (split, sessions) = (self.reassembly.occupancy(), self.sessions.occupancy());
        let checks = self.checks.occupancy();
        [queued, unanswered, split, sessions, checks, buffers, parcels, a, b, c, d, e, f]
    }
}
