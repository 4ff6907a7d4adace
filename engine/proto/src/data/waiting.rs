//! Messages that cannot move yet (M1, M2).

use super::{
    message::Message,
    queue::{Lanes, Queue},
};
use crate::{
    DropReason, Id, Occupancy, Time,
    limits::shard::{CHECK_PATIENCE, RELEASE_BYTES, RELEASE_INTERVAL, SHEDDING_TIME_MAX},
    wire::frame::{Context, Fields, Frame, Frames},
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
    /// The end of its lane's other calls, after the application has handed it back.
    Returned,
    /// A handler that is behind.
    Handler,
    /// Its flow, which has too many replies unconfirmed, or that of the client that it is pushed to.
    Flow,
    /// The server behind `--forward-to`, which is down or is being given a backlog.
    Server,
    /// Its turn to be routed again, behind older messages that have stopped waiting.
    Release,
}

impl Wait {
    pub const ALL: [Wait; 8] = [
        Wait::Owner,
        Wait::Rest,
        Wait::Check,
        Wait::Returned,
        Wait::Handler,
        Wait::Flow,
        Wait::Server,
        Wait::Release,
    ];
}

/// Which message to take from a queue.
#[derive(Clone, Copy)]
pub(super) enum Pick {
    /// The first of the next of these lanes in turn.
    Among(Lanes),
    DueBy(Time),
}

/// One queue for each [`Wait`], under a shared bound.
pub(super) struct Waiting {
    queues: [Queue; Wait::ALL.len()],
    bytes_max: usize,
    next_release: Time,
    /// Bytes that joined the release queue since the last burst. The next is larger by as much,
    /// so that the queue shrinks at any load.
    arrived: usize,
    /// The record that is going in.
    written: Vec<u8>,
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
            // In these two, a message that is due goes on, and must keep its order.
            queues: Wait::ALL.map(|wait| Queue::new(!matches!(wait, Wait::Rest | Wait::Check))),
            bytes_max,
            next_release: Time::ZERO,
            arrived: 0,
            written: Vec::new(),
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
    pub fn has_room_for_server(&self, message: Message) -> bool {
        let record_bytes = size_of::<Time>() + Context::BYTES_MAX + message.pieces().encoded_len();
        let bound = self.bound_for(message.id).min(self.bytes_max / 4 * 3);
        self.bytes() + Queue::cost(record_bytes) <= bound
    }

    /// Queues a message if there is room, and says whether that is its first wait in this shard.
    pub fn push(&mut self, now: Time, message: Message, wait: Wait) -> Result<bool, DropReason> {
        let (from, key) = (message.from, message.id);
        self.written.clear();
        self.written.extend_from_slice(&from.queued_at().unwrap_or(now).as_nanos().to_le_bytes());
        from.context().encode(&mut self.written);
        message.pieces().encode(&mut self.written);
        let (cost, is_new) = (Queue::cost(self.written.len()), from.queued_at().is_none());
        let is_refused = is_new && self.bytes() + cost > self.bound_for(key);
        if wait == Wait::Handler && (is_refused || !self[wait].has(key)) {
            self.shedding.set(key, is_refused);
        }
        let due = match wait {
            Wait::Handler if is_refused => return Err(DropReason::Overloaded),
            _ if is_refused => return Err(DropReason::HoldQueueFull),
            Wait::Rest => from.rested(now),
            Wait::Check => now + CHECK_PATIENCE,
            _ => Time::NEVER,
        };
        self.queues[wait as usize].push(key, due.min(message.expiry(now)), &self.written);
        self.arrived += if wait == Wait::Release { cost } else { 0 };
        Ok(is_new)
    }

    /// Moves the next message that `pick` allows into `record`. Returns when it first queued, its
    /// context and its frame.
    pub fn pop<'a>(
        &mut self,
        (wait, pick): (Wait, Pick),
        record: &'a mut Vec<u8>,
    ) -> Option<(Time, Context, Frame<'a>)> {
        let queue = &mut self.queues[wait as usize];
        let found = match pick {
            Pick::Among(lanes) => queue.pop_among(lanes, record),
            Pick::DueBy(now) => queue.pop_due(now, record),
        };
        let read = |mut fields: Fields<'a>| {
            let (since, mut frames) = (Time::from_nanos(fields.u64().ok()?), Frames(fields.0));
            let context = frames.next()?.and_then(Context::decode).ok()?;
            Some((since, context, Frame::of_encoded(frames.0)))
        };
        found.then(|| read(Fields(record)).expect("a record is what `push` wrote"))
    }

    /// Whether a message out of the handler's queue is too old to be handled. Once a lane has shed
    /// one, far less is too old.
    pub fn sheds(&mut self, now: Time, message: Message) -> bool {
        let is_stale = message.from.queued_at().is_some_and(|at| now - at > SHEDDING_TIME_MAX);
        let has_expired = now >= message.expiry(now);
        if has_expired {
            self.shedding.set(message.id, true);
        }
        has_expired || is_stale && self.shedding.has(message.id)
    }

    /// Starts a burst of released messages, and says how many bytes wait once it is spent.
    pub fn begin_burst(&mut self) -> usize {
        self.bytes().saturating_sub(RELEASE_BYTES + std::mem::take(&mut self.arrived))
    }

    pub fn end_burst(&mut self, now: Time) {
        if !self[Wait::Release].is_empty() {
            self.next_release = now + RELEASE_INTERVAL;
        }
    }

    pub fn next_burst(&self) -> Time {
        self.next_release
    }

    /// Has the messages of one queue routed again, ahead of those already released.
    pub fn release(&mut self, wait: Wait) {
        self.release_lanes(wait, Lanes::ALL);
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
