//! One sending thread.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use fastrand::Rng;
use ringway_proto::wire::client::Failure;

use crate::{
    Ending, Error, Hooks, Outcome, Plan, Progress, Rate,
    dialect::Dialect,
    keys::{Keys, key},
    pace::{Schedule, Window},
    packer::Packer,
    pending::{Pending, Request},
    report::Tally,
    socket::Socket,
};

/// The longest sleep, so that the stop flag and time-outs are seen.
const NAP_NS: u64 = 10_000_000;
const PROGRESS_NS: u64 = 100_000_000;
/// How long past the planned end a generator that is behind may go on catching up.
const CATCH_UP_NS: u64 = 500_000_000;
/// The window holds at most this many full sends: more only adds delay, and misses the caches.
const WINDOW_SENDS: u64 = 8;
/// About what the kernel charges a socket's buffer for a datagram, beyond its bytes.
const DATAGRAM_OVERHEAD_BYTES: usize = 1024;

/// What all threads share.
pub(crate) struct Shared<'a> {
    plan: &'a Plan,
    hooks: Hooks<'a>,
    keys: Keys,
    sent: AtomicU64,
    replied: AtomicU64,
}

impl<'a> Shared<'a> {
    pub fn new(plan: &'a Plan, hooks: Hooks<'a>, keys: Keys) -> Shared<'a> {
        Shared { plan, hooks, keys, sent: AtomicU64::new(0), replied: AtomicU64::new(0) }
    }

    #[inline]
    fn observe(&self, start: Instant, request: Request, now: u64, ending: Ending<'_>) {
        if let Some(observer) = self.hooks.outcome {
            let [due, ended] = [request.due, now].map(|time| start + Duration::from_nanos(time));
            observer(&Outcome { key: request.key, due, ended, ending });
        }
    }
}

enum Pace {
    Fixed { schedule: Schedule, total: u64 },
    Max(Window),
}

pub(crate) struct Worker<'a, D> {
    shared: &'a Shared<'a>,
    leads: bool,
    socket: Socket,
    dialect: D,
    pace: Pace,
    rng: Rng,
    pending: Pending,
    tally: Tally,
    packer: Packer,
    /// What every request carries, but for its number in the first 8 bytes.
    payload: Vec<u8>,
    start: Instant,
    /// What has been added to the shared counts of requests and replies.
    published: (u64, u64),
}

