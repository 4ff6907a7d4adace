//! Takes each call to the shard that is believed to own its key, and on from there if that sends
//! it back, until it ends.

use std::time::Duration;

use super::{
    Answer, CallError, Listener,
    calls::{Calls, Place},
    guide::Guide,
    homes::Homes,
    link::ShardLink,
    links::{LinkId, Links},
    order::KeyOrder,
    ring::KnownRing,
};
use crate::{
    ClusterId, Endpoint, Epoch, Id, Time,
    data::shard_of,
    limits::flow::PART_BYTES,
    support::Secrets,
    wire::{
        client::{Failure, Reply},
        flow::handle_of,
        frame::kind,
    },
};

/// What each flow begins with.
struct Preamble {
    pin: Option<ClusterId>,
    /// The secret behind the handle for pushes, once the client takes any.
    identity: Option<[u8; 16]>,
}

pub(super) struct Porter<T> {
    pub calls: Calls<T>,
    pub links: Links,
    pub ring: KnownRing,
    pub guide: Guide,
    pub homes: Homes,
    order: KeyOrder,
    parked: Vec<u64>,
    /// How often the parked calls have been looked at, and when that is next due.
    look: u64,
    next_look: Time,
    is_direct: bool,
    preamble: Preamble,
    secrets: Secrets,
    lost_sends: u64,
}

/// Whether a call has gone into a flow.
enum Launch {
    Written,
    Held,
    /// A broadcast has nowhere left to go.
    Complete,
}

impl<T> Porter<T> {
    pub fn new(homes: Homes, is_direct: bool, pin: Option<ClusterId>, secrets: Secrets) -> Self {
        Porter {
            calls: Calls::new(),
            links: Links::default(),
            ring: KnownRing::new(),
            guide: Guide::new(),
            homes,
            order: KeyOrder::default(),
            parked: Vec::new(),
            look: 1,
            next_look: Time::NEVER,
            is_direct,
            preamble: Preamble { pin, identity: None },
            secrets,
            lost_sends: 0,
        }
    }

    pub fn look(&self) -> u64 {
        self.look
    }

    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Whether that is another cluster than the one which the client is pinned to.
    pub fn is_foreign(&self, cluster: Option<ClusterId>) -> bool {
        self.preamble.pin.zip(cluster).is_some_and(|(pin, cluster)| pin != cluster)
    }

    pub fn lost_sends(&self) -> u64 {
        self.lost_sends
    }

    /// The calls that somebody has made, which leaves out the standing one for pushes.
    #[inline]
    pub fn open_calls(&self) -> usize {
        self.calls.len() - usize::from(self.preamble.identity.is_some())
    }

    /// Takes a call that has just been added.
    #[inline]
    pub fn start(&mut self, now: Time, id: u64) {
        let call = self.calls.open(id);
        if call.tour.is_some() || call.attempts.start_by() <= now {
            self.next_look = Time::ZERO;
        } else if !self.order.holds(call.position)
            && matches!(self.launch(now, id), Launch::Written)
        {
            return;
        }
        self.park(id);
    }

    /// Has pushes come from now on.
    pub fn listen(&mut self, now: Time) {
        if self.preamble.identity.is_some() {
            return;
        }
        let secret =
            (u128::from(self.secrets.draw()) << 64 | u128::from(self.secrets.draw())).to_le_bytes();
        self.preamble.identity = Some(secret);
        for link in self.links.ids() {
            self.links.rouse(link).stream.write(kind::IDENTITY, 0, &[&secret]);
        }
        let id =
            self.calls.add((now, Duration::MAX), kind::LISTEN, (&handle_of(&secret), &[]), None);
        self.park(id);
        self.rethink();
    }

    #[cold]
    fn park(&mut self, id: u64) {
        let call = self.calls.open(id);
        self.order.park(call.position);
        self.next_look = self.next_look.min(call.attempts.start_by());
        self.parked.push(id);
    }

    /// Something has happened that a parked call may have waited for.
    #[inline]
    pub fn rethink(&mut self) {
        if !self.parked.is_empty() {
            self.next_look = Time::ZERO;
        }
    }

    /// The link to `shard`, which is made if there is none.
    #[cold]
    pub fn open_link(
        &mut self,
        now: Time,
        shard: Endpoint,
        position: Option<u128>,
    ) -> Option<LinkId> {
        self.links.find(shard).or_else(|| {
            let owner = position.and_then(|position| self.ring.owner(position));
            let direct = owner.filter(|_| self.is_direct).map(|owner| owner.address);
            let mut link = ShardLink::new(now, shard, direct, self.secrets.draw());
            if let Some(ClusterId(pin)) = self.preamble.pin {
                link.stream.write(kind::PIN, 0, &[&pin.to_le_bytes()]);
            }
            if let Some(secret) = self.preamble.identity {
                link.stream.write(kind::IDENTITY, 0, &[&secret]);
            }
            self.links.add(link)
        })
    }

    #[inline]
    fn shard_at(ring: &KnownRing, position: u128) -> Option<Endpoint> {
        let owner = ring.owner(position)?;
        let shard = shard_of(Id::from_parts(position, 0), owner.shards);
        Some(Endpoint { session: owner.session, shard })
    }

