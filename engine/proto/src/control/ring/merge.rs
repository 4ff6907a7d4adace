//! R7: probing lost nodes and seeds, so that rings that were cut apart zip together again.

use std::net::SocketAddr;

use super::{Body, Charter, Directory, Locate, Message, Ring, RingEvent, send::Topic};
use crate::{
    Consistency, Id, Member, Time,
    limits::ring::{
        DEPARTED_TTL, LEAVES_MAX, LOST_MAX, LOST_TTL, LOST_TTL_LEASED, MERGE_PROBE_DIVISOR,
        MERGE_PROBE_MAX, MERGE_PROBE_MIN, MONITOR_TTL, RESEND, SEEDS_MAX, SEEK_INTERVAL,
    },
};

/// An address behind which another ring of this cluster may run.
#[derive(Clone, Copy, Debug)]
pub struct Lead {
    pub address: SocketAddr,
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

impl Ring {
    /// The addresses that the `--join` names resolve to now.
    pub fn set_seeds(&mut self, now: Time, addresses: &[SocketAddr]) {
        let addresses =
            addresses.iter().filter(|&&address| address != self.me.address).take(SEEDS_MAX);
        let known = |address| self.seeds.iter().find(|seed| seed.address == address).copied();
        self.seeds =
            addresses.map(|&address| known(address).unwrap_or(Lead::new(now, address))).collect();
        self.hurry_join(now);
        self.advance(now);
    }

    pub(super) fn reset_seed_probes(&mut self, now: Time) {
        for seed in &mut self.seeds {
            *seed = Lead::new(now, seed.address);
        }
    }

    /// A member at `address` is out of reach.
    pub(super) fn lose(&mut self, now: Time, address: SocketAddr) {
        self.lost.retain(|lost| lost.address != address);
        if self.lost.len() == LOST_MAX {
            self.lost.remove(0);
        }
        self.lost.push(Lead::new(now, address));
    }

    /// A lost node that answers for another cluster is not given up, so that the clash stays in view.
    pub(super) fn keep_probing(&mut self, now: Time, address: SocketAddr) {
        for lost in self.lost.iter_mut().filter(|lost| lost.address == address) {
            (lost.since, lost.answered) = (now, true);
        }
    }

    /// An arbiter says that the node at `address` holds keys that this one wants.
    pub fn note_other_holder(&mut self, now: Time, address: SocketAddr) {
        self.other_holder_seen = Some(now);
        // A leaver's release may simply not have reached that arbiter yet.
        let has_left = self.departed.0.iter().any(|gone| {
            gone.peer.address == address && !gone.crashed && now - gone.at < DEPARTED_TTL
        });
        if self.intent.is_none()
            || has_left
            || self.leaves.has_address(address)
            || address == self.me.address
        {
            return;
        }
        if !self.lost.iter().any(|lost| lost.address == address) {
            self.lose(now, address);
        }
        for lost in self.lost.iter_mut().filter(|lost| lost.address == address) {
            lost.due = lost.due.min(lost.probed.map_or(now, |probed| probed + MERGE_PROBE_MIN));
        }
        self.advance(now);
    }

    /// Sends the probes that are due, and returns when the next one is.
    pub(super) fn probe_leads(&mut self, now: Time) -> Time {
        if self.lost.iter().chain(&self.seeds).any(|lead| lead.due <= now) {
            let is_leased = self.charter.as_ref().is_some_and(Charter::is_leased);
            let ttl = if is_leased { LOST_TTL_LEASED } else { LOST_TTL };
            self.lost.retain(|lost| now - lost.since < ttl);
            let spread = self.jitter(MERGE_PROBE_MIN);
            let mut due = Vec::new();
            for lead in self.lost.iter_mut().chain(&mut self.seeds).filter(|lead| lead.due <= now) {
                let least = if lead.answered { MERGE_PROBE_MAX } else { MERGE_PROBE_MIN };
                let wait = ((now - lead.since) / MERGE_PROBE_DIVISOR).clamp(least, MERGE_PROBE_MAX);
                lead.due = now + (wait - MERGE_PROBE_MIN + spread);
                if !self.leaves.has_address(lead.address) {
                    lead.probed = Some(now);
                    due.push(lead.address);
                }
            }
            due.sort_unstable();
            due.dedup();
            for address in due {
                self.send_to_address(now, address, Body::Probe);
            }
        }
        self.lost.iter().chain(&self.seeds).map(|lead| lead.due).min().unwrap_or(Time::NEVER)
    }

