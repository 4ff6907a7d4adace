//! Counts the lines and datagrams that are lost between nodes.
//!
//! The kernel counts one drop for a read, which may hold thousands of lines, and the network counts
//! nothing. So a shard tells each receiver now and then how many it has sent there in all.

use std::net::SocketAddr;

use crate::{
    DropReason, Endpoint, Time,
    limits::shard::{TALLIES_MAX, TALLY_INTERVAL},
    support::Table,
    wire::frame::Fields,
};

/// A tally leaves so many intervals after the last message. What lost that may lose a tally too.
const ROUNDS: [u8; 3] = [1, 3, 8];

/// A frame's body: the series, and the messages sent in it.
pub(crate) type TallyBody = [u8; 16];

struct Sent {
    to: (Endpoint, SocketAddr),
    /// Rises when the sender has forgotten the receiver, and counts from zero again.
    series: u64,
    total: u64,
    quiet_rounds: u8,
}

struct Arrivals {
    /// Unknown if the receiver may have forgotten some arrivals.
    series: Option<u64>,
    /// The last total that the sender told.
    told: u64,
    /// Arrivals that no tally has covered yet.
    arrived: u64,
}

pub(crate) struct SentTallies {
    sent: Table<Sent>,
    series: u64,
    due: Time,
}

impl SentTallies {
    pub fn new() -> SentTallies {
        SentTallies { sent: Table::new(TALLIES_MAX), series: 0, due: Time::NEVER }
    }

    pub fn note_sent(&mut self, now: Time, to: (Endpoint, SocketAddr), count: usize) {
        let sent = self.sent.get_or(to.0, || {
            self.series += 1;
            Sent { to, series: self.series, total: 0, quiet_rounds: 0 }
        });
        *sent = Sent { to, series: sent.series, total: sent.total + count as u64, quiet_rounds: 0 };
        self.due = self.due.min(now + TALLY_INTERVAL);
    }

    /// Passes each tally that is due to `send`.
    pub fn send_due(&mut self, now: Time, mut send: impl FnMut(Endpoint, SocketAddr, TallyBody)) {
        let [.., last_round] = ROUNDS;
        self.due = Time::NEVER;
        for sent in self.sent.values_mut().filter(|sent| sent.quiet_rounds < last_round) {
            sent.quiet_rounds += 1;
            if ROUNDS.contains(&sent.quiet_rounds) {
                let body = u128::from(sent.series) | u128::from(sent.total) << 64;
                send(sent.to.0, sent.to.1, body.to_le_bytes());
            }
            if sent.quiet_rounds < last_round {
                self.due = now + TALLY_INTERVAL;
            }
        }
    }

    #[inline]
    pub fn due(&self) -> Time {
        self.due
    }
}

pub(crate) struct ReceivedTallies {
    received: Table<Arrivals>,
    has_forgotten: bool,
}

impl ReceivedTallies {
    pub fn new() -> ReceivedTallies {
        ReceivedTallies { received: Table::new(TALLIES_MAX), has_forgotten: false }
    }

    #[inline]
    pub fn note_arrivals(&mut self, from: Endpoint, count: u64) {
        if count > 0 {
            self.received(from).arrived += count;
        }
    }

    /// Takes a tally, and returns how many more messages it shows to be lost.
    pub fn take(&mut self, from: Endpoint, body: &[u8]) -> Result<u64, DropReason> {
        let mut fields = Fields(body);
        let (series, total) = (fields.u64()?, fields.u64()?);
        let received = self.received(from);
        let told = match received.series {
            None => {
                *received = Arrivals { series: Some(series), told: total, arrived: 0 };
                return Ok(0);
            }
            Some(known) if (series, total) < (known, received.told) => return Ok(0),
            Some(known) if series == known => received.told,
            Some(_) => 0,
        };
        let (sent, arrived) = (total - told, received.arrived);
        *received =
            Arrivals { series: Some(series), told: total, arrived: arrived.saturating_sub(sent) };
        // A wild total must not overflow the counter.
        Ok(sent.saturating_sub(arrived).min(u32::MAX.into()))
    }

    fn received(&mut self, from: Endpoint) -> &mut Arrivals {
        let (series, is_full) = ((!self.has_forgotten).then_some(0), self.received.is_full());
        self.received.get_or(from, || {
            self.has_forgotten |= is_full;
            Arrivals { series, told: 0, arrived: 0 }
        })
    }
}