    /// Writes a call into its flow, or asks for whatever that takes.
    #[inline]
    fn launch(&mut self, now: Time, id: u64) -> Launch {
        let call = self.calls.open(id);
        let position = match &mut call.tour {
            None => call.position,
            Some(tour) => {
                let Some(stop) = tour.aim(&self.ring) else { return Launch::Complete };
                call.body[8..24].copy_from_slice(&stop.to_le_bytes());
                stop
            }
        };
        let shard = Self::shard_at(&self.ring, position);
        let link = shard.and_then(|shard| self.links.find(shard));
        let Some(link) = link.filter(|&link| self.links[link].is_usable(now, self.homes.is_open()))
        else {
            self.prepare(now, shard, position);
            return Launch::Held;
        };
        let (flow, start_by) = (self.links.rouse(link), call.attempts.start_by());
        let is_bulk = call.body.len() > PART_BYTES;
        call.place = match is_bulk {
            false => Place::Written(link, flow.write(now, start_by, call.head, &call.body)),
            true => Place::Bulk(link, flow.write_bulk(now, start_by, call.head, &call.body)),
        };
        match call.head.0 {
            kind::LISTEN => flow.duties.listens = true,
            _ => flow.duties.calls += 1,
        }
        if call.head.0 == kind::POST && call.tag.is_some() {
            flow.duties.leaving.push_back(id);
        }
        if is_bulk || call.tour.is_some() {
            call.is_ahead = true;
            self.order.put_ahead(call.position);
        }
        Launch::Written
    }

    /// Asks who owns `position`, or whether its `shard` is still there.
    #[cold]
    fn prepare(&mut self, now: Time, shard: Option<Endpoint>, position: u128) {
        let Some(shard) = shard else { return self.guide.want(position, 0, &self.ring) };
        let Some(link) = self.open_link(now, shard, Some(position)) else { return };
        if self.links[link].has_way(self.homes.is_open()) {
            self.links.want(link, self.look).check(now);
        }
    }

    /// Launches the parked calls that can go, and ends those that are out of time.
    #[inline]
    pub fn tend(&mut self, now: Time, listener: &mut impl Listener<T>) {
        if now >= self.next_look.min(self.guide.due()) {
            self.look_at_parked(now, listener);
        }
        for id in self.calls.overdue(now) {
            self.withdraw(id);
            self.fail(id, CallError::Timeout, listener);
        }
    }

    #[cold]
    fn look_at_parked(&mut self, now: Time, listener: &mut impl Listener<T>) {
        (self.look, self.next_look) = (self.look + 1, Time::NEVER);
        let mut parked = std::mem::take(&mut self.parked);
        parked.sort();
        parked.retain(|&id| {
            let call = self.calls.open(id);
            let (position, attempts) = (call.position, call.attempts);
            let is_free = now >= attempts.retry_at() && !self.order.stops(position, self.look);
            if now >= attempts.start_by() {
                let error = self.why_late(position, attempts.last());
                self.fail(id, error, listener);
            } else {
                match if is_free { self.launch(now, id) } else { Launch::Held } {
                    Launch::Written => {}
                    Launch::Complete => self.complete_tour(id, listener),
                    Launch::Held => {
                        self.order.stop(position, self.look);
                        let retry = Some(attempts.retry_at()).filter(|&at| at > now);
                        self.next_look = self.next_look.min(retry.unwrap_or(attempts.start_by()));
                        return true;
                    }
                }
            }
            self.order.unpark(position);
            false
        });
        self.parked = parked;
        if self.next_look != Time::NEVER {
            // Deadlines that lie close together share one look.
            self.next_look = self.next_look.max(now + Duration::from_millis(1));
        }
    }

    fn why_late(&self, position: u128, last: Option<Failure>) -> CallError {
        let has_owner = self.ring.owner(position).is_some();
        let trouble = self.homes.trouble().filter(|_| !(has_owner && self.is_direct));
        let usual = if has_owner { Failure::Busy } else { Failure::Retry };
        trouble.unwrap_or(last.unwrap_or(usual).into())
    }

    /// Ends every parked call, but for the standing one.
    #[cold]
    pub fn fail_parked(&mut self, error: &CallError, listener: &mut impl Listener<T>) {
        for id in std::mem::take(&mut self.parked) {
            let call = self.calls.open(id);
            if call.head.0 == kind::LISTEN {
                self.parked.push(id);
            } else {
                self.order.unpark(call.position);
                self.fail(id, error.clone(), listener);
            }
        }
        self.next_look = Time::ZERO;
    }

    /// Takes a call out of its flow's account.
    #[inline]
    fn withdraw(&mut self, id: u64) {
        let call = self.calls.open(id);
        let duties = &mut self.links.rouse(call.link().expect("it is under way")).duties;
        match call.head.0 {
            kind::LISTEN => duties.listens = false,
            _ => duties.calls -= 1,
        }
        call.place = Place::Parked;
        if std::mem::take(&mut call.is_ahead) && self.order.clear_ahead(call.position) {
            self.next_look = Time::ZERO;
        }
    }

