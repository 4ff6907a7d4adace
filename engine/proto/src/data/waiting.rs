//! Messages that cannot move yet (M1, M2), and how they move again.

use super::{
    Host, Shard,
    message::Message,
    queue::{Lanes, Queue},
};
use crate::{
    DropReason, Id, Occupancy, Time,
    limits::shard::{
        CHECK_PATIENCE, HANDLER_SLICE, RELEASE_BYTES, RELEASE_INTERVAL, SHEDDING_TIME_MAX,
    },
    wire::frame::{Context, Fields, Frames},
};

/// What a message waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    /// A snapshot that serves its key or knows the owner, the application's return, or the end
    /// of its key's calls from an earlier round.
    Owner,
    /// Time for its neighbours' views to agree, after M4 has stopped it.
    Rest,
    /// Word that its next hop is still in the ring (M6).
    Check,
    /// The end of its key's other calls, after the application has handed it back.
    Returned,
    /// A handler that is behind.
    Handler,
    /// The server behind `--forward-to`, which is down or is being given a backlog.
    Server,
    /// Its turn to be routed again, behind older messages that have stopped waiting.
    Release,
}

impl Wait {
    const ALL: [Wait; 7] = [
        Wait::Owner,
        Wait::Rest,
        Wait::Check,
        Wait::Returned,
        Wait::Handler,
        Wait::Server,
        Wait::Release,
    ];
}

/// One queue for each [`Wait`], under a shared bound.
pub(super) struct Waiting {
    queues: [Queue; Wait::ALL.len()],
    bytes_max: usize,
    next_release: Time,
    /// Bytes that joined the release queue since the last burst. The next is larger by as much,
    /// so that the queue shrinks at any load.
    arrived: usize,
    /// The record that is going in, and the one that has come out.
    written: Vec<u8>,
    read: Vec<u8>,
    /// Lanes whose last handler call was slow.
    pub slow_lanes: Lanes,
    /// Lanes of the handler's queue that have shed a message since they were last empty.
    shedding: Lanes,
}

impl std::ops::Index<Wait> for Waiting {
    type Output = Queue;
    #[inline]
    fn index(&self, wait: Wait) -> &Queue {
        &self.queues[wait as usize]
    }
}

impl Waiting {
    pub fn new(bytes_max: usize) -> Waiting {
        Waiting {
            queues: Wait::ALL.map(|_| Queue::new()),
            bytes_max,
            next_release: Time::ZERO,
            arrived: 0,
            written: Vec::new(),
            read: Vec::new(),
            slow_lanes: Lanes::default(),
            shedding: Lanes::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.queues.iter().map(Queue::bytes).sum()
    }

    /// Past half of the bound, only keys that have little waiting may add to it.
    fn bound_for(&self, key: Id) -> usize {
        let lane_bytes: usize = self.queues.iter().map(|queue| queue.lane_bytes(key)).sum();
        if lane_bytes > self.bytes_max / 8 { self.bytes_max / 2 } else { self.bytes_max }
    }

    /// Whether new traffic may wait for the server, which leaves some room for requests.
    pub fn has_room_for_server(&self, message: Message<'_>) -> bool {
        let record_bytes = size_of::<Time>() + Context::BYTES_MAX + message.pieces().encoded_len();
        let bound = self.bound_for(message.id).min(self.bytes_max / 4 * 3);
        self.bytes() + Queue::cost(record_bytes) <= bound
    }

    /// Has the messages of one queue routed again, ahead of those already released.
    pub fn release(&mut self, wait: Wait) {
        self.release_lanes(wait, Lanes::ALL);
    }

    /// The same for all that waits for its owner, oldest first.
    pub fn release_held(&mut self) {
        self.release(Wait::Owner);
        self.release(Wait::Returned);
    }

    /// The same for only some of its lanes.
    pub fn release_lanes(&mut self, wait: Wait, lanes: Lanes) {
        if let Ok([older, released]) =
            self.queues.get_disjoint_mut([wait as usize, Wait::Release as usize])
        {
            released.prepend(older, lanes);
        }
    }

    /// Frees the queues that have not been used since the last call.
    pub fn trim(&mut self) {
        self.queues.iter_mut().for_each(Queue::trim);
    }

    pub fn due(&self) -> Time {
        let release = if self[Wait::Release].is_empty() { Time::NEVER } else { self.next_release };
        self.queues[..Wait::Release as usize].iter().map(Queue::due).fold(release, Time::min)
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { name: "queued_bytes", len: self.bytes(), bound: self.bytes_max }
    }
}

impl Shard {
    /// Queues a message of the current run, or refuses it if there is no room.
    #[cold]
    pub(super) fn wait(&mut self, host: &mut impl Host, message: Message<'_>, wait: Wait) {
        let waiting = &mut self.waiting;
        let mut written = std::mem::take(&mut waiting.written);
        written.clear();
        written.extend_from_slice(&self.run.queued_at.unwrap_or(self.now).as_nanos().to_le_bytes());
        self.run.context.encode(&mut written);
        message.pieces().encode(&mut written);
        let cost = Queue::cost(written.len());

        let bound = waiting.bound_for(message.id);
        let is_new = self.run.queued_at.is_none();
        let is_refused = is_new && waiting.bytes() + cost > bound;
        if wait == Wait::Handler && (is_refused || !waiting[wait].has(message.id)) {
            waiting.shedding.set(message.id, is_refused);
        }
        if is_refused {
            let reason = match wait {
                Wait::Handler => DropReason::Overloaded,
                _ => DropReason::HoldQueueFull,
            };
            self.refuse(host, message, reason);
        } else {
            let expiry = self.run.expiry_of(message, self.now);
            let due = match wait {
                Wait::Rest => expiry.min(self.run.rested(self.now)),
                Wait::Check => expiry.min(self.now + CHECK_PATIENCE),
                _ => expiry,
            };
            waiting.queues[wait as usize].push(message.id, due, &written);
            waiting.arrived += if wait == Wait::Release { cost } else { 0 };
            self.counters.queued += u64::from(is_new);
        }
        self.waiting.written = written;
    }

