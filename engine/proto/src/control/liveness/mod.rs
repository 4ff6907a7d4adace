//! R1 and the first half of R4: who is alive. Traffic goes in, and verdicts come out.

mod pace;

use std::time::Duration;

pub use pace::Pace;

use crate::{Time, limits::ring::*};

/// Whether a sign of life at `then` still counts, which it does for `span`.
pub fn within(now: Time, then: impl Into<Option<Time>>, span: Duration) -> bool {
    then.into().is_some_and(|then| now - then < span)
}

/// What a [`Pulse`] calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// Send a heartbeat that needs no answer.
    Well,
    /// Ask for an answer.
    Owing,
    /// Ask through other nodes too. On an `alarm`, ask all of those how they are.
    Silent { alarm: bool },
    /// Give the node up.
    Dead,
}

/// The signs of life between this node and one other. An adjacent one is watched more closely.
#[derive(Debug, Default)]
pub struct Pulse {
    heard: Option<Time>,
    heard_directly: Option<Time>,
    /// When it last showed that it hears this node.
    granted: Time,
    /// Since when an answer is owed.
    asked: Option<Time>,
    attempts: u32,
    /// No heartbeats have been due since that grant, so only an unanswered request is silence.
    is_at_rest: bool,
    /// The arbiters have warned of it since, at this pace. Its death may let a longer lease begin,
    /// which must not put the verdict off.
    suspicion: Option<Pace>,
    /// When the next heartbeat or probe leaves.
    due: Time,
}

impl Pulse {
    pub fn new(now: Time, due: Time) -> Pulse {
        Pulse { granted: now, due, ..Pulse::default() }
    }

    pub fn hear(&mut self, now: Time, directly: bool) {
        self.heard = Some(now);
        self.heard_directly = directly.then_some(now).or(self.heard_directly);
    }

    /// The node has shown that it hears this one. If it owed that, it is left alone for `period`.
    pub fn grant(&mut self, now: Time, period: Duration, pace: &Pace) {
        (self.granted, self.attempts) = (now, 0);
        (self.is_at_rest, self.suspicion) = (pace.is_calm, None);
        if self.asked.is_some() {
            self.rest(now + period);
        }
    }

    /// Nothing is owed, and nothing is to be sent before `until`.
    pub fn rest(&mut self, until: Time) {
        (self.asked, self.due) = (None, until);
    }

    /// Sends the next heartbeat or probe now, and repeats it until it is answered.
    pub fn ask(&mut self, now: Time) {
        if self.asked.is_none() {
            (self.asked, self.due) = (Some(now), now);
        }
    }

    /// As [`Pulse::ask`], even if a request is under way: this node has news.
    pub fn ask_afresh(&mut self, now: Time) {
        (self.asked, self.due) = (self.asked.or(Some(now)), now);
    }

    /// The node has stopped renewing its lease.
    pub fn suspect(&mut self, now: Time, pace: Pace) {
        self.suspicion.get_or_insert(pace);
        self.ask(now);
    }

    /// From now on it owes no heartbeats.
    pub fn relax(&mut self) {
        self.is_at_rest |= self.asked.is_none();
    }

    /// Some other request has just been sent, and stands in for a heartbeat or probe.
    pub fn expect_answer(&mut self, now: Time) {
        (self.asked, self.due) = (Some(now), now + RESEND);
    }

    pub fn hurry(&mut self, at: Time) {
        self.due = self.due.min(at);
    }

    /// The node has become adjacent. Its TTL runs from the first request that it left unanswered.
    pub fn tighten(&mut self, now: Time) {
        self.granted = self.granted.max(self.asked.unwrap_or(now));
        self.ask_afresh(now);
    }

    /// The requests so far prove nothing, since the trouble was this node's own.
    pub fn forgive(&mut self) {
        self.attempts = 0;
    }

    pub fn is_heard(&self, now: Time, span: Duration) -> bool {
        within(now, self.heard, span)
    }

    pub fn is_heard_directly(&self, now: Time, span: Duration) -> bool {
        within(now, self.heard_directly, span)
    }

