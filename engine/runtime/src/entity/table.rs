//! The entities of one shard: which rest, which are busy, and what is due when.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    mem,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use ringway_proto::{Served, Time};
use tokio::{sync::Notify, task::AbortHandle};

use super::{
    MAILBOX_MAX,
    cycles::CallId,
    instance::Instance,
    limits::{DUE_BATCH, QUEUED_BYTES_MAX},
    timers::Due,
};
use crate::{Caller, Epoch, Failure, Id, Responder, StateMap, io::clock};

/// A message in a mailbox.
pub(super) struct Letter {
    pub payload: Vec<u8>,
    pub epoch: Epoch,
    pub arrived: Time,
    pub is_request: bool,
    pub is_state_lost: bool,
    pub caller: Option<Caller>,
    /// Set if another entity waits for the reply.
    pub call: Option<CallId>,
    pub responder: Responder,
}

pub(super) enum Job {
    Letter(Letter),
    Timer(Epoch),
}

/// An entity between its turns. It may be only an alarm, if a store holds it.
#[derive(Default)]
pub(super) struct Rest {
    pub instance: Option<Box<Instance>>,
    pub alarm: Option<Due>,
    pub expiry: Option<Time>,
}

impl Rest {
    fn due(&self) -> Option<Time> {
        self.alarm.map(|alarm| alarm.at).or(self.expiry)
    }
}

/// Tells an entity's task from that of an earlier entity of the same key.
pub(super) type RunId = u64;

/// An entity that its task has.
pub(super) struct Busy {
    run: RunId,
    task: AbortHandle,
    mailbox: VecDeque<Letter>,
    /// The call that the present turn answers.
    answering: Option<CallId>,
    was_timer: bool,
    /// The open calls of the present turn, with their keys.
    pub waits: HashMap<CallId, Box<[u8]>>,
}

enum Activity {
    Resting(Rest),
    Busy(Box<Busy>),
}

struct Slot {
    activity: Activity,
    /// Its entry in the agenda. That may be too early, so that most turns need not move it.
    listed: Option<Time>,
}

pub(super) struct Table {
    slots: StateMap<Slot>,
    /// Timers that are due but not live wait at [`Time::NEVER`].
    agenda: BTreeSet<(Time, Box<[u8]>)>,
    alarm: Arc<Notify>,
    live: Vec<Served>,
    queued_bytes: usize,
    runs: RunId,
    /// The entities of all shards.
    count: Arc<AtomicUsize>,
    limit: usize,
}

impl Table {
    pub fn new(count: Arc<AtomicUsize>, limit: usize, alarm: Arc<Notify>) -> Table {
        let (slots, agenda, live) = (StateMap::new(), BTreeSet::new(), Vec::new());
        Table { slots, agenda, alarm, live, queued_bytes: 0, runs: 0, count, limit }
    }

    /// Queues a letter, or fails it. Says whether it now waits behind a turn that has open calls.
    pub fn post(
        &mut self,
        key: &[u8],
        letter: Letter,
        spawn: impl FnOnce(&[u8], RunId, Rest) -> AbortHandle,
    ) -> bool {
        let refusal = match self.slots.get(key).map(|slot| &slot.activity) {
            _ if self.queued_bytes + letter.payload.len() > QUEUED_BYTES_MAX => Some(Failure::Busy),
            Some(Activity::Busy(busy)) if busy.mailbox.len() >= MAILBOX_MAX => {
                Some(Failure::MailboxFull)
            }
            Some(_) => None,
            None => (!self.admit(key)).then_some(Failure::TooManyEntities),
        };
        if let Some(failure) = refusal {
            letter.responder.fail(failure);
            return false;
        }
        self.queued_bytes += letter.payload.len();
        let busy = self.wake(key, spawn);
        busy.mailbox.push_back(letter);
        !busy.waits.is_empty()
    }

