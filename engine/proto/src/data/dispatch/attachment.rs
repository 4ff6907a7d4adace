//! Which application is a shard's handler.

use std::net::SocketAddr;

use crate::{
    Time,
    limits::{
        lease::CLOCK_ERROR_PPM,
        shard::{ATTACH_GRACE, DISPLACED_SILENCE, HEARTBEAT_TIMEOUT},
    },
    wire::frame::Caller,
};

/// Where an application is.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts {
    pub caller: Caller,
    /// Its socket, which does not tell applications apart: a flow may change its way.
    pub address: SocketAddr,
}

impl PartialEq for Whereabouts {
    fn eq(&self, other: &Whereabouts) -> bool {
        self.caller == other.caller
    }
}

/// What an attach or a heartbeat says.
#[derive(Clone, Copy)]
pub(in crate::data) struct Beat {
    pub window: u32,
    /// The application's clock in microseconds, if it wants to be told times.
    pub clock: Option<u64>,
    pub is_stuck: bool,
}

/// The application that deliveries go to.
#[derive(Clone, Copy)]
pub(super) struct Attached {
    pub at: Whereabouts,
    beat: Beat,
    /// When that beat was read.
    beat_at: Time,
    heard: Time,
    /// What it said before that beat, if anything.
    pub is_movable: Option<bool>,
}

impl Attached {
    /// A reading of the application's clock that comes no later than `time`: its beat left before
    /// it was read, and the two clocks may each be off.
    pub fn clock_at(&self, time: Time) -> Option<u64> {
        let micros = (time - self.beat_at).as_micros();
        let least = micros * u128::from(1_000_000 - 2 * CLOCK_ERROR_PPM) / 1_000_000;
        self.beat.clock.map(|clock| clock.saturating_add(least as u64).max(1))
    }
}

#[derive(Clone, Copy)]
enum Presence {
    /// None has attached yet. One that outlived the process before attaches with its next
    /// heartbeat, so messages wait for that.
    Expected {
        has_waiters: bool,
    },
    /// None has attached, and none is expected.
    Absent,
    Up(Attached),
    /// It has detached or fallen silent. Messages wait for it, or for the keys to move.
    Down {
        at: Whereabouts,
        heard: Time,
        /// If it is silent but still has its port, it is hung. This is when to look again.
        hung: Option<Time>,
    },
}

/// What an attach has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Succession {
    /// The application was attached already.
    Renewal,
    /// It is the first, or the same one again.
    Return,
    /// It takes the place of another, which may still be working.
    Takeover,
}

pub(super) struct Attachment {
    state: Presence,
    /// Until when an application is expected, counted from the shard's first snapshot.
    expected_until: Option<Time>,
    /// What the driver was last told.
    reported: Option<bool>,
    /// The application before the present one, and when it counts as dead unless it has spoken.
    displaced: Option<(Whereabouts, Time)>,
    /// Who has said whether its keys may be moved. That holds for one beat, since another program
    /// may come to have its address.
    movable: Option<(Whereabouts, bool)>,
}

impl Attachment {
    pub fn new() -> Attachment {
        let state = Presence::Expected { has_waiters: false };
        Attachment { state, expected_until: None, reported: None, displaced: None, movable: None }
    }

    #[inline]
    pub fn attached(&self) -> Option<&Attached> {
        if let Presence::Up(attached) = &self.state { Some(attached) } else { None }
    }

    pub fn is_attached(&self, at: Whereabouts) -> bool {
        self.attached().is_some_and(|attached| attached.at == at)
    }

    #[inline]
    pub fn window(&self) -> Option<usize> {
        self.attached().map(|attached| attached.beat.window.max(1) as usize)
    }

    pub fn is_stuck(&self) -> bool {
        matches!(self.state, Presence::Down { hung: Some(_), .. })
            || self.attached().is_some_and(|attached| attached.beat.is_stuck)
    }

    pub fn note_movable(&mut self, at: Whereabouts, is_movable: bool) {
        self.movable = Some((at, is_movable));
    }

