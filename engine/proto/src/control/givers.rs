//! Whose state gained keys take in a cluster without leases: that of whoever last said that it had
//! them. This proves nothing, as such a cluster may have two owners for a key anyway.

use super::ring::{RingBody, RingMessage};
use crate::{
    Epoch, Gain, Giver, Keys, Peer, Predecessor, Range, Time,
    limits::{lease::GAINS_MAX, ring::MONITOR_TTL},
};

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// This node, since the gain with this number.
    Me(u64),
    Other(Peer),
}

/// Whether another node holds the keys right beside some of `keys`.
fn adjoins((held, holder, _): &(Keys, Holder, Time), keys: &Keys) -> bool {
    let meets = |a: Range, b: Range| a.end == b.start || b.end == a.start;
    matches!(holder, Holder::Other(_)) && held.ranges().any(|a| keys.ranges().any(|b| meets(a, b)))
}

#[derive(Default)]
pub struct Givers {
    /// Each key is in one at most. With each is when its holder was last heard.
    holders: Vec<(Keys, Holder, Time)>,
    admitted: Keys,
    intent: Keys,
    /// Keys that have come while the node was giving others up, and that it does not serve.
    passing: Keys,
    gains: Vec<Gain>,
    is_founder: bool,
}

impl Givers {
    pub fn note_founding(&mut self) {
        self.is_founder = true;
    }

    pub fn hear(&mut self, now: Time, message: &RingMessage) {
        let given = match &message.body {
            RingBody::TokenTransfer(transfer) => Some(transfer.range),
            RingBody::Leave(leave) if leave.who == message.from => Some(leave.range),
            _ => None,
        };
        let claimed = Keys::from_iter(message.range.into_iter().chain(given));
        self.assign(now, &claimed.without(&self.admitted), Holder::Other(message.from));
    }

    fn assign(&mut self, now: Time, keys: &Keys, holder: Holder) {
        let mut all = keys.clone();
        self.holders.retain_mut(|(held, other, _)| {
            *held = held.without(keys);
            if *other == holder {
                all = all.union(&std::mem::take(held));
            }
            !held.is_empty()
        });
        self.holders.extend((!all.is_empty()).then_some((all, holder, now)));
        self.holders.drain(..self.holders.len().saturating_sub(GAINS_MAX));
    }

    /// Others take this node for the holder of its whole `intent`. So it also takes the state of
    /// keys that come while it `is_draining`, which it may pass on without having served them.
    pub fn follow(&mut self, now: Time, [admitted, intent]: [Option<Range>; 2], is_draining: bool) {
        let before = std::mem::replace(&mut self.intent, intent.into());
        self.passing = match is_draining {
            true => self.passing.union(&self.intent.without(&before)).intersection(&self.intent),
            false => Keys::default(),
        };
        self.admit(now, self.passing.union(&admitted.into()));
    }

    fn admit(&mut self, now: Time, admitted: impl Into<Keys>) {
        let before = std::mem::replace(&mut self.admitted, admitted.into());
        let mut new = self.admitted.without(&before);
        while !new.is_empty() {
            let known = self.holders.iter().find(|it| !it.0.intersection(&new).is_empty());
            let keys = known.map_or(new.clone(), |it| it.0.intersection(&new));
            // A neighbour's word that it has given keys up may overtake its word that it had them.
            let from = match known.or_else(|| self.holders.iter().find(|it| adjoins(it, &keys))) {
                Some(&(_, Holder::Me(number), _)) => Predecessor::Itself(Epoch(number)),
                // One that has been silent for long enough to count as dead is not waited for.
                Some(&(_, Holder::Other(Peer { session, address, shards, .. }), heard))
                    if now < heard + MONITOR_TTL * 3 / 4 =>
                {
                    Predecessor::Other(Giver { session, address, shards }, Epoch(0))
                }
                None if self.is_founder && self.gains.is_empty() => Predecessor::Nobody,
                _ => Predecessor::Unknown,
            };
            for range in keys.ranges() {
                let number = self.gains.last().map_or(1, |last| last.number + 1);
                self.gains.push(Gain { number, range, epoch: Epoch(number), from });
                self.assign(now, &range.into(), Holder::Me(number));
            }
            new = new.without(&keys);
        }
        self.gains.drain(..self.gains.len().saturating_sub(GAINS_MAX));
    }

    /// Their epochs are this node's own count, which puts them in order.
    pub fn gains(&self) -> &[Gain] {
        &self.gains
    }
}

#[test]
fn keys_whose_holder_was_never_heard_come_from_the_neighbour_beside_them() {
    let range = |start, end| Range::new(crate::Id::from_prefix(start), crate::Id::from_prefix(end));
    let (session, address) = (crate::Session(1), ([127, 0, 0, 1], 1).into());
    let neighbour = Peer { id: crate::Id::ZERO, session, address, shards: 1 };
    let mut givers = Givers::default();
    givers.admit(Time::ZERO, Some(range(30, 40)));
    givers.assign(Time::ZERO, &range(10, 20).into(), Holder::Other(neighbour));
    givers.admit(Time::ZERO, Some(range(20, 40)));
    let giver = Giver { session, address, shards: 1 };
    assert_eq!(givers.gains()[1].from, Predecessor::Other(giver, Epoch(0)));
}
