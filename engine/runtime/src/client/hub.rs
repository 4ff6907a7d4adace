//! What the clones of a client and their calls share, behind one lock, and the ways to wait on it.
//!
//! The handlers of all shards share it too. One client's calls for a key keep their order whichever
//! threads make them, and that takes one connection.

use std::{
    cell::{Cell, RefCell},
    io, mem,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    task::{Wake, Waker},
    thread,
    time::Duration,
};

use ringway_proto::client::{Call, Connection};

use super::{
    link::{Link, Tag},
    rota::Rota,
    slots::{Content, SlotId, Waiter},
    way::Way,
};
use crate::{
    RequestError,
    io::{clock, poller::wait_readable},
    limits::{BACKSTOP, LEADER_SLEEP_MAX},
    timer::{Descriptor, Watch},
    worker::on_shard_thread,
};

thread_local! {
    /// An empty list, to exchange for that of those to wake.
    static SPARE: Cell<Vec<Waiter>> = const { Cell::new(Vec::new()) };
    /// The clients that this shard's handler has called in this turn.
    static CALLED: RefCell<Vec<Arc<Hub>>> = const { RefCell::new(Vec::new()) };
}

/// Sends together what this shard's handler has sent in this turn.
#[inline]
pub(crate) fn flush_handlers_calls() {
    while let Some(hub) = CALLED.with_borrow_mut(Vec::pop) {
        let state = &mut *hub.lock();
        if state.link.has_unsent() {
            state.link.flush();
            state.cover();
        }
    }
}

pub(super) struct Hub {
    state: Mutex<State>,
    descriptor: Descriptor,
}

pub(super) struct State {
    pub link: Link,
    rota: Rota,
    /// Keeps a client that has been dropped until its calls have ended.
    lingering: Option<Arc<Hub>>,
}

