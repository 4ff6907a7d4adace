//! R1 and the first half of R4: heartbeats, probes, relays, and the verdict that a node is gone.

use std::time::Duration;

use super::{
    Body, Hears, Message, Monitor, Path, Refusal, Ring, Side,
    leaves::{Leaf, within},
};
use crate::{
    Member, Peer, Time,
    limits::ring::{
        ATTEMPTS_MIN, HEARTBEAT, HEARTBEAT_OVERDUE, LEAF_LIST_INTERVAL, LEAVES_MAX, MONITOR_TTL,
        PROBE_INTERVAL, RELAY_AFTER, RESEND,
    },
};

impl Ring {
    /// Takes in what any message says of its sender. Returns whether it is the newest from a leaf.
    pub(super) fn hear(&mut self, now: Time, message: &Message) -> bool {
        let Some(sender) = message.sender() else { return false };
        let session = sender.peer.session;
        if self.intent.is_some() {
            if self.departed.get(now, &sender.peer).is_some_and(|gone| message.seq <= gone.seq) {
                return false;
            }
            if message.hears != Hears::Nothing {
                // Silence from everyone was this node's own trouble, and counts against nobody.
                if self.is_isolated(now) {
                    self.restart_attempts();
                }
                self.last_granted = now;
            }
            if self.leaves.get(session).is_none() {
                self.meet(now, sender.clone());
            }
        }
        let adjacent = self.leaves.is_adjacent(session);
        // One exchange serves both ends, so the higher session probes only if the lower fails to.
        let period = match adjacent {
            true => HEARTBEAT,
            false if self.me.session < session => PROBE_INTERVAL,
            false => PROBE_INTERVAL + HEARTBEAT,
        };
        let Some(leaf) = self.leaves.get_mut(session).filter(|leaf| leaf.peer() == sender.peer)
        else {
            return false;
        };
        leaf.heard = Some(now);
        if message.path == Path::Direct {
            leaf.heard_directly = Some(now);
        }
        if message.hears != Hears::Nothing {
            leaf.granted = now;
            leaf.attempts = 0;
            if leaf.asked.take().is_some() {
                leaf.due = now + period;
            }
        }
        // Only a probe of this node's own shows whether its relay still works, or is still needed.
        if matches!(message.body, Body::Probe)
            && !adjacent
            && leaf.asked.is_none()
            && leaf.via.is_none()
        {
            leaf.due = now + period;
        }
        let link_is_whole = message.hears == Hears::Direct && leaf.hears(now) == Hears::Direct;
        let is_newest = message.seq > leaf.seq;
        if is_newest {
            leaf.seq = message.seq;
            (leaf.has_quorum, leaf.is_able) = (message.has_quorum, message.is_able);
            self.leaves.set_range(session, sender.range);
        }
        match message.path {
            _ if link_is_whole => self.leaves.set_via(session, None),
            Path::Through(relay) => self.leaves.set_via(session, Some(relay)),
            _ => {}
        }
        is_newest
    }

    /// A member outside the leaf set has spoken for itself.
    fn meet(&mut self, now: Time, member: Member) {
        self.departed.forget(&member.peer);
        if self.leaves.wants(&member.peer) {
            // Asking at once tells it of this node, which may have been known to it only as dead.
            self.insert_leaf(Leaf::new(now, member, now + RESEND));
        } else {
            self.add_spare(now, member.peer, None);
        }
    }

    /// Adds the members of a view or a replacement table that the leaf set lacks.
    pub(super) fn insert_hearsay(&mut self, now: Time, members: &[Member], informant: Peer) {
        for member in members.iter().take(LEAVES_MAX) {
            if self.departed.get(now, &member.peer).is_some()
                || member.peer.session == self.me.session
            {
                continue;
            }
            if self.leaves.wants(&member.peer) && member.peer.address != self.me.address {
                self.insert_leaf(Leaf::new(now, member.clone(), now + RESEND));
            } else {
                self.add_spare(now, member.peer, Some(informant));
            }
        }
    }

    pub(super) fn insert_leaf(&mut self, leaf: Leaf) {
        let (now, peer) = (leaf.granted, leaf.peer());
        self.forget_spare(&peer);
        self.departed.forget(&peer);
        self.lost.retain(|lost| lost.address != peer.address);
        self.hold_balance_after_join(now, peer.id);
        if let Some(displaced) = self.leaves.insert(leaf) {
            self.add_spare(now, displaced, None);
        }
    }

    /// Whether no member has answered lately, so that the node's verdicts are worth little.
    pub fn is_isolated(&self, now: Time) -> bool {
        // Outside the ring there are no heartbeats to miss.
        self.intent.is_some() && now - self.last_granted >= RELAY_AFTER
    }

    pub(super) fn restart_attempts(&mut self) {
        self.leaves.all_mut().iter_mut().for_each(|leaf| leaf.attempts = 0);
    }

    fn ask_all_leaves(&mut self, now: Time) {
        self.leaves.all_mut().iter_mut().for_each(|leaf| leaf.ask(now));
    }