impl<'a, D: Dialect> Worker<'a, D> {
    pub fn new(
        shared: &'a Shared<'a>,
        thread: usize,
        socket: Socket,
        dialect: D,
    ) -> Result<Worker<'a, D>, Error> {
        let plan = shared.plan;
        let packer = Packer::new(plan, &dialect);
        let pace = match plan.rate {
            Rate::PerSecond(rate) => {
                let (thread, threads) = (thread as u64, plan.threads as u64);
                let schedule = Schedule { rate, thread, threads };
                Pace::Fixed { total: schedule.due_before(nanos(plan.duration)), schedule }
            }
            Rate::Max => {
                // Our own buffer is the best guess at the node's, which all threads share.
                let room = socket.buffer_bytes()? / 2 / plan.threads;
                let datagrams = room / (packer.datagram_bytes + DATAGRAM_OVERHEAD_BYTES);
                let requests = (datagrams.max(1) * packer.per_datagram) as u64;
                Pace::Max(Window::new(requests.min(WINDOW_SENDS * packer.capacity())))
            }
        };
        let mut rng = Rng::with_seed(plan.seed.wrapping_add(thread as u64));
        Ok(Worker {
            shared,
            leads: thread == 0,
            socket,
            dialect,
            pace,
            payload: (0..plan.size).map(|_| rng.u8(..)).collect(),
            rng,
            pending: Pending::default(),
            tally: Tally::new(),
            packer,
            start: Instant::now(),
            published: (0, 0),
        })
    }

    pub fn run(mut self, start: Instant) -> Result<Tally, Error> {
        let plan = self.shared.plan;
        // The default lets a sleep run 50 µs over, which would count as the node's latency.
        nix::sys::prctl::set_timerslack(1).map_err(std::io::Error::from)?;
        self.start = start;
        let mut end = nanos(plan.duration);
        let (mut idle, mut last_work, mut next_progress) = (0, 0, 0);
        loop {
            let now = self.now();
            if now < end && self.shared.hooks.stop.is_some_and(|stop| stop.load(Relaxed)) {
                end = now;
                if let Pace::Fixed { schedule, total } = &mut self.pace {
                    *total = schedule.due_before(now).max(self.tally.sent);
                }
            }
            let (count, wake) = self.due(now, end);
            if count > 0 {
                self.send(count.min(self.packer.capacity()), now)?;
            }
            let worked = self.receive()? || count > 0;
            self.expire(now);
            if self.socket.refused && !self.socket.heard {
                return Err(Error::Refused(plan.target));
            }
            if now >= next_progress {
                next_progress = now + PROGRESS_NS;
                self.publish(now);
            }
            if worked {
                last_work = self.now();
            } else if wake.is_none() && self.pending.is_empty() {
                break;
            } else {
                if !plan.spin {
                    let time = wake.map_or(NAP_NS, |wake| wake.saturating_sub(self.now()));
                    self.socket.wait(Duration::from_nanos(time.min(NAP_NS)))?;
                }
                idle += self.now().min(end).saturating_sub(now);
            }
        }
        if let Pace::Fixed { total, .. } = self.pace {
            self.tally.unsent = total - self.tally.sent;
        }
        self.tally.busy = 1.0 - idle as f64 / self.now().min(end).max(1) as f64;
        self.tally.elapsed = Duration::from_nanos(last_work.max(end));
        self.tally.datagrams = self.packer.datagrams;
        self.tally.dropped = self.socket.dropped.into();
        Ok(self.tally)
    }

    fn now(&self) -> u64 {
        nanos(self.start.elapsed())
    }

    /// How many requests may go now, and when to look again unless all have gone.
    fn due(&self, now: u64, end: u64) -> (u64, Option<u64>) {
        let sent = self.tally.sent;
        match &self.pace {
            Pace::Fixed { schedule, total } if sent < *total && now < end + CATCH_UP_NS => {
                (schedule.due_before(now + 1).min(*total) - sent, Some(schedule.due(sent)))
            }
            Pace::Max(window) if now < end => {
                (window.room(self.pending.timely(), self.packer.capacity()), Some(end))
            }
            _ => (0, None),
        }
    }

    fn send(&mut self, count: u64, now: u64) -> Result<(), Error> {
        let (mut due, step) = match &self.pace {
            Pace::Fixed { schedule, .. } => (schedule.due(self.tally.sent), schedule.step()),
            Pace::Max(_) => (now, 0),
        };
        self.tally.lag_ns.saturating_record_n(now - due, count);
        self.tally.sent += count;
        let Worker { shared, socket, dialect, packer, pending, rng, payload, .. } = self;
        for _ in 0..count {
            let drawn = shared.keys.draw(rng);
            packer.push(dialect, socket, pending.next(), &key(drawn), payload)?;
            pending.open(due, drawn);
            due += step;
        }
        if let Some(greeting) = dialect.take_greeting() {
            socket.send(&greeting, greeting.len())?;
        }
        Ok(packer.flush(dialect, socket)?)
    }

    /// Returns whether anything came.
    fn receive(&mut self) -> Result<bool, Error> {
        let Worker { shared, socket, dialect, pending, tally, payload, start, .. } = self;
        let mut datagrams = socket.receive()?.peekable();
        if datagrams.peek().is_none() {
            return Ok(false);
        }
        let now = nanos(start.elapsed());
        let replied_before = tally.replied;
        let mut shed = None;
        // Replies with one latency are recorded together.
        let (mut run_due, mut run_length) = (0, 0);
        for datagram in datagrams {
            let readable = dialect.read(datagram, |number, answer| {
                let Some(request) = pending.close(number) else {
                    tally.unexpected += 1;
                    return;
                };
                match answer {
                    Ok(answer) => {
                        tally.replied += 1;
                        tally.hops[usize::from(answer.hops)] += 1;
                        tally.mismatched += u64::from(!echoes(answer.payload, number, payload));
                        if request.due != run_due {
                            record(tally, now - run_due, run_length);
                            (run_due, run_length) = (request.due, 0);
                        }
                        run_length += 1;
                        shared.observe(*start, request, now, Ending::Replied(answer.into()));
                    }
                    Err(reason) => {
                        *tally.errors.entry(reason.label()).or_default() += 1;
                        shed = shed.max((reason == Failure::Busy).then_some(number));
                        shared.observe(*start, request, now, Ending::Failed(reason));
                    }
                }
            });
            tally.unexpected += u64::from(!readable);
        }
        record(tally, now - run_due, run_length);
        if let Pace::Max(window) = &mut self.pace {
            match shed {
                Some(number) => window.shrink(number, pending.next()),
                None if now - run_due < nanos(Window::PATIENCE) / 2 => {
                    window.grow(tally.replied - replied_before);
                }
                None => {}
            }
        }
        Ok(true)
    }

    fn expire(&mut self, now: u64) {
        if let Pace::Max(window) = &mut self.pace
            && let Some(late) =
                self.pending.mark_overdue(now.saturating_sub(nanos(Window::PATIENCE)))
        {
            window.shrink(late, self.pending.next());
        }
        let too_old = now.saturating_sub(nanos(self.shared.plan.timeout));
        while let Some(request) = self.pending.expire(too_old) {
            self.tally.lost += 1;
            self.shared.observe(self.start, request, now, Ending::Lost);
        }
    }

    fn publish(&mut self, now: u64) {
        let Some(progress) = self.shared.hooks.progress else { return };
        let counts = (self.tally.sent, self.tally.replied);
        let before = std::mem::replace(&mut self.published, counts);
        let add = |sum: &AtomicU64, more| sum.fetch_add(more, Relaxed) + more;
        let sent = add(&self.shared.sent, counts.0 - before.0);
        let replied = add(&self.shared.replied, counts.1 - before.1);
        if self.leads {
            progress(Progress { elapsed: Duration::from_nanos(now), sent, replied });
        }
    }
}

#[inline]
fn record(tally: &mut Tally, latency: u64, count: u64) {
    if count > 0 {
        tally.latency_ns.saturating_record_n(latency, count);
    }
}

#[inline]
fn echoes(reply: &[u8], number: u64, payload: &[u8]) -> bool {
    match (reply.split_first_chunk(), payload.get(8..)) {
        (Some((stamp, rest)), Some(sent)) => *stamp == number.to_le_bytes() && rest == sent,
        _ => reply == payload,
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
