//! Rations what strangers can make a node say, on the wire and in its log.

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use crate::{
    Time,
    limits::seal::{REFUSAL_QUIET, REFUSALS_REPORTED_MAX, REFUSALS_SENT_A_SECOND_MAX},
    seal::Refusal,
};

#[derive(Default)]
pub(super) struct Refusals {
    /// Addresses reported lately, each with the end of its quiet time.
    quiet: VecDeque<(SocketAddr, Time)>,
    unread: VecDeque<(SocketAddr, Refusal)>,
    second_ends: Time,
    sent_this_second: u32,
}

impl Refusals {
    pub fn len(&self) -> usize {
        self.quiet.len()
    }

    pub fn report(&mut self, now: Time, address: SocketAddr, refusal: Refusal) {
        self.quiet.retain(|&(_, until)| until > now);
        if self.quiet.len().max(self.unread.len()) < REFUSALS_REPORTED_MAX
            && self.quiet.iter().all(|&(known, _)| known != address)
        {
            self.quiet.push_back((address, now + REFUSAL_QUIET));
            self.unread.push_back((address, refusal));
        }
    }

    pub fn poll(&mut self) -> Option<(SocketAddr, Refusal)> {
        self.unread.pop_front()
    }

    /// Takes one answer from this second's ration, if any is left.
    pub fn may_answer(&mut self, now: Time) -> bool {
        if now >= self.second_ends {
            self.second_ends = now + Duration::from_secs(1);
            self.sent_this_second = 0;
        }
        self.sent_this_second = self.sent_this_second.saturating_add(1);
        self.sent_this_second <= REFUSALS_SENT_A_SECOND_MAX
    }
}
