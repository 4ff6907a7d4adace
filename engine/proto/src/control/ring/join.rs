//! R2 from the joiner's side: finding the ring, an ID and a range.

use std::net::SocketAddr;

use super::{Desk, Election, Leads, Profile, RingEvent, message::*, within};
use crate::{Id, Member, Peer, Time, limits::ring::*, support::Backoff};

const ROUNDS: Backoff = Backoff { first: RESEND.saturating_mul(2), most: JOIN_ROUND_MAX };

/// What the passing of time has brought a joiner.
pub enum JoinRound {
    Next(Time),
    /// It was told to leave, and no range is on its way.
    Quit,
    /// There is no ring, and it is to start one.
    StartRing,
}

/// What a message has brought a joiner.
pub enum JoinStep<'a> {
    /// An ID to go by, and then to [`Joiner::locate`].
    Chosen(Id),
    /// The cluster of the owner of its ID, to adopt, and then to [`Joiner::approach`].
    Found(&'a Charter),
    /// Its first range, and who gave it.
    Given(Member, &'a Transfer),
}

/// A node's search for its place. Each round starts afresh from a probe, so nothing lost or
/// refused can stall it.
#[derive(Debug, Default)]
pub struct Joiner {
    pub election: Election,
    /// Where it looks besides the seeds.
    contacts: Vec<SocketAddr>,
    /// One was learnt since the last round, and may hide a node with a better claim.
    unprobed: bool,
    /// Members that the tables name.
    guides: Vec<Peer>,
    round: u32,
    round_due: Time,
    /// Whether a member has answered in this round.
    has_entry: bool,
    /// Every third of them avoids the tables, in case those lead to a dead node.
    unanswered_locates: u64,
    /// The owner last asked for a range, and when.
    asked: Option<(Peer, Time)>,
    /// How far the chosen ID should lie from others; `None` while there is no ID to try.
    clearance: Option<Id>,
}

impl Joiner {
    /// Starts a search, keeping only the contacts and guides of the last.
    pub fn restart(&mut self, now: Time, has_id: bool) {
        let Joiner { contacts, guides, .. } = std::mem::take(self);
        let clearance = has_id.then_some(Id::ZERO);
        *self = Joiner { contacts, guides, round_due: now, clearance, ..Joiner::default() };
        self.election.listen_from(now);
    }

    /// The node looks for something else from now on.
    pub fn start_afresh(&mut self, now: Time) {
        (self.round, self.round_due, self.has_entry) = (0, now, false);
    }

    /// There are new addresses to try.
    pub fn hurry(&mut self, now: Time) {
        if !self.has_entry {
            self.round_due = now;
        }
    }

    pub fn contacts(&self) -> &[SocketAddr] {
        &self.contacts
    }

    pub fn add_contact(&mut self, me: &Profile, address: SocketAddr) {
        if address != me.peer.address && !self.contacts.contains(&address) {
            // A crowd takes turns in the last place, so to wait for each would never end.
            self.unprobed |= self.contacts.len() < CONTACTS_MAX;
            self.contacts.truncate(CONTACTS_MAX - 1);
            self.contacts.push(address);
        }
    }

    pub fn guides(&self) -> &[Peer] {
        &self.guides
    }

    pub fn set_guides(&mut self, now: Time, me: &Profile, guides: Vec<Peer>) {
        if me.inability.is_some() {
            self.election.listen_from(now);
        }
        self.guides = guides;
    }

    fn is_routing(&self, me: &Profile) -> bool {
        me.inability.is_some() && !self.guides.is_empty()
    }

    /// Starts the next round if it is due.
    pub fn advance(&mut self, desk: &mut Desk, leads: &Leads) -> JoinRound {
        debug_assert!(desk.intent.is_none() && desk.leaves.is_empty());
        let (now, me) = (desk.now, desk.me);
        if me.quitting {
            // A range may be on its way, and is better handed back than left to a timeout.
            let expected = self.asked.map_or(now, |(_, at)| at + MONITOR_TTL / 4);
            return if now < expected { JoinRound::Next(expected) } else { JoinRound::Quit };
        }
        // A router without arbiters goes on probing, since members answer with their roster.
        if self.is_routing(me) && (me.standing.has_quorum || !me.is_leased()) {
            self.election.listen_from(now);
            return JoinRound::Next(Time::NEVER);
        } else if now < self.round_due {
            return JoinRound::Next(self.round_due);
        } else if now >= self.round_due + CENSUS_ANSWER_LIFE {
            // The node was paused, and others may have started a ring meanwhile.
            self.election.listen_from(now);
        }
        let past = self.round as usize;
        (self.has_entry, self.round) = (false, self.round.wrapping_add(1));
        // Word of the lowest would-be founder spreads a step a round, and must outrun INIT_LISTEN.
        let is_electing = me.charter.is_none() && self.election.is_contested();
        self.round_due =
            now + desk.jitter(if is_electing { RESEND } else { ROUNDS.wait(self.round) });
        let seeds: Vec<_> = leads.seeds().collect();
        let knows_nobody = seeds.is_empty() && self.contacts.is_empty();
        if !std::mem::take(&mut self.unprobed) && self.election.is_won(desk, knows_nobody) {
            return JoinRound::StartRing;
        }
        let named = self.guides.iter().copied().chain(self.election.lower(now));
        let mut addresses: Vec<_> = named.map(|peer| peer.address).collect();
        for list in [&seeds, &self.contacts] {
            let turn = list.iter().cycle().skip(past * CONTACTS_PER_ROUND % list.len().max(1));
            addresses.extend(turn.take(CONTACTS_PER_ROUND.min(list.len())));
        }
        desk.probe_addresses(addresses);
        JoinRound::Next(self.round_due)
    }

    pub fn handle<'a>(
        &mut self,
        desk: &mut Desk,
        message: &'a RingMessage,
    ) -> Option<JoinStep<'a>> {
        let (now, me, id, from) = (desk.now, desk.me, desk.id(), message.from);
        let is_ours = me.charter.is_some() && message.cluster.is_some();
        let was_asked = |(owner, at): (Peer, Time)| owner == from && within(now, at, MONITOR_TTL);
        match &message.body {
            RingBody::ProbeAck { .. } if !me.quitting => {
                self.election.listen_from(now);
                self.election.set_called(true);
                if !self.is_routing(me) && !std::mem::replace(&mut self.has_entry, true) {
                    self.locate(desk, from);
                }
            }
            &RingBody::Chosen { id, clearance } if self.clearance.is_none() => {
                (self.clearance, self.unanswered_locates) = (Some(clearance), 0);
                return Some(JoinStep::Chosen(id));
            }
            RingBody::View { key, charter, .. }
                if *key == id && Some(charter.id) == message.cluster =>
            {
                // R9: a deaf node would only take keys that it cannot lease.
                let is_outcast = me.standing.is_deaf && message.has_quorum;
                let may_ask = me.inability.is_some() || (self.clearance.is_some() && !is_outcast);
                return (may_ask && !me.quitting).then_some(JoinStep::Found(charter));
            }
            RingBody::TokenTransfer(given) if is_ours && given.to == id && self.asked.is_some() => {
                let giver = message.sender().filter(|_| from.id != id && given.range.contains(id));
                return Some(JoinStep::Given(giver?, given));
            }
            // A router shows the way to the ring.
            RingBody::Nak { reason: RingRefusal::NotMember, leaves } if !leaves.is_empty() => {
                self.election.set_called(true);
                leaves.iter().take(GUIDES_MAX).for_each(|peer| self.add_contact(me, peer.address));
            }
            &RingBody::Nak { reason, .. } => self.handle_refusal(desk, from, reason, is_ours),
            RingBody::Seek { founder } if *founder == me.name => {
                self.election.set_called(true);
                self.add_contact(me, from.address);
            }
            // The owner that was asked may already take this node for a member, and rightly.
            RingBody::Establish { .. } | RingBody::Probe
                if message.range.is_some() && self.asked.is_some_and(was_asked) => {}
            RingBody::Probe if message.range.is_none() => {
                self.answer_seeker(desk, message, is_ours)
            }
            RingBody::Probe | RingBody::Establish { .. } | RingBody::Introduce { .. } => {
                if is_ours {
                    self.add_contact(me, from.address);
                }
                let leaves = self.guides.clone();
                desk.answer(message, RingBody::Nak { reason: RingRefusal::NotMember, leaves });
            }
            _ => {}
        }
        None
    }

    fn handle_refusal(&mut self, desk: &mut Desk, from: Peer, reason: RingRefusal, is_ours: bool) {
        let me = desk.me;
        match reason {
            RingRefusal::DuplicateId if me.has_id && from.id == desk.id() => {
                desk.post.emit(RingEvent::Twin(from.address));
            }
            RingRefusal::DuplicateId
            | RingRefusal::GapTaken
            | RingRefusal::Busy
            | RingRefusal::WrongOwner => {
                if matches!(reason, RingRefusal::DuplicateId | RingRefusal::GapTaken) && !me.has_id
                {
                    self.clearance = None;
                }
                self.round_due = self.round_due.min(desk.now + RESEND / 16 * desk.rng.u32(1..16));
            }
            RingRefusal::Waiting { .. } if !is_ours => self.election.set_called(true),
            RingRefusal::Founding { .. } if me.charter.is_some() => {}
            RingRefusal::Founding { lowest } | RingRefusal::Waiting { lowest } => {
                self.election.set_called(self.election.is_called() || me.charter.is_some());
                self.election.note_waiting(desk, from);
                self.add_contact(me, lowest);
            }
            _ => {}
        }
    }

    /// Another node looks for a ring too.
    fn answer_seeker(&mut self, desk: &mut Desk, message: &RingMessage, is_ours: bool) {
        let (me, from) = (desk.me, message.from);
        let Peer { address: lowest, session, .. } =
            self.election.lower(desk.now).unwrap_or(me.peer);
        let may_start = (me.has_id || me.inability.is_some()) && !me.quitting;
        let reason = match me.charter {
            Some(_) if may_start && !self.is_routing(me) => RingRefusal::Waiting { lowest },
            None if me.init.is_some() && !self.election.is_called() => {
                RingRefusal::Founding { lowest }
            }
            _ => RingRefusal::NotMember,
        };
        // The prober may be about to found too, and only it may name the other in `--join`.
        if is_ours || (message.cluster.is_none() && matches!(reason, RingRefusal::Founding { .. }))
        {
            self.add_contact(me, from.address);
            // In a crowd its turn may never come.
            if self.contacts.len() == CONTACTS_MAX && from.session < session {
                desk.send(from, RingBody::Probe);
            }
        }
        desk.answer(message, RingBody::Nak { reason, leaves: self.guides.clone() });
    }

    /// Asks, through `entry`, for an ID or else for its owner.
    pub fn locate(&mut self, desk: &mut Desk, entry: Peer) {
        self.unanswered_locates += 1;
        let choose = desk.me.inability.is_none() && self.clearance.is_none();
        let key = if choose { Id::random(desk.rng) } else { desk.id() };
        let (origin, by_leaves) = (desk.me.peer, self.unanswered_locates.is_multiple_of(3));
        desk.send(entry, RingBody::Locate(Locate { key, origin, choose, by_leaves, hops: 0 }));
    }

    /// Asks the `owner` of this node's ID for a range, or follows it as a router.
    pub fn approach(&mut self, desk: &mut Desk, owner: Peer) {
        debug_assert!(desk.me.charter.is_some());
        self.unanswered_locates = 0;
        self.add_contact(desk.me, owner.address);
        if let (Some(clearance), None) = (self.clearance, desk.me.inability) {
            self.asked = Some((owner, desk.now));
            desk.send(owner, RingBody::TokenRequest { clearance, wish: desk.me.wish });
        } else {
            self.round_due = desk.now + ROUTER_PATIENCE;
            desk.send(owner, RingBody::Probe);
            desk.post.emit(RingEvent::Routing { via: owner });
        }
    }
}
