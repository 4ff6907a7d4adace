//! Deadlines for futures, so that they need no particular executor.

use std::{
    collections::BTreeMap,
    future::{Future, poll_fn},
    io,
    pin::pin,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    task::{Poll, Waker},
    thread,
};

use ringway_proto::Time;

use crate::io::clock;

struct Alarms {
    wakers: BTreeMap<(Time, u64), Waker>,
    last_number: u64,
    /// When the timer thread will next look.
    next_look: Time,
    has_thread: bool,
}

static ALARMS: Mutex<Alarms> = Mutex::new(Alarms {
    wakers: BTreeMap::new(),
    last_number: 0,
    next_look: Time::NEVER,
    has_thread: false,
});
static EARLIER: Condvar = Condvar::new();

fn alarms() -> MutexGuard<'static, Alarms> {
    ALARMS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the process's one timer thread, as every node and client does before it sets an alarm.
/// A node calls this early, since a thread inherits the pinning of the one that starts it.
pub(crate) fn start() -> io::Result<()> {
    let mut alarms = alarms();
    if !alarms.has_thread {
        thread::Builder::new().name("ringway-timer".into()).spawn(run)?;
        alarms.has_thread = true;
    }
    Ok(())
}

fn run() {
    loop {
        let (mut alarms, now) = (alarms(), clock::now());
        match alarms.wakers.first_entry() {
            Some(first) if first.key().0 <= now => {
                let waker = first.remove();
                drop(alarms);
                waker.wake();
            }
            first => {
                let next_look = first.map_or(Time::NEVER, |first| first.key().0);
                alarms.next_look = next_look;
                drop(EARLIER.wait_timeout(alarms, next_look - now));
            }
        }
    }
}

/// One entry in [`ALARMS`], removed on drop.
struct Alarm {
    at: Time,
    number: Option<u64>,
}

impl Alarm {
    fn set(&mut self, waker: &Waker) {
        let mut alarms = alarms();
        debug_assert!(alarms.has_thread);
        let number = *self.number.get_or_insert_with(|| {
            alarms.last_number += 1;
            alarms.last_number
        });
        // Dropping a waker may drop a task and its alarms, so that happens outside the lock.
        let replaced = alarms.wakers.insert((self.at, number), waker.clone());
        if self.at < alarms.next_look {
            alarms.next_look = self.at;
            EARLIER.notify_one();
        }
        drop(alarms);
        drop(replaced);
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let removed = self.number.and_then(|number| alarms().wakers.remove(&(self.at, number)));
        drop(removed);
    }
}

/// The output of `future`, or `None` if `deadline` comes first.
pub(crate) async fn before<T>(deadline: Time, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    let mut alarm = Alarm { at: deadline, number: None };
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if clock::now() >= deadline => Poll::Ready(None),
        Poll::Pending => {
            alarm.set(context.waker());
            Poll::Pending
        }
    })
    .await
}

/// Ends at `deadline`.
pub(crate) async fn until(deadline: Time) {
    before(deadline, std::future::pending::<()>()).await;
}
