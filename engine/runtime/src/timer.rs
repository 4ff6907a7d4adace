//! The process's one waiting thread. It wakes futures and clients when a time has come or a
//! descriptor is readable, so that they need no particular executor.

use std::{
    collections::BTreeMap,
    future::{Future, poll_fn},
    io, mem,
    os::fd::AsFd,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    task::{Poll, Waker},
    thread,
};

use ringway_proto::Time;

use crate::io::{clock, poller::Poller};

struct Waiters {
    alarms: BTreeMap<(Time, u64), Waker>,
    watches: BTreeMap<u64, Waker>,
    last_number: u64,
    /// What the poller's timer is set to.
    next_look: Time,
    has_thread: bool,
}

static WAITERS: Mutex<Waiters> = Mutex::new(Waiters {
    alarms: BTreeMap::new(),
    watches: BTreeMap::new(),
    last_number: 0,
    next_look: Time::NEVER,
    has_thread: false,
});
static POLLER: OnceLock<Poller> = OnceLock::new();

fn waiters() -> MutexGuard<'static, Waiters> {
    WAITERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn poller() -> &'static Poller {
    POLLER.get().expect("every node and client starts the timer")
}

impl Waiters {
    fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn look_by(&mut self, time: Time) {
        if time < self.next_look {
            self.next_look = time;
            poller().wake_at(time);
        }
    }
}

/// Starts the thread, as every node and client does before it sets an alarm. A node calls this
/// early, since a thread inherits the pinning of the one that starts it.
pub(crate) fn start() -> io::Result<()> {
    let mut waiters = waiters();
    if POLLER.get().is_none() {
        _ = POLLER.set(Poller::new()?);
    }
    if !waiters.has_thread {
        thread::Builder::new().name("ringway-timer".into()).spawn(run)?;
        waiters.has_thread = true;
    }
    Ok(())
}

fn run() {
    loop {
        for number in poller().sleep() {
            let waker = waiters().watches.get(&number).cloned();
            waker.into_iter().for_each(Waker::wake);
        }
        let now = clock::now();
        while let Some(waker) = take_due(now) {
            waker.wake();
        }
    }
}

/// The next alarm that is due. After the last, it sets the timer for those that remain.
fn take_due(now: Time) -> Option<Waker> {
    let mut waiters = waiters();
    let first = match waiters.alarms.first_entry() {
        Some(first) if first.key().0 <= now => return Some(first.remove()),
        first => first.map_or(Time::NEVER, |first| first.key().0),
    };
    if waiters.next_look <= now {
        waiters.next_look = Time::NEVER;
    }
    waiters.look_by(first);
    None
}

/// Wakes somebody once, unless it is dropped first.
pub(crate) struct Alarm {
    at: Time,
    number: u64,
}

impl Alarm {
    pub(crate) fn new(at: Time, waker: &Waker) -> Alarm {
        let (waker, mut waiters) = (waker.clone(), waiters());
        let number = waiters.new_number();
        waiters.alarms.insert((at, number), waker);
        waiters.look_by(at);
        Alarm { at, number }
    }

    pub(crate) fn at(&self) -> Time {
        self.at
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // Dropping a waker may drop a task and its alarms, so that happens outside the lock.
        let removed = waiters().alarms.remove(&(self.at, self.number));
        drop(removed);
    }
}

pub(crate) type Descriptor = Arc<dyn AsFd + Send + Sync>;

/// Wakes somebody when a descriptor is readable, once each time that it has been armed.
pub(crate) struct Watch {
    descriptor: Descriptor,
    number: u64,
    is_armed: bool,
}

impl Watch {
    pub(crate) fn new(descriptor: Descriptor) -> io::Result<Watch> {
        start()?;
        let number = waiters().new_number();
        poller().add(&descriptor, number)?;
        Ok(Watch { descriptor, number, is_armed: false })
    }

    pub(crate) fn set_waker(&mut self, waker: Waker) {
        let replaced = waiters().watches.insert(self.number, waker);
        drop(replaced);
    }

    pub(crate) fn is_armed(&self) -> bool {
        self.is_armed
    }

    pub(crate) fn set_armed(&mut self, is_armed: bool) {
        if mem::replace(&mut self.is_armed, is_armed) != is_armed {
            poller().set_armed(&self.descriptor, self.number, is_armed);
        }
    }

    /// For whoever it has woken.
    pub(crate) fn note_fired(&mut self) {
        self.is_armed = false;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        poller().remove(&self.descriptor);
        let removed = waiters().watches.remove(&self.number);
        drop(removed);
    }
}

/// The output of `future`, or `None` if `deadline` comes first.
pub(crate) async fn before<T>(deadline: Time, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    let mut alarm = None;
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if clock::now() >= deadline => Poll::Ready(None),
        Poll::Pending => {
            alarm.replace(Alarm::new(deadline, context.waker()));
            Poll::Pending
        }
    })
    .await
}

/// Ends at `deadline`.
pub(crate) async fn until(deadline: Time) {
    before(deadline, std::future::pending::<()>()).await;
}
