//! One sending thread.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::{
    Error, Hooks, Plan, Progress, Rate,
    books::Books,
    keys::Keys,
    nanos,
    pace::{Schedule, Window},
    payloads::Payloads,
    report::Tally,
    target::{Request, Target},
};

/// The longest sleep, so that the stop flag and time-outs are seen.
const NAP_NS: u64 = 10_000_000;
const PROGRESS_NS: u64 = 100_000_000;
/// How long past the planned end a generator that is behind may go on catching up.
const CATCH_UP_NS: u64 = 500_000_000;
/// The window holds at most this many bursts: more only adds delay, and misses the caches.
const WINDOW_BURSTS: u64 = 8;
/// About what the kernel charges a socket's buffer for a datagram, beyond its bytes.
const DATAGRAM_OVERHEAD_BYTES: usize = 1024;

/// What all threads share.
pub(crate) struct Shared<'a> {
    plan: &'a Plan,
    hooks: Hooks<'a>,
    keys: Keys,
    payloads: Payloads,
    sent: AtomicU64,
    replied: AtomicU64,
}

impl<'a> Shared<'a> {
    pub fn new(plan: &'a Plan, hooks: Hooks<'a>) -> Shared<'a> {
        let keys = Keys::new(plan.keys, plan.distribution);
        let (payloads, (sent, replied)) = (Payloads::new(plan.size, plan.seed), Default::default());
        Shared { plan, hooks, keys, payloads, sent, replied }
    }
}

pub(crate) struct Worker<'a, T> {
    shared: &'a Shared<'a>,
    leads: bool,
    target: T,
    /// At a fixed rate: when each request is due, and how many there are.
    schedule: Option<(Schedule, u64)>,
    rng: Rng,
    books: Books<'a>,
    /// What has been added to the shared counts of requests and replies.
    published: (u64, u64),
}

impl<'a, T: Target> Worker<'a, T> {
    pub fn new(shared: &'a Shared<'a>, thread: usize, target: T, start: Instant) -> Worker<'a, T> {
        let plan = shared.plan;
        let schedule = match plan.rate {
            Rate::PerSecond(rate) => {
                let (thread, threads) = (thread as u64, plan.threads as u64);
                let schedule = Schedule { rate, thread, threads };
                let total = schedule.due_before(nanos(plan.duration));
                Some((schedule, total))
            }
            Rate::Max => None,
        };
        // Our own buffer is the best guess at the target's, which all threads share.
        let room = target.buffer_bytes() / 2 / plan.threads;
        let packed = plan.batch.unwrap_or(DATAGRAM_OVERHEAD_BYTES / plan.size.max(1)).max(1);
        let fit = (room / (plan.size + DATAGRAM_OVERHEAD_BYTES.div_ceil(packed))).max(1) as u64;
        let window = Window::new(fit.min(WINDOW_BURSTS * target.burst()));
        Worker {
            shared,
            leads: thread == 0,
            target,
            schedule,
            rng: Rng::with_seed(plan.seed.wrapping_add(thread as u64)),
            books: Books::new(start, window, &shared.payloads, shared.hooks.outcome),
            published: (0, 0),
        }
    }

    pub fn run(mut self) -> Result<Tally, Error> {
        let plan = self.shared.plan;
        // The default lets a sleep run 50 µs over, which would count as the node's latency.
        nix::sys::prctl::set_timerslack(1).map_err(std::io::Error::from)?;
        let mut end = nanos(plan.duration);
        let (mut idle, mut last_work, mut next_progress) = (0, 0, 0);
        loop {
            let has_read = self.target.receive(&mut self.books)?;
            self.books.close_page();
            let now = self.books.now();
            if now < end && self.shared.hooks.stop.is_some_and(|stop| stop.load(Relaxed)) {
                end = now;
                if let Some((schedule, total)) = &mut self.schedule {
                    *total = schedule.due_before(now).max(self.books.tally.sent);
                }
            }
            let (count, wake) = self.due(now, end);
            self.send(count.min(self.target.burst()), now)?;
            if now >= next_progress {
                next_progress = now + PROGRESS_NS;
                self.publish(now);
            }
            if has_read || count > 0 {
                last_work = now;
            } else if wake.is_none() && self.books.tally.open() == 0 {
                break;
            } else {
                if !plan.spin {
                    let time = wake.map_or(NAP_NS, |wake| wake.saturating_sub(self.books.now()));
                    self.target.wait(Duration::from_nanos(time.min(NAP_NS)))?;
                }
                idle += self.books.now().min(end).saturating_sub(now);
            }
        }
        let (now, mut tally) = (self.books.now(), self.books.tally);
        tally.unsent = self.schedule.map_or(0, |(_, total)| total - tally.sent);
        tally.busy = 1.0 - idle as f64 / now.min(end).max(1) as f64;
        tally.elapsed = Duration::from_nanos(last_work.max(end));
        self.target.count_datagrams(&mut tally);
        Ok(tally)
    }

    /// How many requests may go now, and when to look again unless all have gone.
    fn due(&self, now: u64, end: u64) -> (u64, Option<u64>) {
        let sent = self.books.tally.sent;
        match &self.schedule {
            Some((schedule, total)) if sent < *total && now < end + CATCH_UP_NS => {
                (schedule.due_before(now + 1).min(*total) - sent, Some(schedule.due(sent)))
            }
            None if now < end => {
                (self.books.window.room(self.target.in_flight(), self.target.burst()), Some(end))
            }
            _ => (0, None),
        }
    }

    fn send(&mut self, count: u64, now: u64) -> Result<(), Error> {
        let Worker { shared, target, schedule, rng, books, .. } = self;
        let first = books.tally.sent;
        let (due, step) = schedule.as_ref().map_or((now, 0), |(it, _)| (it.due(first), it.step()));
        if count > 0 {
            books.tally.lag_ns.saturating_record_n(now - due, count);
            books.tally.sent += count;
        }
        let requests = (0..count).map(|index| Request {
            due: due + index * step,
            key: shared.keys.draw(rng),
            variant: (first + index) as u32 % Payloads::VARIANTS,
        });
        target.send(requests, books)?;
        books.close_page();
        Ok(())
    }

    fn publish(&mut self, now: u64) {
        let Some(progress) = self.shared.hooks.progress else { return };
        let counts = (self.books.tally.sent, self.books.tally.replied);
        let before = std::mem::replace(&mut self.published, counts);
        let add = |sum: &AtomicU64, more| sum.fetch_add(more, Relaxed) + more;
        let sent = add(&self.shared.sent, counts.0 - before.0);
        let replied = add(&self.shared.replied, counts.1 - before.1);
        if self.leads {
            progress(Progress { elapsed: Duration::from_nanos(now), sent, replied });
        }
    }
}