    /// Makes the application `at` the handler.
    pub fn attach(&mut self, now: Time, at: Whereabouts, beat: Beat) -> Succession {
        let is_movable = self.movable.take().filter(|said| said.0 == at).map(|said| said.1);
        let up = Presence::Up(Attached { at, beat, beat_at: now, heard: now, is_movable });
        match std::mem::replace(&mut self.state, up) {
            Presence::Up(Attached { at: old, heard, .. })
            | Presence::Down { at: old, heard, .. }
                if old != at =>
            {
                self.displaced = Some((old, heard + DISPLACED_SILENCE));
                Succession::Takeover
            }
            Presence::Up(_) => Succession::Renewal,
            _ => Succession::Return,
        }
    }

    /// If the application is `hung`, it is looked at again then.
    pub fn detach(&mut self, hung: Option<Time>) {
        if let Presence::Up(Attached { at, heard, .. }) | Presence::Down { at, heard, .. } =
            self.state
        {
            self.state = Presence::Down { at, heard, hung };
        }
    }

    /// Any frame shows life, which matters when a flood on the client port drowns heartbeats.
    pub fn hear(&mut self, now: Time, from: Whereabouts) {
        self.displaced.take_if(|(at, _)| *at == from);
        if let Presence::Up(Attached { at, heard, .. }) | Presence::Down { at, heard, .. } =
            &mut self.state
            && *at == from
        {
            *heard = now;
        }
    }

    pub fn note_snapshot(&mut self, now: Time) {
        self.expected_until.get_or_insert(now + ATTACH_GRACE);
    }

    /// Whether a message may wait for an application, rather than be refused.
    pub fn is_worth_waiting(&mut self, now: Time) -> bool {
        match self.state {
            Presence::Expected { .. } if Some(now) < self.expected_until => {
                self.state = Presence::Expected { has_waiters: true };
                true
            }
            Presence::Expected { .. } | Presence::Absent => false,
            Presence::Up(_) | Presence::Down { .. } => true,
        }
    }

    /// Whether the messages that waited for a first application have now waited long enough.
    pub fn poll_given_up(&mut self, now: Time) -> bool {
        let is_over = matches!(self.state, Presence::Expected { .. }) && now >= self.state_due();
        if is_over {
            self.state = Presence::Absent;
        }
        is_over
    }

    /// The application, if it has just fallen silent, or is hung and due for another look.
    pub fn silent(&self, now: Time) -> Option<Whereabouts> {
        let (Presence::Up(Attached { at, .. }) | Presence::Down { at, .. }) = self.state else {
            return None;
        };
        (now >= self.state_due()).then_some(at)
    }

    /// Whether the displaced application has just turned out to be dead.
    pub fn poll_displaced_dead(&mut self, now: Time) -> bool {
        self.displaced.take_if(|(_, deadline)| now >= *deadline).is_some()
    }

    fn state_due(&self) -> Time {
        match self.state {
            Presence::Up(Attached { heard, .. }) => heard + HEARTBEAT_TIMEOUT,
            Presence::Expected { has_waiters: true } => self.expected_until.unwrap_or(Time::ZERO),
            Presence::Down { hung: Some(next_look), .. } => next_look,
            _ => Time::NEVER,
        }
    }

    pub fn due(&self) -> Time {
        self.displaced.map_or(Time::NEVER, |(_, deadline)| deadline).min(self.state_due())
    }

    /// Whether the node has an application, if that is news. A hung one makes it sick instead, since
    /// the cause may be a key, which must not be passed from node to node until none is left.
    pub fn poll_change(&mut self) -> Option<bool> {
        let is_up = match self.state {
            Presence::Expected { .. } | Presence::Absent => return None,
            Presence::Up(_) => true,
            Presence::Down { hung, .. } => hung.is_some(),
        };
        (self.reported.replace(is_up) != Some(is_up)).then_some(is_up)
    }
}
