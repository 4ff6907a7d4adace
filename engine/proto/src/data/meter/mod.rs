//! Measures the work that a shard's keys cause.
//!
//! A run of calls costs a few additions, on clock readings that the leases need anyway. Some hundred
//! times a second a message is sampled. No part allocates after it is made.

mod duty;
mod names;
mod sampler;

use std::{mem, sync::Arc, time::Duration};

use self::{duty::Duty, names::Names, sampler::Sampler};
use super::{
    Outcome,
    gateway::statsd,
    message::{Chunk, Message, bits},
};
use crate::{
    DropCounts, DropReason, Histogram, HotKey, Id, Load, Time,
    limits::load::{HOT_KEYS_MAX, LOAD_INTERVAL, MESSAGE_WORK, SAMPLES_MAX, SATURATED},
    wire::frame::kind,
};

const MESSAGE_NANOS: u64 = MESSAGE_WORK.as_nanos() as u64;

/// How long a shard's messages have taken since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    /// From the start of a call to its answer.
    pub handler_time: Histogram,
    /// In this shard's queues, before that.
    pub queue_wait: Histogram,
}

/// What the rest of the shard adds to an interval at its end.
pub(super) struct Closing<'a> {
    /// Since the shard started.
    pub drops: &'a DropCounts,
    pub queued_bytes: usize,
    pub open_calls: usize,
}

/// The sums of one interval.
#[derive(Default)]
struct Interval {
    began: Option<Time>,
    messages: u64,
    /// Time in which some call awaited its answer.
    awaiting_nanos: u64,
}

pub(super) struct Meter {
    pub duty: Duty,
    interval: Interval,
    sampler: Sampler,
    names: Names,
    /// Messages that did not wait are left out of `queue_wait`, to spare the fast path.
    timings: Timings,
    /// The counts since the shard started, up to this interval.
    earlier_messages: u64,
    earlier_shed: u64,
    earlier_drops: u64,
    last_answer: Time,
    latest: Arc<Load>,
    /// The one before, which the control plane has long been done with.
    spare: Arc<Load>,
}

impl Meter {
    pub fn new(shard: u8) -> Meter {
        let load = || {
            let (spots, hot_keys) =
                (Vec::with_capacity(SAMPLES_MAX), Vec::with_capacity(HOT_KEYS_MAX));
            Arc::new(Load { spots, hot_keys, ..Load::default() })
        };
        Meter {
            duty: Duty::default(),
            interval: Interval::default(),
            sampler: Sampler::new(shard.into()),
            names: Names::new(),
            timings: Timings::default(),
            earlier_messages: 0,
            earlier_shed: 0,
            earlier_drops: 0,
            last_answer: Time::ZERO,
            latest: load(),
            spare: load(),
        }
    }

    /// Calls for `which` of a chunk have taken `time` together. The last may have been put off.
    #[inline]
    pub fn note_run(&mut self, (chunk, which): (&Chunk, u32), time: Duration, is_put_off: bool) {
        let (count, nanos) = (u64::from(which.count_ones()), time.as_nanos() as u64);
        if count > u64::from(is_put_off) {
            self.timings.handler_time.add(count - u64::from(is_put_off), nanos);
        }
        if is_put_off {
            bits(which).for_each(|at| self.names.learn(chunk[at].id, chunk[at].key()));
        }
        self.count_all(chunk, which, nanos);
    }

    /// `which` of a chunk have gone to the StatsD server.
    #[inline]
    pub fn note_lines(&mut self, chunk: &Chunk, which: u32) {
        self.count_all(chunk, which, 0);
    }

    /// One message has gone to the server behind a gateway.
    #[inline]
    pub fn note_passed(&mut self, now: Time, message: &Message) {
        self.note_wait(now, message);
        self.count_one(message, 0);
    }

    #[inline]
    pub fn note_call(&mut self, message: &Message, time: Duration, outcome: Outcome) {
        let nanos = time.as_nanos() as u64;
        match outcome {
            Outcome::Later if message.kind() != kind::BROADCAST => {
                self.names.learn(message.id, message.key());
            }
            Outcome::Later => {}
            _ => self.timings.handler_time.add(1, nanos),
        }
        self.count_one(message, nanos);
    }

    /// The message left the queues `now`, if it has been in any.
    #[inline]
    pub fn note_wait(&mut self, now: Time, message: &Message) {
        if let Some(since) = message.from.queued_at() {
            self.timings.queue_wait.add(1, (now - since).as_nanos() as u64);
        }
    }

