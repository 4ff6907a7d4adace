//! All the state of one shard, as if it were one map, wherever that is: in the process, in the
//! attached application, or on its way there from the applications before it.

use super::{
    Given,
    application::{Answer, Emptying, KeepingApplication, Reason},
    listing::Scan,
    report::{Losses, Party, StateEvent, StateLoss},
};
use crate::{
    DropReason, Id, Served, Time,
    data::{queue::Lanes, scene::ShardScene, waiting::Wait},
    limits::state::{APPLICATION_LOOK_INTERVAL, ARRIVED_MAX, GIVES_MAX, STATE_BYTES_MAX},
    wire::{
        client::Ranges,
        frame::{Fields, Frame},
        state::application as kind,
    },
};

#[derive(Default)]
pub(super) struct Store {
    pub losses: Losses,
    /// Lanes in which a message that waits for state may now go on.
    pub ready: Lanes,
    /// The last has the state, and the others are giving it theirs.
    applications: Vec<KeepingApplication>,
    /// Rises whenever that list changes.
    generation: u64,
    /// An application has gone with its state, and the keys that this concerns are yet to be marked.
    has_bereavement: bool,
    next_look: Time,
    /// Until when a first application may yet attach. A node with a server takes keys before that.
    pub expected_until: Option<Time>,
    /// The state that was last given.
    given: Vec<u8>,
}

impl Store {
    /// Whether any handler keeps state.
    pub fn exists(&self, scene: &mut ShardScene) -> bool {
        !self.applications.is_empty() || scene.host.keeper().is_some()
    }