    fn admit(&mut self, key: &[u8]) -> bool {
        let one_more = |count| (count < self.limit).then_some(count + 1);
        let has_room = self.count.try_update(Relaxed, Relaxed, one_more).is_ok();
        if has_room {
            let activity = Activity::Resting(Rest::default());
            self.slots.insert(key, Slot { activity, listed: None });
        }
        has_room
    }

    fn wake(
        &mut self,
        key: &[u8],
        spawn: impl FnOnce(&[u8], RunId, Rest) -> AbortHandle,
    ) -> &mut Busy {
        let activity = &mut self.slots.get_mut(key).expect("the key has a slot").activity;
        if let Activity::Resting(rest) = activity {
            self.runs += 1;
            *activity = Activity::Busy(Box::new(Busy {
                run: self.runs,
                task: spawn(key, self.runs, mem::take(rest)),
                mailbox: VecDeque::with_capacity(1),
                answering: None,
                was_timer: false,
                waits: HashMap::new(),
            }));
        }
        let Activity::Busy(busy) = activity else { unreachable!("it was just woken") };
        busy
    }

    fn any_busy(&mut self, key: &[u8]) -> Option<&mut Busy> {
        let Activity::Busy(busy) = &mut self.slots.get_mut(key)?.activity else { return None };
        Some(busy)
    }

    /// The entity that the task `run` has, unless it has been forgotten.
    pub fn busy(&mut self, key: &[u8], run: RunId) -> Option<&mut Busy> {
        self.any_busy(key).filter(|busy| busy.run == run)
    }

    /// What the task `run` does next. If nothing, the table takes `rest` back.
    pub fn next(&mut self, key: &[u8], run: RunId, rest: &mut Rest) -> Option<Job> {
        let timer = rest.alarm.and_then(|alarm| {
            let now = clock::now();
            (alarm.at <= now).then(|| self.live_epoch(key, now))?
        });
        let busy = self.busy(key, run)?;
        // Timers and letters alternate, so that neither starves the other.
        let timer = timer.filter(|_| !busy.was_timer || busy.mailbox.is_empty());
        (busy.was_timer, busy.answering) = (timer.is_some(), None);
        if let Some(epoch) = timer {
            return Some(Job::Timer(epoch));
        }
        let Some(letter) = busy.mailbox.pop_front() else {
            self.lay_to_rest(key, mem::take(rest));
            return None;
        };
        busy.answering = letter.call;
        self.queued_bytes -= letter.payload.len();
        Some(Job::Letter(letter))
    }

    fn lay_to_rest(&mut self, key: &[u8], rest: Rest) {
        let (due, is_empty) = (rest.due(), rest.instance.is_none() && rest.alarm.is_none());
        self.slots.get_mut(key).expect("the key has a slot").activity = Activity::Resting(rest);
        if is_empty {
            self.remove(key);
        } else if let Some(due) = due {
            self.list_by(key, due);
        }
    }

    /// Makes sure that the agenda has the key at `due` or before.
    fn list_by(&mut self, key: &[u8], due: Time) {
        let listed = &mut self.slots.get_mut(key).expect("the key has a slot").listed;
        if listed.is_some_and(|listed| listed <= due) {
            return;
        }
        if let Some(later) = listed.replace(due) {
            self.agenda.remove(&(later, key.into()));
        }
        if due < self.agenda.first().map_or(Time::NEVER, |first| first.0) {
            self.alarm.notify_one();
        }
        self.agenda.insert((due, key.into()));
    }

