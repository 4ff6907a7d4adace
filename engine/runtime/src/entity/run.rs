//! The task that takes one entity's turns, and loads and saves it around them.

use std::{mem, sync::Arc, time::Duration};

use tokio::{task::coop::consume_budget, time::sleep};

use super::{
    Error, Result, Turn,
    instance::{Input, Instance, catch, catch_async},
    limits::{STORED_IDLE, TIMER_RETRY, WAIT_MAX},
    shard::{Shard, Surroundings},
    store::AnyStore,
    table::{Job, Letter, Rest, RunId},
    timers::Due,
};
use crate::{Epoch, Failure, RequestError, io::clock};

pub(super) struct Run {
    surroundings: Arc<Surroundings>,
    rest: Rest,
    turn: Turn,
}

/// When `instance` expires, if no turn comes first.
pub(super) fn expiry(instance: &Instance) -> Option<ringway_proto::Time> {
    let asked = catch(|| instance.object.expires_after()).ok().flatten();
    asked.or(instance.stored.as_ref().map(|_| STORED_IDLE)).map(|idle| clock::now() + idle)
}

impl Run {
    pub fn new(shard: Arc<Shard>, key: &[u8], id: RunId, rest: Rest) -> Run {
        Run { surroundings: shard.surroundings.clone(), rest, turn: Turn::new(shard, key, id) }
    }

    pub async fn take_turns(mut self) {
        while self.surroundings.link().is_none() {
            sleep(Duration::from_millis(1)).await;
        }
        loop {
            let Turn { shard, key, run, .. } = &self.turn;
            let Some(job) = shard.table().next(key, *run, &mut self.rest) else { return };
            match job {
                Job::Letter(letter) => self.answer(letter).await,
                Job::Timer(epoch) => self.fire(epoch).await,
            }
            if let Some(instance) = &self.rest.instance {
                self.rest.expiry = expiry(instance);
            }
            consume_budget().await;
        }
    }

    async fn answer(&mut self, letter: Letter) {
        let Letter { payload, epoch, arrived, is_request, responder, .. } = letter;
        let may_start = |run: &Run| {
            let is_awaited = clock::now() < arrived + WAIT_MAX;
            if is_request && !is_awaited {
                Err(Failure::Busy)
            } else {
                run.check_lease(epoch, is_awaited)
            }
        };
        let is_new = self.rest.instance.is_none() && self.surroundings.entities.store.is_none();
        self.turn.begin(epoch, letter.caller, is_new && letter.is_state_lost);
        let reply = async {
            may_start(self)?;
            if self.activate(epoch).await? {
                may_start(self)?;
            }
            self.take_turn(Input::Message(&payload)).await
        };
        match reply.await {
            Ok(reply) => responder.reply(reply),
            Err(failure) => responder.fail(failure),
        }
    }

    async fn fire(&mut self, epoch: Epoch) {
        self.turn.begin(epoch, None, false);
        let fired = async {
            if self.activate(epoch).await? {
                self.check_lease(epoch, false)?;
            }
            let timers = &mut self.rest.instance.as_mut().expect("it was activated").timers;
            match timers.take_due(clock::now()) {
                Some(name) => _ = self.take_turn(Input::Timer(&name)).await?,
                None => self.rest.alarm = timers.earliest(),
            }
            Ok::<_, Failure>(())
        };
        if fired.await.is_err() && self.surroundings.entities.store.is_some() {
            self.rest.alarm = self.rest.alarm.map(|alarm| alarm.max(Due::after(TIMER_RETRY)));
        }
    }

    fn check_lease(&self, epoch: Epoch, is_awaited: bool) -> Result<(), Failure> {
        let is_leased = self.turn.link().is_leased(&self.turn.key, epoch, is_awaited);
        if is_leased { Ok(()) } else { Err(Failure::Retry) }
    }

    /// Makes sure that there is an instance, and says whether that took a load.
    async fn activate(&mut self, epoch: Epoch) -> Result<bool, Failure> {
        let (surroundings, key) = (&*self.surroundings, &*self.turn.key);
        let make = surroundings.entities.maker(key).ok_or(Failure::UnknownKind)?;
        let instance = &mut self.rest.instance;
        let Some(store) = &surroundings.entities.store else {
            if instance.is_none() {
                *instance = Some(Instance::new(make, None).or(Err(Failure::HandlerFailed))?);
            }
            return Ok(false);
        };
        if epoch == Epoch(0) {
            surroundings.report(key, "cannot use its store", &Failure::NoEpochs.into());
            return Err(Failure::NoEpochs);
        }
        // Under another epoch, another owner may have changed the row.
        instance.take_if(|it| it.stored.as_ref().is_some_and(|(loaded, _)| *loaded != epoch));
        if instance.as_ref().is_some_and(|instance| instance.stored.is_some()) {
            return Ok(false);
        }
        let load = catch_async(async {
            let row = store.load(key, epoch).await?;
            // One that came from a node without a store goes on, unless the store knows better.
            let mut loaded = match instance.take().filter(|_| row.state.is_none()) {
                Some(moved) => moved,
                None => Instance::new(make, row.state.as_deref())?,
            };
            loaded.stored = Some((epoch, row));
            Ok(loaded)
        });
        match load.await {
            Ok(loaded) => {
                self.rest.alarm = instance.insert(loaded).timers.earliest();
                Ok(true)
            }
            Err(error) => {
                surroundings.report(key, "could not be loaded", &error);
                let mut table = self.turn.shard.table();
                if table.busy(key, self.turn.run).is_some() {
                    table.fail_queued(key, Failure::StoreUnavailable, |_| true);
                }
                Err(Failure::StoreUnavailable)
            }
        }
    }

    async fn take_turn(&mut self, input: Input<'_>) -> Result<Vec<u8>, Failure> {
        let (surroundings, turn) = (&*self.surroundings, &mut self.turn);
        let mut instance = self.rest.instance.take().expect("it was activated");
        mem::swap(&mut instance.timers, &mut turn.timers);
        let reply = instance.object.take(input, turn).await;
        mem::swap(&mut instance.timers, &mut turn.timers);
        let reply = reply.map_err(|error| {
            surroundings.report(&turn.key, "failed", &error);
            failure_of(&error)
        });
        if let Some(store) = &surroundings.entities.store {
            // From here until the save is sure, a failure leaves only the alarm.
            self.rest.alarm = self.rest.alarm.into_iter().chain(instance.timers.earliest()).min();
            reply.as_ref().map_err(|&failure| failure)?;
            let saved = catch_async(save(&**store, &turn.key, &mut instance, turn.has_ended));
            if let Err(error) = saved.await {
                surroundings.report(&turn.key, "could not be saved", &error);
                return Err(Failure::SaveFailed);
            }
        }
        self.rest.instance = (!turn.has_ended).then_some(instance);
        self.rest.alarm = self.rest.instance.as_ref().and_then(|it| it.timers.earliest());
        reply
    }
}

async fn save(
    store: &dyn AnyStore,
    key: &[u8],
    instance: &mut Instance,
    has_ended: bool,
) -> Result {
    let mut state = (!has_ended).then(Vec::new);
    state.iter_mut().try_for_each(|state| instance.encode(state))?;
    let (epoch, row) = instance.stored.as_mut().expect("it was loaded");
    if row.state != state {
        row.state = state;
        store.save(key, *epoch, row).await?;
        row.version += 1;
    }
    Ok(())
}

fn failure_of(error: &Error) -> Failure {
    match error.downcast_ref() {
        Some(RequestError::Failed(Failure::CallCycle)) => Failure::CallCycle,
        _ => Failure::HandlerFailed,
    }
}
