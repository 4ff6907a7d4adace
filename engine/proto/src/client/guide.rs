//! Asks who owns the keys that calls wait for: the home, and if that does not help, other nodes.

use super::{
    homes::Homes,
    packer::{Gate, Packer},
    ring::KnownRing,
};
use crate::{
    Endpoint, Time,
    limits::{
        client::{LOCATE_PAUSE_MAX, LOCATE_PAUSE_MIN, LOCATES_MAX},
        flow::PROBE_PAUSE_MAX,
    },
    support::{Backoff, Retry},
    wire::frame::{self, kind},
};

const ROUNDS: Retry =
    Retry::new(Time::ZERO, Backoff { first: LOCATE_PAUSE_MIN, most: LOCATE_PAUSE_MAX });

/// After this many rounds without news, a home that answers may still be cut off from the rest.
const ROUNDS_A_HOME: u32 = 32;

/// What an answer has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum News {
    None,
    /// Keys have another owner. Nodes that disagree could bring such news for ever.
    Correction,
    /// Keys that had no owner have one.
    Discovery,
}

pub(super) struct Guide {
    /// Keys to ask for, each with the home's shard that should hear the answer.
    wanted: Vec<(u128, u8)>,
    rounds: Retry,
    unanswered: u32,
    /// Questions have left, and those who asked have not been reminded since.
    is_awaited: bool,
    /// No correction hurries the questions before this.
    next_correction: Time,
}

impl Guide {
    pub fn new() -> Guide {
        let (wanted, unanswered, is_awaited, next_correction) = Default::default();
        Guide { wanted, rounds: ROUNDS, unanswered, is_awaited, next_correction }
    }

    /// The first answer in a small ring makes more questions needless.
    pub fn want(&mut self, key: u128, lane: u8, ring: &KnownRing) {
        let most = if ring.is_empty() { 1 } else { LOCATES_MAX };
        if self.wanted.len() < most && !self.wanted.contains(&(key, lane)) {
            self.wanted.push((key, lane));
        }
    }

    pub fn take_answer(&mut self, now: Time, news: News) {
        self.unanswered = 0;
        match news {
            News::None => return,
            News::Correction if now < self.next_correction => return,
            News::Correction => self.next_correction = now + LOCATE_PAUSE_MAX,
            News::Discovery => {}
        }
        self.wanted.clear();
        self.hurry();
    }

    /// Whatever kept the last questions from an answer has gone.
    pub fn hurry(&mut self) {
        self.rounds = ROUNDS;
    }

    /// When those who still want something should say so again.
    #[inline]
    pub fn due(&self) -> Time {
        if self.is_awaited || !self.wanted.is_empty() { self.rounds.due() } else { Time::NEVER }
    }

    /// Sends the questions that are due. Only a client that `is_direct` can ask other nodes, and
    /// one that `stays` never changes its home for a better one.
    #[inline]
    pub fn ask(
        &mut self,
        now: Time,
        (ring, homes, packer): (&KnownRing, &mut Homes, &mut Packer),
        (is_direct, stays): (bool, bool),
    ) {
        if self.wanted.is_empty() {
            self.is_awaited &= now < self.rounds.due();
            return;
        } else if now - self.rounds.due() > PROBE_PAUSE_MAX && self.rounds.tries() > 0 {
            (self.rounds, self.unanswered) = (ROUNDS, 0);
        }
        if !self.rounds.poll(now) {
            return;
        }
        self.is_awaited = true;
        let round = self.rounds.tries();
        if self.unanswered >= 2 {
            homes.doubt();
        } else if round.is_multiple_of(ROUNDS_A_HOME) && !stays {
            homes.look_elsewhere();
        }
        self.unanswered += 1;
        let other = ring.any_owner(round as usize).filter(|_| is_direct && round > 1);
        for (key, lane) in self.wanted.drain(..) {
            let other = other.map(|owner| Gate {
                address: owner.address,
                shard: Endpoint { session: owner.session, shard: 0 },
                is_data_port: true,
            });
            for gate in homes.gate(lane).filter(|_| homes.is_open()).into_iter().chain(other) {
                packer.push(gate, |out| frame::put(out, kind::LOCATE, 0, &[&key.to_le_bytes()]));
            }
        }
    }
}
