//! The next hops that one shard knows. It asks for the others, and never waits for an answer.

use std::net::IpAddr;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use ringway_proto::Time;

use super::packet::Mac;
use crate::limits::xdp::{HOP_LIFETIME, HOP_REFRESH, HOP_RETRY, HOPS_MAX};

/// What a route depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Way {
    pub to: IpAddr,
    /// The source, if routing must not choose it.
    pub from: Option<IpAddr>,
}

/// All that a frame needs besides its ports and payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hop {
    /// The neighbour's and the device's.
    pub macs: [Mac; 2],
    pub source: IpAddr,
    /// The largest IP packet that both the path and a chunk take.
    pub mtu: u16,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    Direct(Hop),
    /// The kernel must find or check the neighbour first, which sending through it sets off.
    NotYet,
    /// It is no plain way through the device.
    Elsewhere,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum News {
    /// What was true of a way at that time.
    Answer(Way, Answer, Time),
    /// No earlier answer holds any more.
    Changed,
}

struct Known {
    hop: Option<Hop>,
    ask_at: Time,
    expires: Time,
}

pub(super) struct Hops {
    known: HashMap<Way, Known, RandomState>,
    next_sweep: Time,
}

impl Hops {
    pub(super) fn new() -> Hops {
        // A table that is at most half full makes room in place, and so never allocates.
        let known = HashMap::with_capacity_and_hasher(2 * HOPS_MAX + 2, RandomState::default());
        Hops { known, next_sweep: Time::ZERO }
    }

    /// The hop for `way`, if a fresh one is known. Calls `ask` when it is time to look it up.
    #[inline]
    pub(super) fn find(&mut self, now: Time, way: Way, ask: impl FnOnce()) -> Option<Hop> {
        let Some(known) = self.known.get_mut(&way) else {
            self.add(now, way).then(ask);
            return None;
        };
        if now >= known.ask_at {
            known.ask_at = now + HOP_RETRY;
            ask();
        }
        known.hop.filter(|_| now < known.expires)
    }

    /// False if there is no room, which leaves that way to the kernel.
    #[cold]
    fn add(&mut self, now: Time, way: Way) -> bool {
        if self.known.len() == HOPS_MAX && now >= self.next_sweep {
            self.next_sweep = now + HOP_REFRESH;
            self.known.retain(|_, known| now < known.expires);
        }
        let asked = Known { hop: None, ask_at: now + HOP_RETRY, expires: now + HOP_LIFETIME };
        self.known.len() < HOPS_MAX && self.known.insert(way, asked).is_none()
    }

    pub(super) fn learn(&mut self, news: News) {
        let News::Answer(way, answer, at) = news else { return self.known.clear() };
        let (hop, pause) = match answer {
            Answer::Direct(hop) => (Some(hop), HOP_REFRESH),
            Answer::NotYet => (None, HOP_RETRY),
            Answer::Elsewhere => (None, HOP_REFRESH),
        };
        if let Some(known) = self.known.get_mut(&way) {
            *known = Known { hop, ask_at: at + pause, expires: at + HOP_LIFETIME };
        }
    }
}
