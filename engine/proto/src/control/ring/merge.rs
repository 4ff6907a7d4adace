//! R7 and R8: probing lost nodes and seeds, so that rings that were cut apart zip together again.

use std::net::SocketAddr;

use super::{Desk, RingEvent, Topic, message::*, within};
use crate::{DropReason, Id, Member, Peer, Time, limits::ring::*};

/// An address behind which another ring of this cluster may run.
#[derive(Clone, Copy, Debug)]
struct Lead {
    address: SocketAddr,
    since: Time,
    /// It has answered, so it is probed only rarely, in case the ring splits unnoticed.
    answered: bool,
    due: Time,
    /// When the probe that is still unanswered left.
    probed: Option<Time>,
}

impl Lead {
    fn new(now: Time, address: SocketAddr) -> Lead {
        Lead { address, since: now, answered: false, due: now + MERGE_PROBE_MIN, probed: None }
    }
}

/// The addresses that a member probes in search of other rings.
#[derive(Debug, Default)]
pub struct Leads {
    lost: Vec<Lead>,
    seeds: Vec<Lead>,
}

impl Leads {
    pub fn lost(&self) -> impl Iterator<Item = SocketAddr> {
        self.lost.iter().map(|lost| lost.address)
    }

    pub fn seeds(&self) -> impl Iterator<Item = SocketAddr> {
        self.seeds.iter().map(|seed| seed.address)
    }

    pub fn set_seeds(&mut self, desk: &Desk, addresses: &[SocketAddr]) {
        let known = |address| self.seeds.iter().find(|seed| seed.address == address).copied();
        let others = addresses.iter().filter(|&&address| address != desk.me.peer.address);
        let seeds = others.map(|&address| known(address).unwrap_or(Lead::new(desk.now, address)));
        self.seeds = seeds.take(SEEDS_MAX).collect();
    }

    pub fn restart_seeds(&mut self, now: Time) {
        self.seeds.iter_mut().for_each(|seed| *seed = Lead::new(now, seed.address));
    }

    /// A member at `address` is out of reach.
    pub fn lose(&mut self, now: Time, address: SocketAddr) {
        self.find(address);
        if self.lost.len() == LOST_MAX {
            self.lost.remove(0);
        }
        self.lost.push(Lead::new(now, address));
    }

    /// A member at `address` is within reach. Returns whether it was lost.
    pub fn find(&mut self, address: SocketAddr) -> bool {
        self.lost.extract_if(.., |lost| lost.address == address).count() > 0
    }

    /// A member of another ring runs at `address`, and is to be probed soon.
    pub fn suspect(&mut self, now: Time, address: SocketAddr) {
        if !self.lost().any(|lost| lost == address) {
            self.lose(now, address);
        }
        for lost in self.lost.iter_mut().filter(|lost| lost.address == address) {
            lost.due = lost.due.min(lost.probed.map_or(now, |probed| probed + MERGE_PROBE_MIN));
        }
    }

    /// Turns away what is not of this node's cluster.
    pub fn check_cluster(
        &mut self,
        desk: &mut Desk,
        message: &RingMessage,
    ) -> Result<(), DropReason> {
        let (from, body) = (message.from, &message.body);
        // A node without a cluster can only be looking for one.
        let is_looking =
            matches!(body, RingBody::Probe | RingBody::Locate(_) | RingBody::Nak { .. });
        match (&desk.me.charter, message.cluster) {
            (Some(charter), Some(theirs)) if charter.id != theirs => {
                desk.post.emit(RingEvent::Stranger(from.address, theirs));
                // A lost node that answers so is not given up, so that the clash stays in view.
                for lost in self.lost.iter_mut().filter(|lost| lost.address == from.address) {
                    (lost.since, lost.answered) = (desk.now, true);
                }
                if !matches!(body, RingBody::WrongCluster) {
                    desk.send(from, RingBody::WrongCluster);
                }
                Err(DropReason::WrongCluster)
            }
            (_, None) if message.range.is_some() || !is_looking => Err(DropReason::WrongCluster),
            _ => Ok(()),
        }
    }

    /// Sends the probes that are due, and returns when the next one is.
    pub fn probe(&mut self, desk: &mut Desk) -> Time {
        let now = desk.now;
        if self.lost.iter().chain(&self.seeds).any(|lead| lead.due <= now) {
            let ttl = if desk.me.is_leased() { LOST_TTL_LEASED } else { LOST_TTL };
            self.lost.retain(|lost| within(now, lost.since, ttl));
            let (spread, mut due) = (desk.jitter(MERGE_PROBE_MIN), Vec::new());
            for lead in self.lost.iter_mut().chain(&mut self.seeds).filter(|lead| lead.due <= now) {
                let least = if lead.answered { MERGE_PROBE_MAX } else { MERGE_PROBE_MIN };
                let wait = ((now - lead.since) / MERGE_PROBE_DIVISOR).clamp(least, MERGE_PROBE_MAX);
                lead.due = now + (wait - MERGE_PROBE_MIN + spread);
                if !desk.leaves.has_address(lead.address) {
                    lead.probed = Some(now);
                    due.push(lead.address);
                }
            }
            desk.probe_addresses(due);
        }
        self.lost.iter().chain(&self.seeds).map(|lead| lead.due).fold(Time::NEVER, Time::min)
    }

    /// A member has spoken. If it was lost, or is a seed that was just probed, this node looks
    /// for its own ID in that member's ring. In one and the same ring, the search ends here.
    pub fn follow(&mut self, desk: &mut Desk, message: &RingMessage) {
        let (address, mut answered) = (message.from.address, false);
        if matches!(message.body, RingBody::ProbeAck { .. }) {
            // A seed's name may resolve to another of its host's addresses than it advertises.
            let leads = self.seeds.iter_mut().chain(&mut self.lost);
            for lead in leads.filter(|lead| lead.address.port() == address.port()) {
                if lead.probed.take_if(|probed| within(desk.now, *probed, MONITOR_TTL)).is_some() {
                    answered = true;
                    lead.answered |= lead.address == address;
                }
            }
        }
        if self.find(address) || answered {
            let (key, origin) = (desk.id(), desk.me.peer);
            let locate = Locate { key, origin, choose: false, by_leaves: false, hops: 0 };
            desk.send(message.from, RingBody::Locate(locate));
        }
    }
}

/// `owner` has `key`. If that is this node's ID, it is in another ring.
pub fn meet_ring(desk: &mut Desk, owner: Peer, key: Id, leaves: &[Member]) {
    let Some(expects) = desk.intent.filter(|_| key == desk.id()) else { return };
    for peer in leaves.iter().take(LEAVES_MAX).map(|member| member.peer).chain([owner]) {
        if desk.leaves.wants(&peer) || peer == owner {
            desk.request(peer, Topic::Introduce, RingBody::Introduce { expects });
        }
    }
    desk.post.emit(RingEvent::Merged { via: owner });
}

/// Two members run under one ID, and the higher session goes.
pub fn meet_twin(desk: &mut Desk, message: &RingMessage) {
    let must_go = message.from.session < desk.me.peer.session;
    if must_go || !matches!(message.body, RingBody::Nak { reason: RingRefusal::DuplicateId, .. }) {
        desk.refuse(message, RingRefusal::DuplicateId);
    }
    if must_go {
        desk.post.emit(RingEvent::Twin(message.from.address));
    }
}
