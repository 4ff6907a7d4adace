//! The flows that clients have with a shard, by ticket.

mod flow;
mod pushes;
mod returns;

use std::collections::BTreeMap;

use self::{flow::Flow, returns::Returns};
pub(super) use self::{
    flow::{Declared, Speaker},
    pushes::{Listeners, dismiss_listeners, take_push},
};
use super::ShardConfig;
use crate::{
    DropReason, Occupancy, Time,
    limits::flow::{
        FLOW_BACKLOG_BYTES, FLOW_IDLE, FLOWS_BYTES_CROWDED, FLOWS_BYTES_MAX, FLOWS_MAX, PART_BYTES,
        REPAIR_LINGER,
    },
    limits::shard::LOOSE_PAYLOAD_BYTES_MAX,
    support::Secrets,
    wire::{
        flow::Handle,
        frame::{Context, Frame, Pieces},
    },
};

/// A ticket is 48 secret bits above its slot.
const _: () = assert!(FLOWS_MAX <= 1 << 16);

struct FlowSlot {
    ticket: u64,
    nonce: u64,
    flow: Flow,
    /// Its share of [`Flows::bytes`].
    bytes: usize,
    /// It is in the list of those that may have something to send.
    is_active: bool,
    /// It is in the list of those that have a timer.
    is_watched: bool,
    /// Its messages wait until more of its replies are confirmed.
    is_congested: bool,
    /// Its client has spoken since the last sweep.
    is_heard: bool,
}

pub(super) struct Flows {
    pub listeners: Listeners,
    pub returns: Returns,
    slots: Vec<Option<FlowSlot>>,
    free: Vec<u16>,
    /// A client asks again and again while a shard is held up, and must not get a flow each time.
    by_nonce: BTreeMap<u64, u64>,
    secrets: Secrets,
    active: Vec<u64>,
    watched: Vec<u64>,
    next_watch: Time,
    next_sweep: Time,
    bytes: usize,
    has_new_room: bool,
    /// Until when a client may yet ask for something again.
    busy_until: Time,
}

fn slot_of(slots: &mut [Option<FlowSlot>], ticket: u64) -> Option<&mut FlowSlot> {
    slots.get_mut(usize::from(ticket as u16))?.as_mut().filter(|slot| slot.ticket == ticket)
}

impl Flows {
    pub fn new(config: &ShardConfig) -> Flows {
        Flows {
            listeners: Listeners::default(),
            returns: Returns::default(),
            slots: Vec::new(),
            free: Vec::new(),
            by_nonce: BTreeMap::new(),
            secrets: Secrets::new(&config.secret, &[config.index, b't']),
            active: Vec::new(),
            watched: Vec::new(),
            next_watch: Time::NEVER,
            next_sweep: Time::NEVER,
            bytes: 0,
            has_new_room: false,
            busy_until: Time::ZERO,
        }
    }

    fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Returns the ticket of the flow that was asked for with `nonce`, now or before.
    pub fn open(&mut self, now: Time, nonce: u64, path: Context) -> Result<u64, DropReason> {
        if let Some(&ticket) = self.by_nonce.get(&nonce) {
            return Ok(ticket);
        } else if self.len() == FLOWS_MAX {
            return Err(DropReason::NoFlow);
        }
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            (self.slots.len() - 1) as u16
        });
        let ticket = self.secrets.draw() << 16 | u64::from(index);
        self.slots[usize::from(index)] = Some(FlowSlot {
            ticket,
            nonce,
            flow: Flow::new(path),
            bytes: 0,
            is_active: false,
            is_watched: false,
            is_congested: false,
            is_heard: true,
        });
        self.by_nonce.insert(nonce, ticket);
        self.next_sweep = self.next_sweep.min(now + FLOW_IDLE);
        Ok(ticket)
    }

    pub fn close(&mut self, ticket: u64) {
        let place = self.slots.get_mut(usize::from(ticket as u16));
        if let Some(slot) = place.and_then(|place| place.take_if(|slot| slot.ticket == ticket)) {
            self.free.push(ticket as u16);
            self.by_nonce.remove(&slot.nonce);
            self.bytes -= slot.bytes;
            self.has_new_room |= slot.is_congested;
            self.listeners.forget(slot.flow.declared.handle, ticket);
        }
    }

    #[inline]
    pub fn get(&self, ticket: u64) -> Option<&Flow> {
        let slot = self.slots.get(usize::from(ticket as u16))?.as_ref()?;
        (slot.ticket == ticket).then_some(&slot.flow)
    }

    /// The flow, which will be polled at the end of the turn.
    #[inline]
    fn activate(&mut self, ticket: u64) -> Option<&mut FlowSlot> {
        let slot = slot_of(&mut self.slots, ticket)?;
        if !std::mem::replace(&mut slot.is_active, true) {
            self.active.push(ticket);
        }
        Some(slot)
    }

    /// The flow of a client that has just spoken.
    #[inline]
    pub fn hear(&mut self, ticket: u64) -> Option<&mut Flow> {
        let slot = self.activate(ticket)?;
        slot.is_heard = true;
        Some(&mut slot.flow)
    }

    /// Where pushes for the flow's client go, if it takes any.
    #[inline]
    pub fn handle(&self, ticket: Option<u64>) -> Option<Handle> {
        self.get(ticket?)?.declared.handle
    }

    /// Whether the flow's messages must wait, since their replies would only pile up.
    #[inline]
    pub fn is_congested(&mut self, ticket: u64) -> bool {
        let bound = backlog_bound(self.bytes);
        slot_of(&mut self.slots, ticket).is_some_and(|slot| {
            slot.is_congested |= slot.flow.stream.backlog() > bound;
            slot.is_congested
        })
    }

    /// Appends whole, small replies.
    #[inline]
    pub fn write_encoded(&mut self, ticket: u64, frames: &[u8]) -> Result<(), DropReason> {
        self.activate(ticket).ok_or(DropReason::NoFlow)?.flow.stream.write_encoded(frames);
        Ok(())
    }

    /// Appends a reply. Others overtake a large one.
    pub fn reply(&mut self, ticket: u64, frame: Pieces) -> Result<(), DropReason> {
        let Pieces { kind, small, words, rest } = frame;
        let words = words.map(|words| words.map(u64::to_le_bytes));
        let body = [words.as_ref().map_or(&[][..], |words| words.as_flattened()), rest];
        let stream = &mut self.activate(ticket).ok_or(DropReason::NoFlow)?.flow.stream;
        if rest.len() <= LOOSE_PAYLOAD_BYTES_MAX {
            stream.write(kind, small, &body);
            return Ok(());
        }
        stream.write_bulk(kind, small, &body);
        self.weigh(ticket)
    }

    /// Appends a frame that the client does not wait for, in its order.
    pub fn tell(&mut self, ticket: u64, frame: Frame) -> Result<(), DropReason> {
        let flow = &mut self.activate(ticket).ok_or(DropReason::NoFlow)?.flow;
        flow.speak_unasked();
        flow.stream.write(frame.kind, frame.small, &[frame.body]);
        self.weigh(ticket)
    }

    /// Counts the flow's memory, and closes it if that has grown past the bound for all.
    fn weigh(&mut self, ticket: u64) -> Result<(), DropReason> {
        let slot = slot_of(&mut self.slots, ticket).ok_or(DropReason::NoFlow)?;
        let (before, after) = (slot.bytes, slot.flow.stream.memory_bytes());
        (slot.bytes, self.bytes) = (after, self.bytes - before + after);
        if after > before.max(PART_BYTES) && self.bytes > FLOWS_BYTES_MAX {
            self.close(ticket);
            return Err(DropReason::Overloaded);
        }
        Ok(())
    }

    /// Appends the next active flow's frames to `out`, and gives the way that they take.
    pub fn poll(
        &mut self,
        now: Time,
        from: &Speaker,
        out: &mut Vec<u8>,
    ) -> Option<Result<Context, DropReason>> {
        let mut active = std::iter::from_fn(|| self.active.pop());
        let ticket = active.find(|&ticket| slot_of(&mut self.slots, ticket).is_some())?;
        let (slot, bound) = (slot_of(&mut self.slots, ticket)?, backlog_bound(self.bytes));
        slot.is_active = false;
        let (due, sent) = (slot.flow.watch(now), slot.flow.stream.sent());
        if due != Time::NEVER && !std::mem::replace(&mut slot.is_watched, true) {
            self.watched.push(ticket);
        }
        self.next_watch = self.next_watch.min(due);
        slot.flow.poll(now, from, ticket, out);
        if slot.flow.stream.sent() > sent {
            self.busy_until = now + REPAIR_LINGER;
        }
        if slot.is_congested && slot.flow.stream.backlog() <= bound / 2 {
            (slot.is_congested, self.has_new_room) = (false, true);
        }
        let path = *slot.flow.path();
        Some(self.weigh(ticket).map(|()| path))
    }

    /// Whether messages that wait for a flow may now go on.
    pub fn take_new_room(&mut self) -> bool {
        std::mem::take(&mut self.has_new_room)
    }

    /// Does what time has made due.
    pub fn tend(&mut self, now: Time) {
        if now >= self.next_watch {
            self.next_watch = Time::NEVER;
            while let Some(ticket) = self.watched.pop() {
                self.activate(ticket).into_iter().for_each(|slot| slot.is_watched = false);
            }
        }
        if now >= self.next_sweep {
            self.sweep();
            self.returns.forget_old(now);
            self.next_sweep = if self.len() == 0 { Time::NEVER } else { now + FLOW_IDLE };
        }
    }

    fn sweep(&mut self) {
        for index in 0..self.slots.len() {
            let Some(slot) = &mut self.slots[index] else { continue };
            let ticket = slot.ticket;
            if std::mem::take(&mut slot.is_heard) {
                slot.flow.stream.trim();
                _ = self.weigh(ticket);
            } else {
                self.close(ticket);
            }
        }
        if self.len() == 0 {
            (self.slots, self.free) = Default::default();
        }
    }

    #[inline]
    pub fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    #[inline]
    pub fn due(&self) -> Time {
        let has_work = self.has_active() || self.has_new_room;
        if has_work { Time::ZERO } else { self.next_watch.min(self.next_sweep) }
    }

    /// Whether no client is likely to ask for anything again.
    pub fn is_idle(&self, now: Time) -> bool {
        now >= self.busy_until && !self.has_active()
    }

    pub fn occupancy(&self) -> [Occupancy; 2] {
        let bound = FLOWS_BYTES_MAX + FLOWS_MAX * PART_BYTES;
        [
            Occupancy { name: "flows", len: self.len(), bound: FLOWS_MAX },
            Occupancy { name: "flow_bytes", len: self.bytes, bound },
        ]
    }
}

#[inline]
fn backlog_bound(total_bytes: usize) -> usize {
    if total_bytes > FLOWS_BYTES_CROWDED { PART_BYTES } else { FLOW_BACKLOG_BYTES }
}
