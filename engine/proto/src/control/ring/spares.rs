//! R5: nodes overheard but not in the leaf set.

use super::{Desk, RingBody};
use crate::{
    Peer, Time,
    limits::ring::*,
    support::{Backoff, Retry},
};

const PROBES: Backoff = Backoff { first: RESEND.saturating_mul(2), most: MONITOR_TTL };

/// A node that enters the leaf set once it is wanted there and has answered a probe.
#[derive(Debug)]
struct Spare {
    peer: Peer,
    /// Who named it, and so can relay to it.
    informant: Option<Peer>,
    /// While it is wanted.
    probes: Option<Retry>,
}

/// The spares, nearest first.
#[derive(Debug, Default)]
pub struct Spares(Vec<Spare>);

/// R8: a node under this node's own ID is probed too, so that twins meet.
fn is_wanted(desk: &Desk, peer: &Peer) -> bool {
    desk.leaves.wants(peer) || peer.id == desk.id()
}

impl Spares {
    pub fn peers(&self) -> impl DoubleEndedIterator<Item = Peer> {
        self.0.iter().map(|spare| spare.peer)
    }

    pub fn add(&mut self, desk: &Desk, peer: Peer, informant: Option<Peer>) {
        let me = desk.me.peer;
        let is_me = peer.session == me.session || peer.address == me.address;
        if is_me || desk.intent.is_none() || desk.leaves.get(peer.session).is_some() {
            return;
        }
        let nearness = |peer: &Peer| (me.id.distance(peer.id), peer.session);
        match self.0.binary_search_by_key(&nearness(&peer), |spare| nearness(&spare.peer)) {
            Ok(known) => self.0[known].informant = informant.or(self.0[known].informant),
            Err(slot) => {
                let probes = is_wanted(desk, &peer).then_some(Retry::new(desk.now, PROBES));
                self.0.insert(slot, Spare { peer, informant, probes });
                self.0.truncate(SPARES_MAX);
            }
        }
    }

    /// After the leaf set has lost a member, probes the spares that could replace it.
    pub fn call_up(&mut self, desk: &Desk) {
        for spare in self.0.iter_mut().filter(|spare| desk.leaves.wants(&spare.peer)) {
            spare.probes.get_or_insert(Retry::new(desk.now, PROBES));
        }
    }

    pub fn forget(&mut self, peer: Peer) {
        self.0.retain(|spare| spare.peer.session != peer.session);
    }

    /// Sends the probes that are due.
    pub fn probe(&mut self, desk: &mut Desk) {
        self.0.retain_mut(|Spare { peer, informant, probes }| {
            match probes.as_mut().and_then(|retry| retry.poll(desk.now).then(|| retry.tries())) {
                None => {}
                Some(_) if !is_wanted(desk, peer) => *probes = None,
                Some(tries) if tries > SPARE_PROBES_MAX => return false,
                Some(tries) => {
                    desk.send(*peer, RingBody::Probe);
                    if informant.is_some() && tries > 2 {
                        desk.send_once(*peer, *informant, RingBody::Probe);
                    }
                }
            }
            true
        });
    }

    pub fn due(&self) -> Time {
        self.0.iter().filter_map(|spare| Some(spare.probes?.due())).fold(Time::NEVER, Time::min)
    }
}