    /// Does some of what is due, and says when there is more.
    pub fn tend(
        &mut self,
        now: Time,
        spawn: impl Fn(&[u8], RunId, Rest) -> AbortHandle,
    ) -> Option<Time> {
        for _ in 0..DUE_BATCH {
            let &(next, _) = self.agenda.first().filter(|first| first.0 < Time::NEVER)?;
            if next > now {
                return Some(next);
            }
            let (_, key) = self.agenda.pop_first()?;
            let slot = self.slots.get_mut(&key).expect("the agenda has only keys with a slot");
            slot.listed = None;
            let Activity::Resting(rest) = &slot.activity else { continue };
            match (rest.due(), rest.alarm) {
                (None, _) => {}
                (Some(due), _) if due > now => self.list_by(&key, due),
                (_, None) => _ = self.remove(&key),
                _ if self.live_epoch(&key, now).is_some() => _ = self.wake(&key, &spawn),
                _ => self.list_by(&key, Time::NEVER),
            }
        }
        Some(now)
    }

    fn live_epoch(&self, key: &[u8], now: Time) -> Option<Epoch> {
        let id = Id::of_key(key);
        let lease = self.live.iter().find(|lease| lease.range.contains(id) && now < lease.until);
        lease.map(|lease| lease.epoch)
    }

    /// Replaces the keys whose timers may fire.
    pub fn set_live(&mut self, live: &[Served], now: Time) {
        let is_renewal =
            |new: &Served| self.live.iter().any(|old| old.range == new.range && now < old.until);
        if !live.iter().all(is_renewal) {
            for (_, key) in self.agenda.split_off(&(Time::NEVER, Box::default())) {
                self.list_by(&key, now);
            }
        }
        live.clone_into(&mut self.live);
    }

    /// The open calls of the turn that `call` waits for, if it has reached this key unanswered.
    pub fn waits_behind(&mut self, key: &[u8], call: CallId) -> Vec<(CallId, Box<[u8]>)> {
        let is_here = |busy: &&mut Busy| {
            busy.answering == Some(call) || busy.mailbox.iter().any(|it| it.call == Some(call))
        };
        let busy = self.any_busy(key).filter(is_here);
        busy.map_or_else(Vec::new, |busy| busy.waits.clone().into_iter().collect())
    }

    /// Fails the queued letters that `chosen` picks.
    pub fn fail_queued(&mut self, key: &[u8], failure: Failure, chosen: impl Fn(&Letter) -> bool) {
        let Some(busy) = self.any_busy(key) else { return };
        let (failed, kept) = mem::take(&mut busy.mailbox).into_iter().partition(chosen);
        busy.mailbox = kept;
        for letter in failed {
            self.queued_bytes -= letter.payload.len();
            letter.responder.fail(failure);
        }
    }

    /// As [`Keeper::list`](crate::Keeper::list).
    pub fn list(&self, cursor: u64, visit: &mut dyn FnMut(&[u8])) -> u64 {
        self.slots.list(cursor, visit)
    }

    pub fn is_busy(&mut self, key: &[u8]) -> bool {
        self.any_busy(key).is_some()
    }

    /// Replaces the key's entity, even past the limit.
    pub fn insert(&mut self, key: &[u8], rest: Rest) {
        self.remove(key);
        self.count.fetch_add(1, Relaxed);
        self.slots.insert(key, Slot { activity: Activity::Resting(Rest::default()), listed: None });
        self.lay_to_rest(key, rest);
    }

    /// Takes an entity out. If it is busy, its turn is cancelled and nothing is left of it.
    pub fn remove(&mut self, key: &[u8]) -> Option<Rest> {
        self.fail_queued(key, Failure::Retry, |_| true);
        let slot = self.slots.remove(key)?;
        self.count.fetch_sub(1, Relaxed);
        if let Some(listed) = slot.listed {
            self.agenda.remove(&(listed, key.into()));
        }
        match slot.activity {
            Activity::Resting(rest) => Some(rest),
            Activity::Busy(busy) => {
                busy.task.abort();
                None
            }
        }
    }

    /// Drops every entity, and cancels every turn.
    pub fn clear(&mut self) {
        self.agenda.clear();
        self.slots.retain(|_, slot| {
            if let Activity::Busy(busy) = &slot.activity {
                busy.task.abort();
            }
            false
        });
    }
}
