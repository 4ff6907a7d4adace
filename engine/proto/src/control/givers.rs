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

/// Each key is in one at most. With each is when its holder was last heard.
type Holders = Vec<(Keys, Holder, Time)>;

fn put(holders: &mut Holders, (mut keys, holder, heard): (Keys, Holder, Time)) {
    let taken = keys.clone();
    holders.retain_mut(|(held, other, _)| {
        *held = held.without(&taken);
        if *other == holder {
            keys = keys.union(&std::mem::take(held));
        }
        !held.is_empty()
    });
    holders.extend((!keys.is_empty()).then_some((keys, holder, heard)));
    holders.drain(..holders.len().saturating_sub(GAINS_MAX));
}

/// The parts of `keys` that others than `holder` have.
fn others(holders: &Holders, keys: &Keys, holder: Holder) -> Holders {
    let parts = holders.iter().map(|(held, other, at)| (held.intersection(keys), *other, *at));
    parts.filter(|(part, other, _)| *other != holder && !part.is_empty()).collect()
}

#[derive(Default)]
pub struct Givers {
    holders: Holders,
    /// Who had each key before.
    formers: Holders,
    admitted: Keys,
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
            RingBody::Leave(leave) if leave.who == message.from => {
                self.confine(leave.who, leave.range);
                Some(leave.range)
            }
            _ => None,
        };
        let claimed = Keys::from_iter(message.range.into_iter().chain(given));
        self.assign(now, &claimed.without(&self.admitted), Holder::Other(message.from));
    }

    fn assign(&mut self, now: Time, keys: &Keys, holder: Holder) {
        others(&self.holders, keys, holder).into_iter().for_each(|it| put(&mut self.formers, it));
        put(&mut self.holders, (keys.clone(), holder, now));
    }

    /// Keys that came to a leaver on its way out lie outside its `last` range. It never served them.
    fn confine(&mut self, leaver: Peer, last: Range) {
        let leaver = Holder::Other(leaver);
        let Some((held, ..)) = self.holders.iter().find(|it| it.1 == leaver) else { return };
        let unserved = others(&self.formers, &held.without(&last.into()), leaver);
        unserved.into_iter().for_each(|former| put(&mut self.holders, former));
    }

    /// The node serves `admitted` from now on.
    pub fn admit(&mut self, now: Time, admitted: Option<Range>) {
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

#[test]
fn keys_that_only_passed_through_a_leaver_come_from_the_node_before_it() {
    let range = |start, end| Range::new(crate::Id::from_prefix(start), crate::Id::from_prefix(end));
    let (address, shards) = (([127, 0, 0, 1], 1).into(), 1);
    let peer = |it| Peer { id: crate::Id::ZERO, session: crate::Session(it), address, shards };
    let mut givers = Givers::default();
    givers.assign(Time::ZERO, &range(20, 30).into(), Holder::Other(peer(1)));
    givers.assign(Time::ZERO, &range(10, 30).into(), Holder::Other(peer(2)));
    givers.confine(peer(2), range(10, 20));
    givers.admit(Time::ZERO, Some(range(20, 30)));
    let giver = Giver { session: peer(1).session, address, shards };
    assert_eq!(givers.gains()[0].from, Predecessor::Other(giver, Epoch(0)));
}
