//! When a node renews, and through which seat. Nodes that keep in step share their batches.

use std::time::Duration;

use super::Tempo;
use crate::{
    Session, Time, Timing,
    limits::lease::{CLAIMS_A_SECOND_MAX, GROUP_NODES, HOLDERS_MAX, ROTATING_GROUPS_MAX},
};

#[derive(Clone, Debug, Hash)]
pub(super) struct Beat {
    /// What the seats' clock read, and when.
    reading: (Duration, Time),
    groups: u32,
    /// Picks this node's group.
    lot: u32,
}

impl Beat {
    pub fn new(now: Time, me: Session) -> Beat {
        Beat { reading: (Duration::ZERO, now), groups: 1, lot: (me.0 >> 32) as u32 }
    }

    fn clock(&self, now: Time) -> Duration {
        self.reading.0 + (now - self.reading.1)
    }

    /// What a seat with so many claimants tells them.
    pub fn tempo(&self, now: Time, claimants: usize) -> Tempo {
        let crowd = claimants.div_ceil(GROUP_NODES).next_power_of_two().ilog2() as u8;
        Tempo { clock: self.clock(now).as_millis() as u64, crowd }
    }

    /// The seats follow the one that is furthest ahead, and other nodes whichever spoke last.
    pub fn follow(&mut self, now: Time, tempo: Tempo, is_seat: bool) {
        let theirs = Duration::from_millis(tempo.clock);
        if !is_seat || theirs > self.clock(now) {
            self.reading = (theirs, now);
        }
        self.groups = 1 << u32::from(tempo.crowd).min((HOLDERS_MAX / GROUP_NODES).ilog2());
    }

    /// The number of this node's next round, and when that starts. A round that is about to start
    /// is the one that has just been made, by a clock that has since been set back.
    pub fn next(&self, now: Time, timing: Timing) -> (usize, Time) {
        let (period, margin) = (timing.renew(), timing.renew() / 8);
        let phase = period * (self.lot % self.groups) / self.groups;
        let (clock, period) = ((self.clock(now) + margin + phase).as_nanos(), period.as_nanos());
        let wait = margin + Duration::from_nanos((period - clock % period) as u64);
        ((clock / period) as usize, now + wait)
    }

    /// Whose turn it is to relay `round`. `own` has this node's places.
    pub fn turn(&self, round: usize, own: u16) -> usize {
        let group = (self.lot % self.groups) as usize;
        match self.groups < ROTATING_GROUPS_MAX {
            true => round.wrapping_add(group),
            // So each seat hears from all the others in every round.
            false if own != 0 => own.trailing_zeros() as usize,
            false => group,
        }
    }

    /// The least time between a node's claims, so that all nodes together cannot swamp a seat.
    pub fn spacing(&self) -> Duration {
        Duration::from_secs(1) * self.groups * GROUP_NODES as u32 / CLAIMS_A_SECOND_MAX
    }
}