    /// Moves whatever is due out of the queues.
    pub(super) fn work_queues(&mut self, host: &mut impl Host) {
        for wait in
            [Wait::Owner, Wait::Rest, Wait::Check, Wait::Returned, Wait::Handler, Wait::Server]
        {
            let now = self.now;
            while self.take_one(host, wait, |queue, record| queue.pop_due(now, record)) {}
        }
        if self.now >= self.waiting.next_release {
            self.release_burst(host);
        }
        while self.is_backlog_due() && self.take_one(host, Wait::Server, Queue::pop) {}
        let slice_end = self.now + HANDLER_SLICE;
        while self.now < slice_end && !self.was_blocked && !self.outbox.wants_flush() {
            let open = self.open_lanes();
            if !self.take_one(host, Wait::Handler, |queue, record| queue.pop_among(open, record)) {
                break;
            }
        }
    }

    /// Routes released messages until a burst's worth has left. Those that queue again are free.
    pub(super) fn release_burst(&mut self, host: &mut impl Host) {
        let burst = RELEASE_BYTES + std::mem::take(&mut self.waiting.arrived);
        let floor = self.waiting.bytes().saturating_sub(burst);
        while self.waiting.bytes() > floor && self.take_one(host, Wait::Release, Queue::pop) {}
        if !self.waiting[Wait::Release].is_empty() {
            self.waiting.next_release = self.now + RELEASE_INTERVAL;
        }
    }

    /// Refuses every queued message.
    pub(super) fn refuse_queued(&mut self, host: &mut impl Host, reason: DropReason) {
        let mut record = Vec::new();
        for wait in Wait::ALL {
            while self.waiting.queues[wait as usize].pop(&mut record) {
                let message = self.resume(&record).expect("a record is what `wait` wrote");
                self.refuse(host, message, reason);
            }
        }
    }

    fn take_one(
        &mut self,
        host: &mut impl Host,
        wait: Wait,
        pop: impl Fn(&mut Queue, &mut Vec<u8>) -> bool,
    ) -> bool {
        let mut record = std::mem::take(&mut self.waiting.read);
        let found = pop(&mut self.waiting.queues[wait as usize], &mut record);
        if found {
            let message = self.resume(&record).expect("a record is what `wait` wrote");
            let is_shed = wait == Wait::Handler
                && self.waiting.shedding.has(message.id)
                && self.run.queued_at.is_some_and(|since| self.now - since > SHEDDING_TIME_MAX);
            if self.now < self.run.expiry_of(message, self.now) && !is_shed {
                self.dispatch(host, message, matches!(wait, Wait::Handler | Wait::Server));
            } else if wait == Wait::Server && self.server.open_address().is_some() {
                self.dispatch(host, message, true);
            } else if wait == Wait::Server {
                self.refuse(host, message, self.server.why_closed());
            } else if wait == Wait::Handler {
                self.waiting.shedding.set(message.id, true);
                self.refuse(host, message, DropReason::Overloaded);
            } else if self.snapshot.holds(message.id) {
                self.refuse(host, message, DropReason::HoldTimeout);
            } else {
                self.refuse(host, message, DropReason::NoRoute);
            }
        }
        self.waiting.read = record;
        found
    }

    fn resume<'a>(&mut self, record: &'a [u8]) -> Option<Message<'a>> {
        let mut fields = Fields(record);
        let queued_at = Time::from_nanos(fields.u64().ok()?);
        let mut frames = Frames(fields.0);
        self.run.resume(frames.next()?.and_then(Context::decode).ok()?, queued_at, self.now);
        frames.next()?.and_then(Message::decode).ok()
    }
}
