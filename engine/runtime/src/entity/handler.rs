//! The handler that a shard of entities shows to its node.

use std::sync::Arc;

use ringway_proto::Served;
use tokio::task::AbortHandle;

use super::{
    Result,
    cycles::{self, Content},
    instance::{Instance, form},
    run::expiry,
    shard::{Shard, Surroundings},
    table::{Letter, Rest},
    timers::Due,
};
use crate::{Failure, Given, Handler, Keeper, Message, io::clock};

pub(super) struct EntityHandler {
    shard: Arc<Shard>,
    timekeeper: AbortHandle,
}

impl EntityHandler {
    pub fn new(surroundings: Arc<Surroundings>) -> EntityHandler {
        let shard = Shard::new(surroundings);
        let timekeeper = shard.surroundings.runtime.spawn(shard.clone().keep_time()).abort_handle();
        EntityHandler { shard, timekeeper }
    }

    fn unpack(&self, key: &[u8], envelope: &[u8]) -> Result<Rest> {
        let entities = &self.shard.surroundings.entities;
        let make = entities.maker(key).ok_or(Failure::UnknownKind)?;
        if let Some(due) = envelope.strip_prefix(&[form::STORED]) {
            entities.store.as_ref().ok_or("a store holds it, and this node has none")?;
            return Ok(Rest { alarm: Some(Due::from_bytes(due.try_into()?)), ..Rest::default() });
        }
        let instance = Instance::new(make, Some(envelope))?;
        let (alarm, expiry) = (instance.timers.earliest(), expiry(&instance));
        Ok(Rest { instance: Some(instance), alarm, expiry })
    }
}

impl Handler for EntityHandler {
    fn handle(&mut self, message: Message<'_>) {
        let (shard, key) = (&self.shard, message.key());
        let Surroundings { entities, runtime, .. } = &*shard.surroundings;
        if message.is_broadcast() {
            if let Some(handle) = &entities.on_broadcast {
                handle(message);
            }
            return;
        }
        let (call, payload) = match Content::of(message.payload()) {
            Content::Message(call, payload) => (call, payload),
            Content::Probe(path) => {
                let responder = message.reply_later();
                runtime.spawn(cycles::answer(shard.clone(), key.into(), path.into(), responder));
                return;
            }
        };
        if entities.maker(key).is_none() {
            return message.reply_later().fail(Failure::UnknownKind);
        }
        let letter = Letter {
            payload: payload.into(),
            epoch: message.epoch(),
            arrived: clock::now(),
            is_request: message.is_request(),
            is_state_lost: message.is_state_lost(),
            caller: message.caller(),
            call,
            responder: message.reply_later(),
        };
        let may_be_stuck =
            shard.table().post(key, letter, |key, id, rest| shard.spawn(key, id, rest));
        if let Some(call) = call.filter(|_| may_be_stuck) {
            runtime.spawn(cycles::watch(shard.clone(), key.into(), call));
        }
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        Some(self)
    }
}

impl Keeper for EntityHandler {
    fn list(&mut self, cursor: u64, visit: &mut dyn FnMut(&[u8])) -> u64 {
        self.shard.table().list(cursor, visit)
    }

    fn give(&mut self, key: &[u8], out: &mut Vec<u8>) -> Given {
        let mut table = self.shard.table();
        if table.is_busy(key) {
            return Given::Busy;
        }
        let Rest { instance, alarm, .. } = table.remove(key).unwrap_or_default();
        drop(table);
        match (instance.filter(|instance| instance.stored.is_none()), alarm) {
            (Some(instance), _) => instance.encode(out).map_or(Given::Failed, |()| Given::State),
            (None, Some(alarm)) => {
                out.push(form::STORED);
                out.extend(alarm.to_bytes());
                Given::State
            }
            (None, None) => Given::Nothing,
        }
    }

    fn restore(&mut self, key: &[u8], state: &[u8]) -> bool {
        let unpacked = self.unpack(key, state).inspect_err(|error| {
            self.shard.surroundings.report(key, "could not be restored", error);
        });
        let is_usable = unpacked.is_ok();
        self.shard.table().insert(key, unpacked.unwrap_or_default());
        is_usable
    }

    fn forget(&mut self, key: &[u8]) {
        self.shard.table().remove(key);
    }

    fn set_live(&mut self, live: &[Served]) {
        let mut table = self.shard.table();
        table.set_live(live, clock::now());
    }
}

impl Drop for EntityHandler {
    fn drop(&mut self) {
        self.timekeeper.abort();
        self.shard.table().clear();
    }
}