    /// Whether the node has lately both spoken and listened, whatever others say of it.
    pub fn is_sound(&self, now: Time, pace: &Pace) -> bool {
        self.is_heard(now, pace.relay_after) && within(now, self.granted, pace.relay_after)
    }

    /// Whether it should have been heard from of late.
    pub fn is_expected(&self, now: Time, pace: &Pace) -> bool {
        !self.is_at_rest || self.owed(now) >= Some(2 * pace.resend)
    }

    /// For how long an answer has been owed.
    pub fn owed(&self, now: Time) -> Option<Duration> {
        self.asked.map(|asked| now - asked)
    }

    /// When [`Pulse::poll`] next has something to say.
    pub fn due(&self, adjacent: bool, pace: &Pace) -> Time {
        let is_awaited = adjacent && !pace.is_calm && self.asked.is_none();
        if is_awaited { self.due.min(self.granted + pace.overdue) } else { self.due }
    }

    /// What is due, which then counts as done.
    pub fn poll(&mut self, now: Time, adjacent: bool, pace: &Pace) -> Option<Diagnosis> {
        if now < self.due(adjacent, pace) {
            return None;
        }
        if !adjacent || pace.is_calm || !within(now, self.granted, pace.overdue) {
            self.ask(now);
        }
        let Some(owed) = self.owed(now) else {
            self.due = now + pace.heartbeat;
            return Some(Diagnosis::Well);
        };
        let (is_suspect, pace) = (self.suspicion.is_some(), self.suspicion.unwrap_or(*pace));
        let silence = match is_suspect {
            _ if adjacent && !self.is_at_rest => now - self.granted,
            true => (now - self.granted).min(owed + pace.warned_after),
            false => owed,
        };
        let (patience, resend) = match adjacent || is_suspect {
            true => (pace.ttl, pace.resend),
            false => (PROBE_INTERVAL.max(pace.ttl), 2 * RESEND),
        };
        if silence >= patience && self.attempts >= ATTEMPTS_MIN {
            return Some(Diagnosis::Dead);
        }
        // News may cause requests in quick succession, which show no more than one does.
        let most = (owed.as_nanos() / pace.resend.as_nanos()) as u32 + 1;
        (self.attempts, self.due) = ((self.attempts + 1).min(most), now + resend);
        let alarm = (adjacent || self.is_at_rest) && self.attempts.is_multiple_of(ATTEMPTS_MIN / 2);
        let is_silent = silence >= pace.relay_after && self.attempts > 2;
        Some(if is_silent { Diagnosis::Silent { alarm } } else { Diagnosis::Owing })
    }
}

#[test]
fn a_silent_neighbour_is_dead_after_its_ttl_unless_this_node_slept_through_it() {
    let verdict = |woken: Time| {
        let mut pulse = Pulse::new(Time::ZERO, Time::ZERO);
        let mut ticks = (0..100).map(|tick| woken + RESEND * tick);
        ticks
            .find(|&now| pulse.poll(now, true, &Pace::default()) == Some(Diagnosis::Dead))
            .map(|now| now - woken)
    };
    assert_eq!(verdict(Time::ZERO), Some(MONITOR_TTL));
    assert_eq!(verdict(Time::ZERO + 2 * MONITOR_TTL), Some(RESEND * ATTEMPTS_MIN));
}

#[test]
fn at_rest_a_verdict_follows_the_arbiters_warning_before_the_hold_ends() {
    let timing = crate::Timing::DEFAULT;
    let (pace, warned) = (Pace::leased(timing, true), Time::ZERO + 2 * timing.lease());
    let mut pulse = Pulse::new(Time::ZERO, Time::NEVER);
    pulse.relax();
    assert_eq!(pulse.poll(warned, true, &pace), None);
    pulse.suspect(warned, pace);
    // Even if the lease grows meanwhile.
    let slower = Pace { ttl: 4 * pace.ttl, resend: 4 * pace.resend, ..pace };
    let mut ticks = (0..100).map(|tick| warned + pace.resend * tick);
    let verdict = ticks.find(|&now| pulse.poll(now, true, &slower) == Some(Diagnosis::Dead));
    assert!(timing.overdue() + (verdict.unwrap() - warned) < timing.hold());
}
