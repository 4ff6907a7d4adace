//! The handshake that lets a producer skip the wake-up of a thread that is not asleep.
//!
//! These are the crate's only hand-written atomics, and loom checks this very file. Each side
//! writes, fences and then reads what the other wrote, so at least one of them sees the other.
//! Every write is a swap, since loom does not order a plain store against another thread's swap.

use super::atomic::{AtomicBool, Ordering, fence};

#[derive(Default)]
pub(crate) struct Sleeper {
    asleep: AtomicBool,
}

impl Sleeper {
    /// For the consumer: whether it may sleep. If so, whoever adds work will wake it.
    #[inline]
    pub(crate) fn may_sleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.asleep.swap(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        !has_work()
    }

    /// For the consumer, once it runs again.
    #[inline]
    pub(crate) fn awake(&self) {
        self.asleep.swap(false, Ordering::Relaxed);
    }

    /// For a producer that has just added work: whether it must wake the consumer.
    #[inline]
    pub(crate) fn must_wake(&self) -> bool {
        fence(Ordering::SeqCst);
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }
}
