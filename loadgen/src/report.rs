//! What a run measured.

use std::{collections::BTreeMap, time::Duration};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{Plan, Rate};

/// The result of a run. Every request sent is counted once: `sent = replied + failed + lost`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The rate asked for.
    pub requested_rate: Rate,
    /// From the first request to the last request or reply, and at least the planned time unless
    /// the run was stopped.
    pub seconds: f64,
    /// Requests sent.
    pub sent: u64,
    /// Requests that a handler answered.
    pub replied: u64,
    /// Requests that ended in a named error.
    pub failed: u64,
    /// Those errors, by name.
    pub errors: BTreeMap<&'static str, u64>,
    /// Requests with no answer in time.
    pub lost: u64,
    /// Replies that differ from their request's payload: all of them, unless the handler echoes.
    pub mismatched: u64,
    /// Answers that were unreadable, repeated, or came after their request was counted lost.
    pub unexpected: u64,
    /// Replies by the hops that their request took: the first count is of those with none.
    pub hops: Vec<u64>,
    /// Requests sent a second.
    pub sent_per_second: f64,
    /// Replies a second.
    pub messages_per_second: f64,
    /// Datagrams sent a second.
    pub datagrams_per_second: f64,
    /// From the time at which a request was due until its reply was read.
    pub latency_us: Percentiles,
    /// How the generator itself kept up.
    pub generator: Generator,
}

/// A distribution of times, in microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th.
    pub p99: f64,
    /// The 99.9th.
    pub p999: f64,
    /// The longest.
    pub max: f64,
}

/// How the generator kept up.
#[derive(Clone, Debug, Serialize)]
pub struct Generator {
    /// Why the figures describe the generator more than the node, if they do.
    pub limit: Option<&'static str>,
    /// How late each send was. This is part of the latency.
    pub lag_us: Percentiles,
    /// The share of the time in which its busiest thread was not waiting.
    pub busy: f64,
    /// Requests that were due and never sent.
    pub unsent: u64,
    /// Datagrams dropped because its own receive buffer was full.
    pub dropped: u64,
}

/// One thread's counts, or their sum.
pub(crate) struct Tally {
    pub sent: u64,
    pub datagrams: u64,
    pub replied: u64,
    pub failed: u64,
    pub errors: BTreeMap<&'static str, u64>,
    pub lost: u64,
    pub mismatched: u64,
    pub unexpected: u64,
    pub hops: [u64; 256],
    pub unsent: u64,
    pub dropped: u64,
    pub busy: f64,
    pub elapsed: Duration,
    pub latency_ns: Histogram<u64>,
    pub lag_ns: Histogram<u64>,
}

impl Tally {
    pub fn new() -> Tally {
        const HOUR_NS: u64 = 3_600_000_000_000;
        let histogram = || Histogram::new_with_max(HOUR_NS, 3).expect("these bounds are valid");
        Tally {
            sent: 0,
            datagrams: 0,
            replied: 0,
            failed: 0,
            errors: BTreeMap::new(),
            lost: 0,
            mismatched: 0,
            unexpected: 0,
            hops: [0; 256],
            unsent: 0,
            dropped: 0,
            busy: 0.0,
            elapsed: Duration::ZERO,
            latency_ns: histogram(),
            lag_ns: histogram(),
        }
    }

    /// The requests that have not ended.
    pub fn open(&self) -> u64 {
        self.sent - self.replied - self.failed - self.lost
    }

    pub fn merge(mut self, other: Tally) -> Tally {
        self.sent += other.sent;
        self.datagrams += other.datagrams;
        self.replied += other.replied;
        self.failed += other.failed;
        for (name, count) in other.errors {
            *self.errors.entry(name).or_default() += count;
        }
        self.lost += other.lost;
        self.mismatched += other.mismatched;
        self.unexpected += other.unexpected;
        self.hops.iter_mut().zip(other.hops).for_each(|(sum, count)| *sum += count);
        self.unsent += other.unsent;
        self.dropped += other.dropped;
        self.busy = self.busy.max(other.busy);
        self.elapsed = self.elapsed.max(other.elapsed);
        self.latency_ns += other.latency_ns;
        self.lag_ns += other.lag_ns;
        self
    }

    pub fn report(self, plan: &Plan) -> Report {
        let seconds = self.elapsed.as_secs_f64();
        let per_second = |count: u64| if count == 0 { 0.0 } else { count as f64 / seconds };
        let hop_counts = self.hops.iter().rposition(|&count| count > 0).map_or(0, |most| most + 1);
        let (latency_us, lag_us) = (percentiles(&self.latency_ns), percentiles(&self.lag_ns));
        let limit = if self.dropped > 0 {
            Some("its receive buffer overflowed; raise net.core.rmem_max or add threads")
        } else if self.unsent > 0 {
            Some("it could not send at the requested rate; add threads")
        } else if plan.rate == Rate::Max && self.busy > 0.95 {
            Some("it was never idle, so the node may sustain more; add threads")
        } else if lag_us.p99 > 1000.0 && lag_us.p99 > latency_us.p99 / 2.0 {
            Some("it sent late, and that is much of the latency; give it a core of its own")
        } else {
            None
        };
        Report {
            requested_rate: plan.rate,
            seconds,
            sent: self.sent,
            replied: self.replied,
            failed: self.failed,
            errors: self.errors,
            lost: self.lost,
            mismatched: self.mismatched,
            unexpected: self.unexpected,
            hops: self.hops[..hop_counts].to_vec(),
            sent_per_second: per_second(self.sent),
            messages_per_second: per_second(self.replied),
            datagrams_per_second: per_second(self.datagrams),
            latency_us,
            generator: Generator {
                limit,
                lag_us,
                busy: self.busy,
                unsent: self.unsent,
                dropped: self.dropped,
            },
        }
    }
}

fn percentiles(nanoseconds: &Histogram<u64>) -> Percentiles {
    let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1000.0;
    Percentiles { p50: at(0.5), p90: at(0.9), p99: at(0.99), p999: at(0.999), max: at(1.0) }
}