    #[cold]
    fn fail(&mut self, id: u64, error: CallError, listener: &mut impl Listener<T>) {
        // No error may say that nothing was handled, once a broadcast has been somewhere.
        let is_partial = self.calls.open(id).tour.as_ref().is_some_and(|tour| tour.has_begun());
        let error = match error {
            CallError::Failed(failure) if failure.may_have_been_handled() => error,
            _ if is_partial => CallError::Failed(Failure::Partial),
            _ => error,
        };
        match self.calls.remove(id) {
            Some(tag) => listener.ended(tag, Err(error)),
            None => self.lost_sends += 1,
        }
    }

    fn complete_tour(&mut self, id: u64, listener: &mut impl Listener<T>) {
        if let (Some(tag), Some(home)) = (self.calls.remove(id), self.homes.home()) {
            listener.ended(
                tag,
                Ok(Answer { payload: &[], owner: &home.name, epoch: Epoch(0), hops: 0 }),
            );
        }
    }

    #[inline]
    pub fn take_reply(&mut self, link: LinkId, reply: Reply, listener: &mut impl Listener<T>) {
        let Reply { id, payload, epoch, hops, .. } = reply;
        let Some(call) = self.calls.get(id).filter(|call| call.link() == Some(link)) else {
            return;
        };
        let goes_on = call.tour.is_some() || call.head.0 == kind::LISTEN;
        self.withdraw(id);
        if goes_on {
            let shard = self.links[link].shard();
            self.calls.open(id).tour.iter_mut().for_each(|tour| tour.note_visit(shard));
            self.park(id);
            self.rethink();
        } else if let (Some(tag), Some(owner)) = (self.calls.remove(id), self.links[link].name()) {
            listener.ended(tag, Ok(Answer { payload, owner, epoch, hops }));
        }
    }

    #[cold]
    pub fn take_failure(
        &mut self,
        now: Time,
        (link, id): (LinkId, u64),
        failure: Failure,
        listener: &mut impl Listener<T>,
    ) {
        let Some(call) = self.calls.get(id).filter(|call| call.link() == Some(link)) else {
            return;
        };
        let position = match call.tour {
            Some(_) => u128::from_le_bytes(*call.body[8..].first_chunk().expect("it names a stop")),
            None => call.position,
        };
        let is_standing = call.head.0 == kind::LISTEN;
        let retried = call.attempts.retry(now, failure);
        let retry_at = call.attempts.retry_at();
        self.withdraw(id);
        if failure == Failure::Moved && self.ring.doubt(position, self.links[link].shard().session)
        {
            self.follow_ring();
        }
        match retried {
            Err(failure) if !is_standing => self.fail(id, failure.into(), listener),
            _ => {
                self.park(id);
                self.next_look = self.next_look.min(retry_at);
            }
        }
    }

    /// Has new calls wait for those that are on their way to an earlier owner of their key.
    #[cold]
    pub fn follow_ring(&mut self) {
        for call in self.calls.under_way().filter(|call| !call.is_ahead) {
            let shard = call.link().map(|link| self.links[link].shard());
            if Self::shard_at(&self.ring, call.position) != shard {
                call.is_ahead = true;
                self.order.put_ahead(call.position);
            }
        }
        self.rethink();
    }

    /// Gives a link up. What has left by it is in doubt, and the rest goes another way.
    #[cold]
    pub fn close_link(&mut self, link: LinkId, listener: &mut impl Listener<T>) {
        let flow = &self.links[link];
        let has_calls = flow.duties.calls > 0 || flow.duties.listens;
        let on_it = self.calls.under_way().take_while(|_| has_calls);
        let on_it = on_it.filter(|call| call.link() == Some(link));
        let on_it =
            on_it.map(|call| (call.id, call.head.0 != kind::LISTEN && flow.has_sent(call.place)));
        for (id, is_in_doubt) in on_it.collect::<Vec<_>>() {
            self.withdraw(id);
            match is_in_doubt {
                true => self.fail(id, Failure::OwnerLost.into(), listener),
                false => self.park(id),
            }
        }
        self.links.remove(link);
        self.rethink();
    }

    #[inline]
    pub fn due(&self) -> Time {
        let timeout = if self.open_calls() == 0 { Time::NEVER } else { self.calls.due() };
        let look = if self.parked.is_empty() { Time::NEVER } else { self.next_look };
        timeout.min(look).min(self.guide.due())
    }
}

/// Ends the sends that have left by `link`.
#[inline]
pub(super) fn report_leavers<T>(
    (id, link): (LinkId, &mut ShardLink),
    calls: &mut Calls<T>,
    listener: &mut impl Listener<T>,
) {
    while let Some(&first) = link.duties.leaving.front() {
        if let Some(call) = calls.get(first).filter(|call| call.link() == Some(id)) {
            if !link.has_sent(call.place) {
                return;
            } else if let (Some(tag), Some(owner)) = (call.tag.take(), link.name()) {
                listener.ended(tag, Ok(Answer { payload: &[], owner, epoch: Epoch(0), hops: 0 }));
            }
        }
        link.duties.leaving.pop_front();
    }
}