    /// A member has spoken. If it was lost, or is a seed that was just probed, this node looks
    /// for its own ID in that member's ring. In one and the same ring, the search ends here.
    pub(super) fn follow_lead(&mut self, now: Time, message: &Message) {
        let address = message.from.address;
        let was_lost = self.lost.iter().any(|lost| lost.address == address);
        let mut answered = false;
        if matches!(message.body, Body::ProbeAck) {
            // A seed's name may resolve to another of its host's addresses than it advertises.
            let leads = self.seeds.iter_mut().chain(&mut self.lost);
            for lead in leads.filter(|lead| lead.address.port() == address.port()) {
                if lead.probed.take_if(|probed| now - *probed < MONITOR_TTL).is_some() {
                    answered = true;
                    lead.answered |= lead.address == address;
                }
            }
        }
        if was_lost || answered {
            self.lost.retain(|lost| lost.address != address);
            let locate = Locate {
                key: self.me.id,
                origin: self.me,
                choose: false,
                by_leaves: false,
                hops: 0,
            };
            self.send(now, message.from, Body::Locate(locate));
        }
    }

    /// Another node owns this node's ID, so it is in another ring.
    pub(super) fn handle_foreign_view(
        &mut self,
        now: Time,
        message: &Message,
        key: Id,
        leaves: &[Member],
    ) {
        let Some(expects) = self.intent.filter(|_| key == self.me.id) else { return };
        for peer in leaves.iter().take(LEAVES_MAX).map(|member| member.peer).chain([message.from]) {
            if self.leaves.wants(&peer) || peer == message.from {
                self.request(now, peer, Topic::Introduce, Body::Introduce { expects });
            }
        }
        self.events.push_back(RingEvent::Merged { via: message.from });
    }

    /// Calls for an absent founder, lest it run `--init` on an empty disk and found a rival.
    pub fn seek_founder(&mut self, now: Time, directory: &dyn Directory) -> Time {
        let Some(charter) = &mut self.charter else { return now + SEEK_INTERVAL };
        let is_caller = match self.intent {
            Some(intent) if charter.consistency == Consistency::Available => {
                intent.contains(Id::ZERO)
            }
            Some(_) => self.standing.is_arbiter,
            None if !self.guides.is_empty() => self.standing.is_arbiter,
            None => self.has_id && !self.quitting,
        };
        // Its neighbours call as soon as it falls silent, since a verdict would come too late.
        let is_silent = self.leaves.all().iter().any(|leaf| {
            leaf.peer().address == charter.founder_address
                && leaf.asked.is_some_and(|asked| now - asked >= 2 * RESEND)
        });
        if is_silent || (is_caller && charter.founder_address != self.me.address) {
            let find = |members: &[Member]| {
                let at_address =
                    members.iter().find(|member| member.peer.address == charter.founder_address);
                at_address
                    .or(members.iter().find(|member| member.name == charter.founder))
                    .map(|member| member.peer.address)
            };
            let has_table = self.intent.is_some() || !self.guides.is_empty();
            match (has_table && !is_silent)
                .then(|| find(&directory.members_and_routers()))
                .flatten()
            {
                Some(address) => charter.founder_address = address,
                None => {
                    let (address, founder) = (charter.founder_address, charter.founder.clone());
                    self.send_to_address(now, address, Body::Seek { founder });
                }
            }
        }
        now + SEEK_INTERVAL
    }
}