    /// A call that was put off has ended. It is charged with the time since the answer before, which
    /// is its own if the handler takes one call at a time, and never counts any time twice.
    #[inline]
    pub fn note_answer(&mut self, now: Time, key: Id, started: Time) {
        self.timings.handler_time.add(1, (now - started).as_nanos() as u64);
        let nanos = (now - mem::replace(&mut self.last_answer, now).max(started)).as_nanos() as u64;
        self.interval.awaiting_nanos += nanos;
        let work = nanos.saturating_sub(MESSAGE_NANOS);
        if !self.sampler.skips(work) {
            let weight = self.sampler.take(key.prefix(), work, false);
            self.names.note(key, None, weight);
        }
    }

    #[inline]
    fn count_all(&mut self, chunk: &Chunk, which: u32, nanos: u64) {
        let count = u64::from(which.count_ones());
        if self.sampler.skips(nanos.max(count * MESSAGE_NANOS)) {
            self.interval.messages += count;
        } else {
            self.count_each(chunk, which, nanos);
        }
    }

    #[cold]
    fn count_each(&mut self, chunk: &Chunk, which: u32, nanos: u64) {
        bits(which)
            .for_each(|at| self.count_one(&chunk[at], nanos / u64::from(which.count_ones())));
    }

    #[inline]
    fn count_one(&mut self, message: &Message, nanos: u64) {
        self.interval.messages += 1;
        let work = nanos.max(MESSAGE_NANOS);
        if !self.sampler.skips(work) {
            self.sample(message, work);
        }
    }

    #[cold]
    fn sample(&mut self, message: &Message, work: u64) {
        let name = match message.kind() {
            // It is for whoever has this place, so no move would take its work away.
            kind::BROADCAST => return,
            kind::LINE => Some(statsd::name(message.body)),
            kind::DATAGRAM => None,
            _ => Some(message.key()),
        };
        let weight = self.sampler.take(message.id.prefix(), work, true);
        self.names.note(message.id, name, weight);
    }

    /// How long the interval has lasted, if it is time to end it.
    #[inline]
    pub fn ripe_interval(&mut self, now: Time) -> Option<Duration> {
        Some(now - *self.interval.began.get_or_insert(now)).filter(|&span| span >= LOAD_INTERVAL)
    }

    #[cold]
    pub fn end_interval(&mut self, now: Time, span: Duration, closing: Closing) {
        let next = Interval { began: Some(now), ..Interval::default() };
        let Interval { messages, awaiting_nanos, .. } = mem::replace(&mut self.interval, next);
        let working = self.duty.take_share(span);
        self.earlier_messages += messages;
        mem::swap(&mut self.latest, &mut self.spare);
        let load = Arc::make_mut(&mut self.latest);
        load.ended = now;
        load.messages = messages as f64 / span.as_secs_f64();
        let rate = |total: u64, earlier| {
            (total - mem::replace(earlier, total)) as f64 / span.as_secs_f64()
        };
        load.shed = rate(closing.drops.get(DropReason::Overloaded), &mut self.earlier_shed);
        load.dropped = rate(closing.drops.iter().map(|it| it.1).sum(), &mut self.earlier_drops);
        (load.queued_bytes, load.open_calls) =
            (closing.queued_bytes as u64, closing.open_calls as u64);
        load.busy = working.max(awaiting_nanos as f64 / span.as_nanos() as f64).min(1.0);
        load.spots.clear();
        load.hot_keys.clear();
        self.sampler.drain(span, |spot, is_sure| {
            load.spots.push(spot);
            if let Some(key) = self.names.get(spot.position).filter(|_| is_sure) {
                let place = load.hot_keys.partition_point(|other| other.spot.work >= spot.work);
                if place < HOT_KEYS_MAX {
                    load.hot_keys.truncate(HOT_KEYS_MAX - 1);
                    load.hot_keys.insert(place, HotKey { key, spot, is_too_hot: false });
                }
            }
        });
        load.work = load.spots.iter().fold(0.0, |sum, spot| sum + spot.work);
        if let Some(hottest) = load.hot_keys.first_mut() {
            let is_behind = load.shed > 0.0 || working >= SATURATED;
            hottest.is_too_hot = is_behind && hottest.spot.work > load.work / 2.0;
        }
        self.names.fade();
    }

    /// The last whole interval.
    pub fn load(&self) -> Option<Arc<Load>> {
        (self.latest.ended != Time::ZERO).then(|| self.latest.clone())
    }

    pub fn timings(&self) -> Timings {
        let (mut timings, messages) =
            (self.timings, self.earlier_messages + self.interval.messages);
        timings.queue_wait.add(messages - timings.queue_wait.count(), 0);
        timings
    }
}