    /// Whether state is on its way from one application to the next.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.applications.len() > 1
    }

    pub fn is_detached(&self) -> bool {
        self.applications.last().is_some_and(|last| !last.is_attached)
    }

    /// Whether the handler has all there is for a key. If not, that is asked for.
    pub fn has_arrived(&mut self, scene: &mut ShardScene, (id, key): (Id, &[u8])) -> bool {
        let (mut has_arrived, count) = (true, self.applications.len());
        for (place, application) in self.applications.iter_mut().enumerate() {
            match application.asks.get_mut(&id.upper()).map(|ask| &mut ask.purpose) {
                Some(Reason::Successor { is_awaited }) => *is_awaited = true,
                _ if place + 1 == count || application.drain.cleared.contains(&id.upper()) => {
                    continue;
                }
                _ => application.ask(scene, (id, key), Reason::Successor { is_awaited: true }),
            }
            has_arrived = false;
        }
        has_arrived
    }

    /// Tells the application whether the key of its next delivery may have lost state.
    #[inline]
    pub fn introduce(&mut self, scene: &mut ShardScene, id: Id) {
        if let Some(application) = self.applications.last_mut() {
            application.set_lost(scene, self.losses.keys().contains(id));
        }
    }

    /// Takes a key's state out, unless that must be tried again. A loss is reported.
    pub fn give(
        &mut self,
        scene: &mut ShardScene,
        (id, key): (Id, &[u8]),
    ) -> Option<Option<&[u8]>> {
        let answer = match self.applications.is_empty() {
            true => self.give_from_process(scene, key)?,
            false => self.give_from_application(scene, (id, key))?,
        };
        let given = answer.unwrap_or_else(|why| {
            self.losses.report_key(scene, key, why);
            None
        });
        Some(given.map(|()| &self.given[..]))
    }

    fn give_from_process(&mut self, scene: &mut ShardScene, key: &[u8]) -> Option<Answer<()>> {
        self.given.clear();
        let keeper = scene.host.keeper();
        Some(match keeper.map_or(Given::Nothing, |keeper| keeper.give(key, &mut self.given)) {
            Given::State if self.given.len() <= STATE_BYTES_MAX => Ok(Some(())),
            Given::State => {
                self.given = Vec::new();
                Err(StateLoss::TooLarge)
            }
            Given::Nothing => Ok(None),
            Given::Busy => return None,
            Given::Failed => Err(StateLoss::Unsaved),
        })
    }

    fn give_from_application(
        &mut self,
        scene: &mut ShardScene,
        (id, key): (Id, &[u8]),
    ) -> Option<Answer<()>> {
        if !self.has_arrived(scene, (id, key)) {
            return None;
        }
        let application = self.applications.last_mut()?;
        let Some(ask) = application.asks.get_mut(&id.upper()) else {
            application.ask(scene, (id, key), Reason::Node(None));
            return None;
        };
        let Reason::Node(answer) = &mut ask.purpose else { return None };
        let answer = answer.take()?;
        application.asks.remove(&id.upper());
        Some(answer.map(|state| state.map(|state| self.given = state)))
    }

    /// Whether a key that was not given at once brings news when it can be.
    pub fn calls_back(&self) -> bool {
        !self.applications.is_empty()
    }

    /// How many keys a transfer may be waiting for at once.
    pub fn window(&self) -> usize {
        self.applications.last().map_or(GIVES_MAX, KeepingApplication::window)
    }

    /// Whether more state may be sent for.
    pub fn has_room(&self, scene: &ShardScene) -> bool {
        self.expected_until.is_none()
            && self.applications.last().is_none_or(|application| application.has_room(scene))
    }

    /// Takes a key's state from another node. Whatever was here is stale.
    pub fn restore(&mut self, scene: &mut ShardScene, (id, key): (Id, &[u8]), state: &[u8]) {
        self.retract(scene, (id, key));
        self.put(scene, key, state);
    }

    fn put(&mut self, scene: &mut ShardScene, key: &[u8], state: &[u8]) {
        if let Some(application) = self.applications.last() {
            application.tell(scene, kind::RESTORE, key.len() as u8, &[key, state]);
        } else if !scene.host.keeper().is_some_and(|keeper| keeper.restore(key, state)) {
            self.forget(scene, (Id::of_key(key), key));
            self.losses.report_key(scene, key, StateLoss::Unusable);
        }
    }

    pub fn forget(&mut self, scene: &mut ShardScene, (id, key): (Id, &[u8])) {
        self.retract(scene, (id, key));
        match self.applications.last() {
            Some(application) => application.tell(scene, kind::FORGET, key.len() as u8, &[key]),
            None => scene.host.keeper().into_iter().for_each(|keeper| keeper.forget(key)),
        }
    }

    /// Sees that no earlier state of a key comes out of any application.
    fn retract(&mut self, scene: &mut ShardScene, (id, key): (Id, &[u8])) {
        let count = self.applications.len();
        for (place, application) in self.applications.iter_mut().enumerate() {
            if application.asks.remove(&id.upper()).is_some() {
                self.ready.set(id, true);
            }
            if place + 1 < count {
                application.tell(scene, kind::FORGET, key.len() as u8, &[key]);
            }
        }
    }

    /// Turns the page of a listing, unless that must be tried again. Returns how many keys it had.
    pub fn list(
        &mut self,
        scene: &mut ShardScene,
        listing: &mut Scan,
        wanted: impl Fn(Id) -> bool,
    ) -> Option<usize> {
        listing.follow(self.generation);
        let cursor = listing.cursor();
        match &mut self.applications[..] {
            [] => Some(listing.turn_page(wanted, |visit| {
                scene.host.keeper().map_or(0, |keeper| keeper.list(cursor, visit))
            })),
            [only] if !only.is_moving() => only.list(scene, listing, wanted),
            _ => None,
        }
    }

    pub fn set_live(&mut self, scene: &mut ShardScene, live: &[Served]) {
        scene.host.keeper().into_iter().for_each(|keeper| keeper.set_live(live));
        for application in &mut self.applications {
            let live = if application.is_attached { live.iter() } else { [].iter() };
            application.set_live(scene, live.flat_map(|it| Ranges::entry(it.range, it.epoch)));
        }
    }

    /// An application has become the handler. It has a `ticket` if it keeps state.
    pub fn attach(&mut self, scene: &mut ShardScene, ticket: Option<u64>) {
        self.expected_until = None;
        if let Some(last) = self.applications.last_mut().filter(|it| Some(it.ticket) == ticket) {
            return last.is_attached = true;
        }
        let Some(ticket) = ticket else { return self.release_all(scene) };
        let known = self.applications.iter().position(|it| it.ticket == ticket);
        let mut new = match known {
            Some(place) => self.applications.remove(place),
            None => KeepingApplication::new(scene, ticket),
        };
        new.is_attached = true;
        let answers = self.applications.last_mut().map(|old| old.displace(scene.now));
        self.applications.push(new);
        self.generation += 1;
        if let Some(answers) = answers {
            scene.host.state_event(StateEvent::Taking(Party::Application));
            for (key, answer) in answers {
                self.pass_on(scene, &key, answer.as_ref().map(Option::as_deref).map_err(|&it| it));
            }
        }
    }

    pub fn detach(&mut self, scene: &mut ShardScene, ticket: u64) {
        match self.application(ticket) {
            Some(application) => application.is_attached = false,
            None => {
                _ = scene.flows.tell(ticket, Frame { kind: kind::RELEASED, small: 0, body: &[] })
            }
        }
    }

    pub fn hear(&mut self, now: Time, ticket: u64) {
        self.application(ticket).into_iter().for_each(|it| it.heard = now);
    }

    fn application(&mut self, ticket: u64) -> Option<&mut KeepingApplication> {
        self.applications.iter_mut().find(|application| application.ticket == ticket)
    }

    /// Lets every application go, with whatever it has.
    pub fn release_all(&mut self, scene: &mut ShardScene) {
        while let Some(first) = self.applications.first_mut() {
            first.is_attached = false;
            self.release(scene, 0);
            self.has_bereavement = true;
        }
    }

    fn release(&mut self, scene: &mut ShardScene, place: usize) -> KeepingApplication {
        let application = self.applications.remove(place);
        application.tell(scene, kind::RESET, 0, &[]);
        match application.is_attached {
            // It has only been silent, and may get deliveries before its next heartbeat.
            true => application.tell(scene, kind::LOST, 1, &[]),
            false => application.tell(scene, kind::RELEASED, 0, &[]),
        }
        (self.generation, self.ready) = (self.generation + 1, Lanes::ALL);
        application
    }

    pub fn take_bereavement(&mut self) -> bool {
        std::mem::take(&mut self.has_bereavement)
    }

    /// Takes a frame about state from the application with that `ticket`.
    pub fn read(
        &mut self,
        scene: &mut ShardScene,
        ticket: u64,
        frame: Frame,
    ) -> Result<(), DropReason> {
        let Some(application) = self.application(ticket) else { return Ok(()) };
        match frame.kind {
            kind::KEYS => application.read_keys(frame)?,
            kind::STATE => {
                let Some((id, answer)) = application.read_state(frame)? else { return Ok(()) };
                let mut ask = application.asks.remove(&id.upper()).expect("it was just found");
                let Reason::Successor { is_awaited } = ask.purpose else {
                    ask.purpose = Reason::Node(Some(answer.map(|it| it.map(Vec::from))));
                    application.asks.insert(id.upper(), ask);
                    return Ok(());
                };
                let Emptying { cleared, moved, .. } = &mut application.drain;
                answer.iter().flatten().for_each(|state| moved.add(state));
                if is_awaited {
                    if cleared.len() == ARRIVED_MAX {
                        cleared.clear();
                        scene.waiting.release(Wait::Handler);
                    }
                    cleared.insert(id.upper());
                    self.ready.set(id, true);
                }
                self.pass_on(scene, &ask.key, answer);
            }
            kind::UNUSABLE => {
                let key = Fields(frame.body).bytes(frame.small.into())?;
                self.losses.report_key(scene, key, StateLoss::Unusable);
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives the present application what an earlier one has answered.
    fn pass_on(&mut self, scene: &mut ShardScene, key: &[u8], answer: Answer<&[u8]>) {
        match answer {
            Ok(Some(state)) => {
                scene.counters.state.taken.add(state);
                self.put(scene, key, state);
            }
            Ok(None) => {}
            Err(why) => self.losses.report_key(scene, key, why),
        }
    }

    /// Moves state on between applications, and says when to come again.
    pub fn tend(&mut self, scene: &mut ShardScene) -> Time {
        self.expected_until.take_if(|until| scene.now >= *until);
        if scene.now >= self.next_look {
            self.next_look = scene.now + APPLICATION_LOOK_INTERVAL;
            self.look(scene);
        }
        for place in (0..self.applications.len().saturating_sub(1)).rev() {
            let has_room = self.has_room(scene);
            if has_room && self.applications[place].advance_drain(scene) {
                let Emptying { moved, began, .. } = self.release(scene, place).drain;
                let took = scene.now - began;
                scene.host.state_event(StateEvent::Taken(Party::Application, moved, took));
            }
        }
        self.due()
    }

    pub fn due(&self) -> Time {
        let is_busy = |it: &KeepingApplication| !it.is_attached || it.owes_answers();
        if self.applications.iter().any(is_busy) { self.next_look } else { Time::NEVER }
    }

    /// Gives up on the applications, and on the keys, that have had their time.
    fn look(&mut self, scene: &mut ShardScene) {
        while let Some(place) = self.applications.iter_mut().position(|it| it.is_gone(scene)) {
            self.release(scene, place);
            self.has_bereavement = true;
        }
        let overdue: Vec<_> =
            self.applications.iter().flat_map(|it| it.overdue(scene.now)).collect();
        for key in overdue {
            self.forget(scene, (Id::of_key(&key), &key));
            self.losses.report_key(scene, &key, StateLoss::Busy);
        }
    }
}
