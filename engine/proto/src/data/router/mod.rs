//! Decides where a message goes next (M3, M4, M6, T7).

mod checks;
mod owners;
mod reach;
mod territory;
mod tunnels;

pub(super) use self::territory::Territory;
use self::{
    checks::{Checked, Checks},
    owners::{Owners, Recalled},
    reach::{Questions, Reach},
    tunnels::Tunnels,
};
use super::{
    egress::{Destination, Pushed},
    message::{Chunk, Lease, Message, bits, shard_of},
    queue::Lanes,
    return_address::{Leg, ReturnAddress},
    scene::{Setback, ShardScene},
    waiting::Wait,
};
use crate::{
    DropReason, Id, Peer, Route, Session, Time,
    limits::shard::{DIRECT_HOPS_MAX, HOPS_MAX, REDIRECT_INTERVAL, REPLY_EXPECTED_FOR},
    snapshot::{Hop, is_sound},
    wire::{
        form::{Form, Wire, decode},
        frame::{Caller, Fields, Frame, Pieces, kind},
    },
};

/// More than a route takes.
const REDIRECT_BYTES_MAX: usize = 128;
/// The *small* of a `REDIRECT` in which an owner tells of a message that came the long way.
const ARRIVED: u8 = 1;

/// Where a message goes.
pub(super) enum Way<'a> {
    /// To this shard's handler or server.
    Here(Lease),
    /// To another shard of this node.
    Across(u8),
    /// To another node, after this many direct hops in a row.
    Onward(&'a Peer, u8),
}

pub(super) struct Router {
    pub territory: Territory,
    pub checks: Checks,
    pub owners: Owners,
    /// The remembered owner that the last message went to.
    recalled: Option<Peer>,
    pub reach: Reach,
    pub tunnels: Tunnels,
    /// Replies that other nodes owe, and when to take those for lost.
    expected: usize,
    expected_until: Time,
    redirect: Option<Route>,
    next_redirect_in: Time,
    next_redirect_out: Time,
    redirect_body: Vec<u8>,
}

impl Router {
    pub fn new() -> Router {
        Router {
            territory: Territory::default(),
            checks: Checks::new(),
            owners: Owners::default(),
            recalled: None,
            reach: Reach::default(),
            tunnels: Tunnels::new(),
            expected: 0,
            expected_until: Time::ZERO,
            redirect: None,
            next_redirect_in: Time::ZERO,
            next_redirect_out: Time::ZERO,
            redirect_body: Vec::with_capacity(REDIRECT_BYTES_MAX),
        }
    }

