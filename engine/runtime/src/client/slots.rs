//! A client's calls in progress, and who waits for each.

use std::{mem, task::Waker, thread::Thread};

use ringway_proto::client::{Answer, CallError};

use super::replies::Replies;
use crate::{Caller, Reply, RequestError};

pub(super) type SlotId = u32;
pub(super) type Outcome = Result<Reply, RequestError>;

pub(super) enum Waiter {
    Task(Waker),
    Thread(Thread),
}

impl Waiter {
    pub(super) fn wake(self) {
        match self {
            Waiter::Task(waker) => waker.wake(),
            Waiter::Thread(thread) => thread.unpark(),
        }
    }
}

pub(super) enum Content {
    Free,
    Open(Option<Waiter>),
    Answered(Reply),
    Failed(Box<RequestError>),
    Batch(Box<Batch>),
    /// Nobody wants the ends of these many calls.
    Abandoned(usize),
    /// A push to this caller, which nobody waits for.
    UnheededPush(Caller),
}

impl Content {
    #[inline]
    pub(super) fn outcome(self) -> Outcome {
        match self {
            Content::Answered(reply) => Ok(reply),
            Content::Failed(error) => Err(*error),
            _ => unreachable!("the call has not ended"),
        }
    }

    /// The place of whoever waits, while there is something to wait for.
    #[inline]
    fn waiter(&mut self) -> Option<&mut Option<Waiter>> {
        match self {
            Content::Open(waiter) => Some(waiter),
            Content::Batch(batch) => Some(&mut batch.waiter),
            _ => None,
        }
    }

    #[inline]
    fn take_waiter(&mut self) -> Option<Waiter> {
        self.waiter()?.take()
    }

    pub(super) fn replies(self) -> Replies {
        let Content::Batch(batch) = self else { unreachable!("the slot held no batch") };
        batch.replies
    }
}

/// Many requests that one caller waits for.
pub(super) struct Batch {
    pub replies: Replies,
    /// It is ready while no more than these are open.
    pub ready_at: usize,
    pub waiter: Option<Waiter>,
}

/// One cache line, since a slot has often left the cache by the time that its reply comes.
#[repr(align(64))]
struct Slot {
    content: Content,
    is_listed: bool,
    /// Its end has woken a task, in this round, that has yet to take it.
    is_roused: bool,
    round: u32,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    #[inline]
    fn has_task(&mut self) -> bool {
        matches!(self.content.waiter(), Some(Some(Waiter::Task(_))))
    }
}

#[derive(Default)]
pub(super) struct Slots {
    slots: Vec<Slot>,
    free: Vec<SlotId>,
    /// Every slot that a task waits on, the latest last, among some that it no longer does.
    listed: Vec<SlotId>,
    waiting: usize,
    /// Those to wake once the client's lock is free, since waking may run code that calls it.
    pub woken: Vec<Waiter>,
    /// Threads that have been woken and have yet to run.
    roused_threads: usize,
    /// The same for tasks, in this round.
    roused_tasks: usize,
    round: u32,
}

impl Slots {
    #[inline]
    pub(super) fn open(&mut self, content: Content) -> SlotId {
        if let Some(id) = self.free.pop() {
            self.slots[id as usize].content = content;
            return id;
        }
        self.slots.push(Slot { content, is_listed: false, is_roused: false, round: 0 });
        (self.slots.len() - 1) as SlotId
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting > 0
    }

    pub(super) fn has_roused_threads(&self) -> bool {
        self.roused_threads > 0
    }

    #[inline]
    pub(super) fn has_roused_tasks(&self) -> bool {
        self.roused_tasks > 0
    }

    /// Stops counting on the tasks that have been woken so far.
    pub(super) fn forget_roused_tasks(&mut self) {
        (self.roused_tasks, self.round) = (0, self.round.wrapping_add(1));
    }

    /// Notes that the slot's caller has come for it, and says whether that was the last roused task.
    #[inline]
    pub(super) fn note_return(&mut self, id: SlotId) -> bool {
        let slot = &mut self.slots[id as usize];
        let was_roused = mem::take(&mut slot.is_roused) && slot.round == self.round;
        self.roused_tasks -= usize::from(was_roused);
        was_roused && self.roused_tasks == 0
    }

    #[inline]
    pub(super) fn is_ready(&self, id: SlotId) -> bool {
        match &self.slots[id as usize].content {
            Content::Batch(batch) => batch.replies.open() <= batch.ready_at,
            content => matches!(content, Content::Answered(_) | Content::Failed(_)),
        }
    }

