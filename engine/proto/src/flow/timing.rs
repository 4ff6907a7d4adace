//! Both clocks of a flow, its round trip, and when silence calls for a question.

use std::time::Duration;

use super::Packet;
use crate::{
    Time,
    limits::{
        flow::{PROBE_PAUSE_IDLE, PROBE_PAUSE_MAX, PROBE_PAUSE_MIN},
        lease::CLOCK_ERROR_PPM,
    },
    support::Backoff,
};

#[inline]
fn micros(time: Time) -> u32 {
    (time.as_nanos() / 1000) as u32
}

/// What another clock shows at least while this one moves on by `span`, in microseconds.
#[inline]
fn least(span: Duration) -> u32 {
    let micros = span.as_micros() as u64;
    (micros - micros.saturating_mul(2 * CLOCK_ERROR_PPM) / 1_000_000) as u32
}

#[inline]
pub(super) fn left(now: Time, clock: u32) -> Duration {
    Duration::from_micros((clock.wrapping_sub(micros(now)) as i32).max(0) as u64)
}

#[inline]
pub(super) fn echoed(now: Time, packet: &Packet) -> Time {
    // An echo a little ahead is rounding; one far ahead has wrapped, and is very old.
    let ago = micros(now).wrapping_add(2).wrapping_sub(packet.echo);
    Time::from_nanos(now.as_nanos().saturating_sub(u64::from(ago) * 1000))
}

#[derive(Default)]
pub(super) struct Timing {
    /// The last clock from the other side, and when it came.
    heard: Option<(u32, Time)>,
    /// The smoothed round trip and its mean deviation, in microseconds.
    trip: u32,
    deviation: u32,
    /// The shortest round trip. It creeps up, in case the way has changed.
    least_trip: Option<u32>,
    probe_at: Option<Time>,
    /// Probes since anything new has arrived or been confirmed.
    probes: u32,
    /// The first question since the last packet, and how many there have been.
    unanswered: Option<(Time, u32)>,
}

impl Timing {
    #[inline]
    pub fn clocks(&self, now: Time) -> (u32, u32) {
        (micros(now), self.their_clock_at(now))
    }

    #[inline]
    pub fn their_clock_at(&self, time: Time) -> u32 {
        self.heard.map_or(0, |(clock, at)| clock.wrapping_add(least(time - at)))
    }

    #[inline]
    pub fn hear(&mut self, now: Time, packet: &Packet, has_progress: bool) {
        // The first packet of a flow echoes nothing.
        if self.heard.replace((packet.clock, now)).is_some() {
            let sample = (now - echoed(now, packet)).min(PROBE_PAUSE_MAX).as_micros() as u32;
            self.deviation = (3 * self.deviation + self.trip.abs_diff(sample)) / 4;
            self.trip = (7 * self.trip + sample) / 8;
            self.least_trip = Some(self.least_trip.map_or(sample, |least| sample.min(least + 1)));
        }
        self.unanswered = None;
        if has_progress {
            (self.probe_at, self.probes) = (None, 0);
        }
    }

    /// What was sent before this should have arrived by the time that `packet` was sent.
    pub fn seen_until(&self, now: Time, packet: &Packet) -> Time {
        let jitter = u64::from(self.deviation.min(self.trip / 2)) * 1000;
        Time::from_nanos(echoed(now, packet).as_nanos().saturating_sub(jitter))
    }

    #[inline]
    pub fn least_trip(&self) -> Duration {
        Duration::from_micros(self.least_trip.unwrap_or(0).into())
    }

    pub fn note_question(&mut self, now: Time) {
        self.unanswered.get_or_insert((now, 0)).1 += 1;
    }

    #[inline]
    pub fn is_unanswered(&self) -> bool {
        self.unanswered.is_some()
    }

    pub fn silence(&self, now: Time) -> (Duration, u32) {
        self.unanswered.map_or((Duration::ZERO, 0), |(since, count)| (now - since, count))
    }

    /// Whether to ask now. A side that `is_short` of something knows of bytes that have not arrived.
    #[inline]
    pub fn poll_probe(&mut self, now: Time, waits: bool, is_short: bool, has_news: bool) -> bool {
        if !waits {
            (self.probe_at, self.probes) = (None, 0);
            return false;
        }
        let is_due = self.probe_at.is_some_and(|at| now >= at);
        let is_fresh = has_news && !self.is_unanswered();
        if is_due || is_fresh || self.probe_at.is_none() {
            self.probes = if is_fresh { 0 } else { self.probes } + u32::from(is_due);
            let floor =
                if is_short || self.is_unanswered() { PROBE_PAUSE_MIN } else { PROBE_PAUSE_IDLE };
            let first = floor.max(Duration::from_micros((self.trip + 4 * self.deviation).into()));
            let next = now + Backoff { first, most: PROBE_PAUSE_MAX }.wait(self.probes + 1);
            self.probe_at = Some(self.probe_at.filter(|_| !is_due).map_or(next, |at| at.min(next)));
        }
        is_due
    }

    #[inline]
    pub fn due(&self) -> Time {
        self.probe_at.unwrap_or(Time::NEVER)
    }
}