    #[inline(always)]
    pub fn route<'a, 'scene: 'a>(
        &'a mut self,
        scene: &mut ShardScene<'scene>,
        message: Message,
    ) -> Result<Way<'a>, Setback> {
        let (key, lease) = (message.id, self.territory.live_lease(message.id, scene.now));
        match (lease, scene.shard_of(key)) {
            (None, _) if scene.snapshot.is_unattended => Err(match message.is_from_gateway() {
                true => DropReason::NoForwardTarget.into(),
                false => DropReason::NoHandler.into(),
            }),
            (None, _) if !self.territory.contains(key) => self.route_away(scene, message),
            (_, shard) if shard != scene.config.index => match message.from.ticket() {
                Some(_) => Err(Setback::Moved),
                None => Ok(Way::Across(shard)),
            },
            (Some(lease), _) => Ok(Way::Here(lease)),
            _ => Err(Setback::Wait(Wait::Owner)),
        }
    }

    #[inline(never)]
    fn route_away<'a, 'scene: 'a>(
        &'a mut self,
        scene: &mut ShardScene<'scene>,
        message: Message,
    ) -> Result<Way<'a>, Setback> {
        let (routes, relays) = (&scene.snapshot.routes, &scene.snapshot.relays);
        let mut hop = routes.next_hop(message.id).ok_or(Setback::Wait(Wait::Owner))?;
        if message.from.ticket().is_some() {
            return Err(Setback::Moved);
        }
        // Only a first hop, so that a stale owner cannot start a loop.
        let may_recall = matches!(hop, Hop::Nearer(_))
            && message.from.hops() == 0
            && message.kind() != kind::LOCATE;
        if may_recall && let Some(owner) = self.remembered_owner(scene, message)? {
            self.expect_replies(scene.now, message.is_request().into());
            return Ok(Way::Onward(self.recalled.insert(owner), 1));
        } else if routes.is_doubted(hop.peer()) {
            hop = self.checked_hop(scene, message, hop).ok_or(Setback::Wait(Wait::Check))?;
        }
        if may_recall {
            self.owners.count_out(scene.now, message.id);
        }
        let (peer, is_direct) = (hop.peer(), matches!(hop, Hop::Owner(_)));
        let mut direct = 0;
        if message.from.hops() > 0 {
            direct = self.check_trail(scene, message, (peer.session, is_direct))?;
        } else {
            self.expect_replies(scene.now, message.is_request().into());
        }
        Ok(match relays.iter().find(|relay| relay.target == peer.session) {
            Some(relay) => Way::Onward(&relay.via, direct),
            None => Way::Onward(peer, direct + u8::from(is_direct)),
        })
    }

    /// Applies M4 to a message that has come from another node and would go to `next`. Returns its
    /// direct hops so far.
    ///
    /// While a range changes hands, the node that sent a message may be its owner by now. So a
    /// hop that M4 forbids is put off, not refused: the message rests, and then starts afresh.
    fn check_trail(
        &mut self,
        scene: &mut ShardScene,
        message: Message,
        (next, is_direct): (Session, bool),
    ) -> Result<u8, Setback> {
        let (from, trail) = (message.from, message.from.context().trail);
        if trail.hops >= HOPS_MAX {
            return Err(DropReason::HopLimit.into());
        }
        if trail.direct > 0 && is_direct {
            self.redirect_origin(scene, from, message.id);
        }
        let is_forbidden = from.came_from(next)
            || trail.direct >= DIRECT_HOPS_MAX
            || (trail.direct > 0 && !is_direct);
        match is_forbidden {
            false => Ok(trail.direct),
            true if scene.now >= from.rested(scene.now) => Ok(0),
            true => Err(Setback::Wait(Wait::Rest)),
        }
    }

    /// `hop` if its node has answered lately, or else the best way round the silent ones.
    /// `None` if the message must wait for an answer.
    #[inline(never)]
    fn checked_hop<'a>(
        &mut self,
        scene: &mut ShardScene<'a>,
        message: Message,
        mut hop: Hop<'a>,
    ) -> Option<Hop<'a>> {
        let routes = &scene.snapshot.routes;
        let mut detours = routes.detours(message.id);
        while routes.is_doubted(hop.peer()) {
            match self.check(scene, message, hop.peer()) {
                Checked::Present => break,
                Checked::Awaited => return None,
                Checked::Silent => hop = detours.next()?,
            }
        }
        Some(hop)
    }

    fn check(&mut self, scene: &mut ShardScene, message: Message, peer: &Peer) -> Checked {
        self.checks.check(scene.now, peer.session, message.id, || {
            scene.counters.route_checks += 1;
            ask(scene, message.from, (peer, shard_of(message.id, peer.shards)), false)
        })
    }

    /// The node that last took a message for this key, if it is still there (T7). No table hears
    /// of its leave, so it is always doubted.
    fn remembered_owner(
        &mut self,
        scene: &mut ShardScene,
        message: Message,
    ) -> Result<Option<Peer>, Setback> {
        let (key, is_new) = (message.id, message.from.queued_at().is_none());
        let owner = match self.owners.recall(scene.now, key, is_new) {
            Recalled::Nobody => return Ok(None),
            Recalled::Soon => return Err(Setback::Wait(Wait::Check)),
            Recalled::AtLast => {
                release(scene, key);
                return Err(Setback::Wait(Wait::Release));
            }
            Recalled::Owner(owner) => owner,
        };
        match self.check(scene, message, &owner) {
            Checked::Present => Ok(Some(owner)),
            Checked::Awaited => Err(Setback::Wait(Wait::Check)),
            Checked::Silent => {
                self.owners.forget(key);
                Ok(None)
            }
        }
    }

    /// Tells the entry node of those messages in a `chunk` that are this shard's. They have come
    /// the long way, so that node does not know their owner (T7).
    #[inline(never)]
    pub fn tell_of_arrivals(&mut self, scene: &mut ShardScene, chunk: &Chunk, which: u32) {
        for Message { id, from, .. } in bits(which).map(|index| chunk[index]) {
            let is_mine = self.territory.contains(id) && scene.shard_of(id) == scene.config.index;
            if is_mine && from.context().entry.endpoint.session != scene.snapshot.me.session {
                self.redirect_body.clear();
                Form::<Wire>::put(&(id, scene.snapshot.me), &mut self.redirect_body);
                scene.send_back(from, Pieces::new(kind::REDIRECT, ARRIVED, &self.redirect_body));
            }
        }
    }

    /// Tries the data port with the same question, if that is due. The shards share the port, so
    /// the first does it for all.
    pub fn try_reach(&mut self, scene: &mut ShardScene) {
        let witnesses = if scene.config.index == 0 { &scene.snapshot.witnesses[..] } else { &[] };
        if let Some(Questions { to, is_deaf }) = self.reach.poll(scene.now, witnesses) {
            let from = scene.egress.entering(Caller::Local);
            to.iter().for_each(|witness| ask(scene, &from, (witness, 0), is_deaf));
        }
    }

    /// Answers another node's question, unless this one has no part of the ring.
    pub fn answer_check(
        &mut self,
        scene: &mut ShardScene,
        (asker, from): (Destination, &ReturnAddress),
        frame: Frame,
    ) -> Pushed {
        let asked_at: [u8; 8] = Fields(frame.body).array()?;
        self.reach.note_question(scene.now, frame.small == 1);
        if !scene.snapshot.held.is_empty() {
            _ = scene.egress.pass(asker, from, Pieces::new(kind::PRESENT, 0, &asked_at));
        }
        Ok(())
    }

    pub fn take_presence(&mut self, scene: &mut ShardScene, node: Session, frame: Frame) -> Pushed {
        let asked_at = Time::from_nanos(Fields(frame.body).u64()?);
        self.reach.settle(scene.now);
        scene
            .waiting
            .release_lanes(Wait::Check, self.checks.take_answer(scene.now, node, asked_at));
        Ok(())
    }

    #[inline]
    pub fn expect_replies(&mut self, now: Time, count: usize) {
        if count > 0 {
            self.expected = count + if now < self.expected_until { self.expected } else { 0 };
            self.expected_until = now + REPLY_EXPECTED_FOR;
        }
    }

    #[inline]
    pub fn note_replies(&mut self, count: usize) {
        self.expected = self.expected.saturating_sub(count);
    }

    pub fn expects_replies(&self, now: Time) -> bool {
        self.expected > 0 && now < self.expected_until
    }

    /// Tells the entry node of a message who owns its `key` (M3).
    fn redirect_origin(&mut self, scene: &mut ShardScene, from: &ReturnAddress, key: Id) {
        let origin = from.context().entry.endpoint.session;
        if scene.now < self.next_redirect_out || origin == scene.snapshot.me.session {
            return;
        }
        // A node knows its own range best.
        let route = scene.snapshot.routes.owner(key).filter(|route| route.peer.session != origin);
        if let Some(route) = route {
            self.redirect_body.clear();
            route.put(&mut self.redirect_body);
            self.next_redirect_out = scene.now + REDIRECT_INTERVAL;
            scene.send_back(from, Pieces::new(kind::REDIRECT, 0, &self.redirect_body));
        }
    }

    /// Keeps a redirect that is meant for this node, and passes any other on.
    pub fn take_redirect(
        &mut self,
        scene: &mut ShardScene,
        to: &ReturnAddress,
        frame: Frame,
    ) -> Pushed {
        if to.context().entry.endpoint.session != scene.snapshot.me.session {
            scene.send_back(to, frame.into());
            return Ok(());
        }
        if frame.small == ARRIVED {
            let told = decode::<Wire, (Id, Peer)>(frame.body).filter(|(_, owner)| is_sound(owner));
            let (key, owner) = told.ok_or(DropReason::Malformed)?;
            if self.owners.count_in(key, owner) {
                release(scene, key);
            }
            return Ok(());
        }
        let route: Route = decode(frame.body).ok_or(DropReason::Malformed)?;
        if scene.now >= self.next_redirect_in && is_sound(&route.peer) {
            self.owners.correct(route, &scene.snapshot.me);
            self.next_redirect_in = scene.now + REDIRECT_INTERVAL;
            self.redirect = Some(route);
        }
        Ok(())
    }

    pub fn poll_redirect(&mut self) -> Option<Route> {
        self.redirect.take()
    }
}

/// Routes again what waits for a check in the lane of `key`.
fn release(scene: &mut ShardScene, key: Id) {
    scene.waiting.release_lanes(Wait::Check, Lanes::of(key));
}

/// With no room the question goes unanswered, and is asked again.
fn ask(scene: &mut ShardScene, from: &ReturnAddress, (peer, shard): (&Peer, u8), is_deaf: bool) {
    let (outbox, asked_at) = (&mut scene.egress.outbox, scene.now.as_nanos().to_le_bytes());
    let slot = outbox.peer_slot(peer, shard);
    _ = outbox.push_frame(
        slot,
        from,
        Leg::Across,
        Pieces::new(kind::CHECK, is_deaf.into(), &asked_at),
    );
}
