//! Which application is a shard's handler, and what it has been told.

use super::outbox::Destination;
use crate::{
    Epoch, Time,
    limits::{
        lease::CLOCK_ERROR_PPM,
        shard::{ATTACH_GRACE, DISPLACED_SILENCE, HEARTBEAT_TIMEOUT},
    },
};

/// What an attach or a heartbeat says.
#[derive(Clone, Copy)]
pub(super) struct Beat {
    pub window: u32,
    /// The application's clock in microseconds, if it wants to be told times.
    pub clock: Option<u64>,
    pub is_stuck: bool,
}

/// The application that deliveries go to.
#[derive(Clone, Copy)]
pub(super) struct Attached {
    pub at: Destination,
    beat: Beat,
    /// When that beat was read.
    beat_at: Time,
    heard: Time,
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
enum State {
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
        at: Destination,
        heard: Time,
    },
}

/// What to do with a message while no application is attached.
pub(super) enum Vacancy {
    Wait,
    Refuse,
}

/// What an attach has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    /// The application was attached already.
    Renewal,
    /// It is the first, or the same one again.
    Return,
    /// It takes the place of another, which may still be working.
    Takeover,
}

pub(super) struct Attachment {
    state: State,
    /// Until when an application is expected, counted from the shard's first snapshot.
    expected_until: Option<Time>,
    /// What the driver was last told.
    reported: Option<bool>,
    round: u64,
    /// The end of the last permit for that round.
    permitted_until: Time,
    /// Earlier applications may have seen any epoch up to this.
    spent_epoch: Epoch,
    /// The application before the present one, and when it counts as dead unless it has spoken.
    displaced: Option<(Destination, Time)>,
    /// Numbers that nobody can guess.
    secrets: blake3::OutputReader,
    stock: [u8; 512],
    stock_used: usize,
}

impl Attachment {
    pub fn new(secret: &[u8; 32], shard: u8) -> Attachment {
        let mut attachment = Attachment {
            state: State::Expected { has_waiters: false },
            expected_until: None,
            reported: None,
            round: 0,
            permitted_until: Time::ZERO,
            spent_epoch: Epoch(0),
            displaced: None,
            secrets: blake3::Hasher::new_keyed(secret).update(&[shard]).finalize_xof(),
            stock: [0; _],
            stock_used: usize::MAX,
        };
        attachment.begin_round();
        attachment
    }

    #[inline]
    pub fn attached(&self) -> Option<&Attached> {
        if let State::Up(attached) = &self.state { Some(attached) } else { None }
    }

    pub fn is_attached(&self, at: Destination) -> bool {
        self.attached().is_some_and(|attached| attached.at == at)
    }

    #[inline]
    pub fn window(&self) -> Option<usize> {
        self.attached().map(|attached| attached.beat.window.max(1) as usize)
    }

    pub fn is_stuck(&self) -> bool {
        self.attached().is_some_and(|attached| attached.beat.is_stuck)
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn begin_round(&mut self) {
        (self.round, self.permitted_until) = (self.draw_secret(), Time::ZERO);
    }

    pub fn permitted_until(&self) -> Time {
        self.permitted_until
    }

    pub fn permit(&mut self, until: Time) {
        self.permitted_until = until;
    }

    pub fn spent_epoch(&self) -> Epoch {
        self.spent_epoch
    }

    /// Whether the application may be given keys under `epoch`. Zero means that there are none.
    #[inline]
    pub fn admits(&self, epoch: Epoch) -> bool {
        epoch > self.spent_epoch || epoch == Epoch(0)
    }

    pub fn draw_secret(&mut self) -> u64 {
        if self.stock_used >= self.stock.len() / 8 {
            self.secrets.fill(&mut self.stock);
            self.stock_used = 0;
        }
        self.stock_used += 1;
        u64::from_le_bytes(self.stock.as_chunks().0[self.stock_used - 1])
    }

    /// Makes the application `at` the handler. `top_epoch` is the highest that the shard has served.
    pub fn attach(&mut self, now: Time, at: Destination, beat: Beat, top_epoch: Epoch) -> Arrival {
        let up = State::Up(Attached { at, beat, beat_at: now, heard: now });
        match std::mem::replace(&mut self.state, up) {
            State::Up(Attached { at: old, heard, .. }) | State::Down { at: old, heard }
                if old != at =>
            {
                self.spent_epoch = top_epoch;
                self.displaced = Some((old, heard + DISPLACED_SILENCE));
                Arrival::Takeover
            }
            State::Up(_) => Arrival::Renewal,
            _ => Arrival::Return,
        }
    }

    pub fn detach(&mut self) {
        if let State::Up(Attached { at, heard, .. }) = self.state {
            self.state = State::Down { at, heard };
        }
    }

    /// Any frame shows life, which matters when a flood on the client port drowns heartbeats.
    pub fn hear(&mut self, now: Time, from: Destination) {
        self.displaced.take_if(|(at, _)| *at == from);
        if let State::Up(Attached { at, heard, .. }) | State::Down { at, heard } = &mut self.state
            && *at == from
        {
            *heard = now;
        }
    }

    pub fn note_snapshot(&mut self, now: Time) {
        self.expected_until.get_or_insert(now + ATTACH_GRACE);
    }

    pub fn vacancy(&mut self, now: Time) -> Vacancy {
        match self.state {
            State::Expected { .. } if Some(now) < self.expected_until => {
                self.state = State::Expected { has_waiters: true };
                Vacancy::Wait
            }
            State::Expected { .. } | State::Absent => Vacancy::Refuse,
            State::Up(_) | State::Down { .. } => Vacancy::Wait,
        }
    }

    /// Whether the messages that waited for a first application have now waited long enough.
    pub fn poll_given_up(&mut self, now: Time) -> bool {
        let is_over = matches!(self.state, State::Expected { .. }) && now >= self.state_due();
        if is_over {
            self.state = State::Absent;
        }
        is_over
    }

    pub fn has_fallen_silent(&self, now: Time) -> bool {
        self.attached().is_some() && now >= self.state_due()
    }

    /// Whether the displaced application has just turned out to be dead.
    pub fn poll_displaced_dead(&mut self, now: Time) -> bool {
        self.displaced.take_if(|(_, deadline)| now >= *deadline).is_some()
    }

    fn state_due(&self) -> Time {
        match self.state {
            State::Up(Attached { heard, .. }) => heard + HEARTBEAT_TIMEOUT,
            State::Expected { has_waiters: true } => self.expected_until.unwrap_or(Time::ZERO),
            _ => Time::NEVER,
        }
    }

    pub fn due(&self) -> Time {
        self.displaced.map_or(Time::NEVER, |(_, deadline)| deadline).min(self.state_due())
    }

    /// Whether the application is up, if that is news.
    pub fn poll_change(&mut self) -> Option<bool> {
        let is_up = match self.state {
            State::Expected { .. } | State::Absent => return None,
            State::Up(_) => true,
            State::Down { .. } => false,
        };
        (self.reported.replace(is_up) != Some(is_up)).then_some(is_up)
    }
}