    #[inline]
    pub(super) fn batch(&mut self, id: SlotId) -> &mut Batch {
        match &mut self.slots[id as usize].content {
            Content::Batch(batch) => batch,
            _ => unreachable!("the slot holds no batch"),
        }
    }

    /// Ends a call, which is `item` if the slot holds a batch. Gives the caller of an unheeded push.
    #[inline]
    pub(super) fn end(
        &mut self,
        id: SlotId,
        item: u32,
        result: Result<Answer<'_>, CallError>,
    ) -> Option<Caller> {
        match &mut self.slots[id as usize].content {
            Content::Open(_) => {
                self.rouse(id);
                self.slots[id as usize].content = match result {
                    Ok(answer) => Content::Answered(Reply::copied(answer)),
                    Err(error) => Content::Failed(Box::new(error.into())),
                };
            }
            Content::Batch(batch) => {
                batch.replies.end(item, result);
                if batch.replies.open() == batch.ready_at {
                    self.rouse(id);
                }
            }
            Content::Abandoned(1) => _ = self.take(id),
            Content::Abandoned(open) => *open -= 1,
            &mut Content::UnheededPush(caller) => {
                self.take(id);
                return Some(caller);
            }
            _ => unreachable!("a call has ended twice"),
        }
        None
    }

    /// Ends every call, when their connection never will.
    pub(super) fn end_all(&mut self, error: &CallError) {
        for id in 0..self.slots.len() as SlotId {
            self.wake(id);
            match &mut self.slots[id as usize].content {
                content @ Content::Open(_) => {
                    *content = Content::Failed(Box::new(error.clone().into()))
                }
                Content::Batch(batch) => batch.replies.end_all(error),
                _ => {}
            }
        }
    }

    /// Frees a slot whose calls have all ended.
    #[inline]
    pub(super) fn take(&mut self, id: SlotId) -> Content {
        self.free.push(id);
        mem::replace(&mut self.slots[id as usize].content, Content::Free)
    }

    /// Frees a slot as soon as its calls have ended.
    pub(super) fn abandon(&mut self, id: SlotId) {
        self.wake(id);
        let content = &mut self.slots[id as usize].content;
        match content {
            Content::Open(_) => *content = Content::Abandoned(1),
            Content::Batch(batch) if batch.replies.open() > 0 => {
                *content = Content::Abandoned(batch.replies.open());
            }
            _ => _ = self.take(id),
        }
    }

    #[inline]
    pub(super) fn wait_as_task(&mut self, id: SlotId, waker: &Waker) {
        let slot = &mut self.slots[id as usize];
        if matches!(slot.content.waiter(), Some(Some(Waiter::Task(known))) if known.will_wake(waker))
        {
            return;
        }
        if !mem::replace(&mut slot.is_listed, true) {
            self.listed.push(id);
        }
        self.set_waiter(id, Waiter::Task(waker.clone()));
    }

    /// The thread then parks, and calls [`Slots::resume`].
    pub(super) fn wait_as_thread(&mut self, id: SlotId) {
        self.set_waiter(id, Waiter::Thread(std::thread::current()));
    }

    pub(super) fn resume(&mut self, id: SlotId) {
        match self.slots[id as usize].content.take_waiter() {
            Some(_) => self.waiting -= 1,
            None => self.roused_threads -= 1,
        }
    }

    #[inline]
    fn set_waiter(&mut self, id: SlotId, waiter: Waiter) {
        // Not even dropped here, since that may drop a task and its calls.
        self.wake(id);
        *self.slots[id as usize].content.waiter().expect("the call is open") = Some(waiter);
        self.waiting += 1;
    }

    #[inline]
    fn rouse(&mut self, id: SlotId) {
        let slot = &mut self.slots[id as usize];
        if slot.has_task() {
            (slot.is_roused, slot.round) = (true, self.round);
            self.roused_tasks += 1;
        }
        self.wake(id);
    }

    #[inline]
    fn wake(&mut self, id: SlotId) {
        if let Some(waiter) = self.slots[id as usize].content.take_waiter() {
            self.waiting -= 1;
            self.roused_threads += usize::from(matches!(waiter, Waiter::Thread(_)));
            self.woken.push(waiter);
        }
    }

    /// Wakes one of the tasks that wait, and gives its slot.
    pub(super) fn wake_a_task(&mut self) -> Option<SlotId> {
        loop {
            let id = self.listed.pop()?;
            let slot = &mut self.slots[id as usize];
            slot.is_listed = false;
            if slot.has_task() {
                self.wake(id);
                return Some(id);
            }
        }
    }
}
