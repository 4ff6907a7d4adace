//! Pushes. A client listens at the owner of its handle, which is a key like any other, so a handle
//! stays good wherever it is taken and whichever nodes restart.

use std::collections::BTreeMap;

use crate::{
    DropReason, Epoch, Id,
    data::{
        message::{Message, Request},
        scene::{Setback, ShardScene},
        waiting::Wait,
    },
    wire::{
        flow::Handle,
        frame::{Caller, Frame, kind},
    },
};

/// The flow that listens at each handle, and its standing request. A flow has one handle.
#[derive(Default)]
pub(in crate::data) struct Listeners(BTreeMap<Id, (u64, Request)>);

impl Listeners {
    pub(in crate::data) fn forget(&mut self, handle: Option<Handle>, ticket: u64) {
        let key = handle.map(|handle| Id::of_key(&handle));
        if let Some(key) = key.filter(|key| self.0.get(key).is_some_and(|it| it.0 == ticket)) {
            self.0.remove(&key);
        }
    }
}

/// Takes a `PUSH` or a `LISTEN` whose key this shard serves under `epoch`.
pub(in crate::data) fn take_push(
    scene: &mut ShardScene,
    message: Message,
    epoch: Epoch,
) -> Result<(), Setback> {
    let (Some(own), Some(request)) = (message.from.ticket(), message.request()) else {
        return Err(DropReason::Malformed.into());
    };
    if message.kind() == kind::LISTEN {
        if scene.flows.handle(Some(own)).is_none_or(|handle| handle != message.key()) {
            return Err(DropReason::Forbidden.into());
        }
        scene.flows.listeners.0.insert(message.id, (own, request));
        scene.waiting.release(Wait::Flow);
        return Ok(());
    }
    let listener = scene.flows.listeners.0.get(&message.id).map(|&(ticket, _)| ticket);
    let listener = listener.filter(|&ticket| !scene.flows.is_congested(ticket));
    let pushed = Frame { kind: kind::PUSHED, small: 0, body: message.payload() };
    scene.flows.tell(listener.ok_or(Setback::Wait(Wait::Flow))?, pushed)?;
    scene.reply(message.from, request, epoch, &[]);
    Ok(())
}

/// Sends the listeners whose handles have left this node after them.
pub(in crate::data) fn dismiss_listeners(scene: &mut ShardScene) {
    let snapshot = scene.snapshot;
    let gone: Vec<_> =
        scene.flows.listeners.0.extract_if(.., |&key, _| !snapshot.holds(key)).collect();
    for (key, (ticket, request)) in gone {
        let to = scene.egress.entering(Caller::Flow(ticket));
        scene.redirect(&to, key, request);
        scene.flows.activate(ticket).into_iter().for_each(|slot| slot.flow.speak_unasked());
    }
}