    fn monitor_for(&mut self, now: Time, peer: Peer) -> Monitor {
        let (stamps, digest) = (self.stamps_for(peer.session), self.leaves.digest());
        let mut monitor = Monitor { stamps, digest, seen: 0, leaves: None };
        if let Some(leaf) = self.leaves.get_mut(peer.session) {
            monitor.seen = leaf.their_digest;
            if leaf.confirmed_digest != digest || now - leaf.listed >= LEAF_LIST_INTERVAL {
                leaf.listed = now;
                monitor.leaves = Some(self.leaves.peers());
            }
        }
        monitor
    }

    /// Handles `Establish` and `EstablishGrant` alike; only the first is ever answered.
    pub(super) fn handle_monitor(
        &mut self,
        now: Time,
        message: &Message,
        monitor: &Monitor,
        is_newest: bool,
    ) {
        let sender = message.from;
        if let Some(leaf) = self.leaves.get_mut(sender.session).filter(|_| is_newest) {
            leaf.confirmed_digest = monitor.seen;
            if monitor.leaves.is_some() {
                leaf.their_digest = monitor.digest;
            }
        }
        for &peer in monitor.leaves.iter().flatten().take(LEAVES_MAX) {
            self.overhear(now, peer, Some(sender));
        }
        let paired = self.is_paired(sender.session, monitor.stamps);
        if is_newest {
            self.agree(now, message, monitor.stamps);
        }
        match message.body {
            Body::Establish { .. } if !paired => self.refuse(now, message, Refusal::NotAdjacent),
            Body::Establish { ask: true, .. } => {
                let monitor = self.monitor_for(now, sender);
                self.answer(now, message, Body::EstablishGrant(monitor));
            }
            _ => {}
        }
    }

    /// Up to two leaves that may reach `target`, preferring those that have just been heard.
    fn relays_for(&mut self, now: Time, target: Peer) -> Vec<Peer> {
        let heard_within = |span: Duration| -> Vec<Peer> {
            let others = self.leaves.all().iter().filter(|leaf| leaf.peer() != target);
            others.filter(|leaf| within(now, leaf.heard_directly, span)).map(Leaf::peer).collect()
        };
        let mut relays = heard_within(MONITOR_TTL);
        if relays.is_empty() {
            relays = heard_within(2 * PROBE_INTERVAL);
        }
        self.rng.shuffle(&mut relays);
        relays.truncate(2);
        relays
    }

    /// Sends the heartbeats and probes that are due, and drops the leaves that stayed silent.
    pub(super) fn monitor_leaves(&mut self, now: Time) {
        let mut index = 0;
        while index < self.leaves.all().len() {
            let adjacent = index == 0 || index + 1 == self.leaves.all().len();
            let leaf = &mut self.leaves.all_mut()[index];
            index += 1;
            if (adjacent && now - leaf.granted >= HEARTBEAT_OVERDUE)
                || (!adjacent && now >= leaf.due)
            {
                leaf.ask(now);
            }
            if now < leaf.due {
                continue;
            }
            let peer = leaf.peer();
            let Some(asked) = leaf.asked else {
                leaf.due = now + HEARTBEAT;
                let monitor = self.monitor_for(now, peer);
                self.send(now, peer, Body::Establish { monitor, ask: false });
                continue;
            };
            let (silent_since, patience, resend) = if adjacent {
                (leaf.granted, MONITOR_TTL, RESEND)
            } else {
                (asked, PROBE_INTERVAL, 2 * RESEND)
            };
            let silence = now - silent_since;
            if silence >= patience && leaf.attempts >= ATTEMPTS_MIN {
                self.declare_crashed(now, peer);
                index = 0;
                continue;
            }
            // News may cause requests in quick succession, which show no more than one does.
            leaf.attempts =
                (leaf.attempts + 1).min(((now - asked).as_nanos() / RESEND.as_nanos()) as u32 + 1);
            leaf.due = now + resend;
            let mut relays = Vec::from_iter(leaf.via);
            if silence >= RELAY_AFTER && leaf.attempts > 2 {
                // Crashes come in groups, so the clock starts for the others too. Their answers
                // show who can relay, and that the fault is not this node's own.
                if adjacent && leaf.attempts.is_multiple_of(ATTEMPTS_MIN / 2) {
                    self.ask_all_leaves(now);
                }
                relays = self.relays_for(now, peer);
            }
            let body = if adjacent {
                Body::Establish { monitor: self.monitor_for(now, peer), ask: true }
            } else {
                Body::Probe
            };
            self.send_through(now, peer, relays, body);
        }
    }

    /// When [`Ring::monitor_leaves`] next has work.
    pub(super) fn monitoring_due(&self) -> Time {
        let adjacent = Side::BOTH.into_iter().filter_map(|side| self.leaves.adjacent(side));
        let overdue = adjacent
            .filter(|leaf| leaf.asked.is_none())
            .map(|leaf| leaf.granted + HEARTBEAT_OVERDUE);
        self.leaves.all().iter().map(|leaf| leaf.due).chain(overdue).min().unwrap_or(Time::NEVER)
    }
}