impl Hub {
    pub(super) fn new(way: Way, connection: Connection<Tag>) -> io::Result<Arc<Hub>> {
        let descriptor = way.descriptor();
        let watch = Watch::new(descriptor.clone())?;
        Ok(Arc::new_cyclic(|hub| {
            let waker = |act| Waker::from(Arc::new(Summons { hub: hub.clone(), act }));
            let rota = Rota::new(watch, waker(Rota::on_readable), waker(Rota::on_alarm));
            let state = State { link: Link::new(way, connection), rota, lingering: None };
            Hub { state: Mutex::new(state), descriptor }
        }))
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked(Some(self.state.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Makes a call that its caller does not block for. It leaves now if it is the only one.
    #[inline]
    pub(super) fn start(
        self: &Arc<Hub>,
        state: &mut State,
        call: Call<'_>,
        content: Content,
    ) -> SlotId {
        let (is_covered, is_lone) = (state.link.has_unsent(), !state.link.is_busy());
        let slot = state.link.ends.slots.open(content);
        state.link.submit(call, slot, 0);
        if is_lone {
            state.link.flush();
        } else if on_shard_thread() {
            CALLED.with_borrow_mut(|called| {
                if !called.iter().any(|hub| Arc::ptr_eq(hub, self)) {
                    called.push(self.clone());
                }
            });
        }
        if is_lone || !is_covered {
            state.cover();
        }
        slot
    }

    /// Blocks until `slot` is ready.
    pub(super) fn wait<'a>(&'a self, mut state: Locked<'a>, slot: SlotId) -> Locked<'a> {
        let mut has_parked = false;
        while !state.link.ends.slots.is_ready(slot) {
            let State { link, rota, .. } = &mut *state;
            // Of threads that were woken together, the last to run flushes for all.
            let is_flush_left = rota.has_leader() && link.ends.slots.has_roused_threads();
            if link.has_unsent() && !is_flush_left {
                link.flush();
            } else if rota.has_leader() {
                link.ends.slots.wait_as_thread(slot);
                state.cover();
                drop(state);
                thread::park();
                state = self.lock();
                state.link.ends.slots.resume(slot);
                has_parked = true;
            } else {
                let now = clock::now();
                let until = link.due().min(now + LEADER_SLEEP_MAX);
                rota.lead(until);
                drop(state);
                wait_readable(self.descriptor.as_fd(), until - now);
                state = self.lock();
                let State { link, rota, .. } = &mut *state;
                rota.stop_leading();
                rota.serve(link);
            }
        }
        if has_parked && state.link.has_unsent() && !state.link.ends.slots.has_roused_threads() {
            state.link.flush();
        }
        state.release(slot);
        state.cover();
        state
    }

    /// Blocks until no one-way message awaits its confirmation.
    pub(super) fn confirm_sends(&self, timeout: Duration) -> Result<(), RequestError> {
        let deadline = clock::now() + timeout;
        loop {
            let mut state = self.lock();
            if state.link.has_unconfirmed_sends() {
                state.serve();
            }
            match state.link.has_unconfirmed_sends() {
                false => return Ok(()),
                true if state.link.is_stopped() => return Err(RequestError::Stopped),
                true if on_shard_thread() => return Err(RequestError::WouldDeadlock),
                true if clock::now() >= deadline => return Err(RequestError::Timeout),
                true => drop(state),
            }
            // Not for long, since another thread may take the confirmation.
            wait_readable(self.descriptor.as_fd(), BACKSTOP);
        }
    }

    /// Has the timer thread see the remaining calls through.
    pub(super) fn linger(self: &Arc<Hub>) {
        let mut state = self.lock();
        if state.link.is_busy() {
            state.serve();
            state.lingering = state.link.is_busy().then(|| self.clone());
        }
    }
}

impl State {
    pub(super) fn cover(&mut self) {
        self.rota.cover(&self.link);
    }

    /// Reads and flushes.
    pub(super) fn serve(&mut self) {
        self.rota.serve(&mut self.link);
        self.cover();
    }

    /// Whether `slot` is ready. If not, `waker` will be woken.
    #[inline]
    pub(super) fn poll(&mut self, slot: SlotId, waker: &Waker) -> bool {
        if self.link.ends.slots.is_ready(slot) {
            self.release(slot);
            return true;
        }
        let State { link, rota, .. } = self;
        let is_free = !rota.is_with_tasks(link);
        if is_free && link.has_unsent() {
            // It yields, so that the calls of the other tasks that are ready leave with its own.
            rota.steward = Some(slot);
            link.ends.slots.woken.push(Waiter::Task(waker.clone()));
            rota.cover(link);
        } else if rota.steward == Some(slot) || is_free && !rota.is_watched() {
            return self.serve_as_steward(slot, waker);
        } else {
            link.ends.slots.wait_as_task(slot, waker);
        }
        false
    }

    fn serve_as_steward(&mut self, slot: SlotId, waker: &Waker) -> bool {
        let State { link, rota, .. } = self;
        // Sending first gives replies the time to come, and each that has spares two threads a sleep.
        if link.has_unsent() {
            link.flush();
        }
        rota.serve(link);
        if link.ends.slots.is_ready(slot) {
            link.ends.slots.note_return(slot);
            rota.hand_on(link);
            return true;
        }
        rota.steward = None;
        link.ends.slots.wait_as_task(slot, waker);
        rota.cover(link);
        false
    }

    /// For a slot that its caller waits on no longer.
    #[inline]
    pub(super) fn release(&mut self, slot: SlotId) {
        let was_last = self.link.ends.slots.note_return(slot);
        if self.rota.steward.map_or(was_last, |steward| steward == slot) {
            self.rota.hand_on(&mut self.link);
        }
    }
}

/// The lock on a [`State`]. Once it is free, those whose calls have ended are woken.
pub(super) struct Locked<'a>(Option<MutexGuard<'a, State>>);

impl Deref for Locked<'_> {
    type Target = State;
    #[inline]
    fn deref(&self) -> &State {
        self.0.as_ref().expect("only dropping unlocks")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("only dropping unlocks")
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.link.ends.slots.woken.is_empty() || self.lingering.is_some() {
            self.unlock_and_wake();
        }
    }
}

impl Locked<'_> {
    fn unlock_and_wake(&mut self) {
        let spare = SPARE.try_with(Cell::take).unwrap_or_default();
        let mut woken = mem::replace(&mut self.link.ends.slots.woken, spare);
        // Whoever has locked the hub holds it too, so this is never the last reference.
        if !self.link.is_busy() {
            self.lingering = None;
        }
        self.0 = None;
        woken.drain(..).for_each(Waiter::wake);
        _ = SPARE.try_with(|spare| spare.set(woken));
    }
}

/// How the timer thread calls on a hub.
struct Summons {
    hub: Weak<Hub>,
    act: fn(&mut Rota, &mut Link),
}

impl Wake for Summons {
    fn wake(self: Arc<Self>) {
        if let Some(hub) = self.hub.upgrade() {
            let State { link, rota, .. } = &mut *hub.lock();
            (self.act)(rota, link);
        }
    }
}
