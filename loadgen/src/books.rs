//! One thread's record of how its requests end.

use std::{
    mem,
    time::{Duration, Instant},
};

use ringway_proto::wire::client::Failure;

use crate::{
    Answer, Ending, Outcome, nanos, pace::Window, payloads::Payloads, report::Tally,
    target::Request,
};

pub(crate) struct Books<'a> {
    pub tally: Tally,
    /// Only `Rate::Max` heeds it.
    pub window: Window,
    payloads: &'a Payloads,
    observer: Option<&'a (dyn Fn(&Outcome<'_>) + Sync)>,
    start: Instant,
    /// When the endings since the last [`Books::close_page`] came.
    page_time: Option<u64>,
    /// Replies with one latency are recorded together: when they were due, and how many they are.
    run: (u64, u64),
}

impl<'a> Books<'a> {
    pub fn new(
        start: Instant,
        window: Window,
        payloads: &'a Payloads,
        observer: Option<&'a (dyn Fn(&Outcome<'_>) + Sync)>,
    ) -> Books<'a> {
        let tally = Tally::new();
        Books { tally, window, payloads, observer, start, page_time: None, run: (0, 0) }
    }

    pub fn payloads(&self) -> &'a Payloads {
        self.payloads
    }

    /// Nanoseconds from the start of the run.
    pub fn now(&self) -> u64 {
        nanos(self.start.elapsed())
    }

    /// The clock is read at the first ending, and so after the read that brought it.
    #[inline]
    fn page_time(&mut self) -> u64 {
        *self.page_time.get_or_insert_with(|| nanos(self.start.elapsed()))
    }

    /// Call it after each read.
    pub fn close_page(&mut self) {
        self.record_run();
        self.page_time = None;
    }

    #[inline]
    pub fn replied<'r>(
        &mut self,
        request: Request,
        hops: u8,
        is_echo: bool,
        answer: impl FnOnce() -> Answer<'r>,
    ) {
        self.tally.hops[usize::from(hops)] += 1;
        self.tally.mismatched += u64::from(!is_echo);
        if request.due != self.run.0 || self.run.1 == 0 {
            self.record_run();
            self.page_time();
            self.run.0 = request.due;
        }
        self.run.1 += 1;
        self.observe(request, || Ending::Replied(answer()));
    }

    fn record_run(&mut self) {
        let ((due, count), Some(now)) = (mem::take(&mut self.run), self.page_time) else { return };
        if count == 0 {
            return;
        }
        let latency = now.saturating_sub(due);
        self.tally.replied += count;
        self.tally.latency_ns.saturating_record_n(latency, count);
        if latency >= nanos(Window::PATIENCE) {
            self.window.shrink(due, now);
        } else if latency < nanos(Window::PATIENCE) / 2 {
            self.window.grow(count);
        }
    }

    pub fn failed(&mut self, request: Request, failure: Failure) {
        self.tally.failed += 1;
        *self.tally.errors.entry(failure.label()).or_default() += 1;
        if failure == Failure::Busy {
            let now = self.page_time();
            self.window.shrink(request.due, now);
        }
        self.observe(request, || Ending::Failed(failure));
    }

    pub fn lost(&mut self, request: Request) {
        self.tally.lost += 1;
        self.observe(request, || Ending::Lost);
    }

    pub fn unexpected(&mut self) {
        self.tally.unexpected += 1;
    }

    #[inline]
    fn observe<'r>(&mut self, request: Request, ending: impl FnOnce() -> Ending<'r>) {
        if let Some(observer) = self.observer {
            let times = [request.due, self.page_time()];
            let [due, ended] = times.map(|time| self.start + Duration::from_nanos(time));
            observer(&Outcome { key: request.key, due, ended, ending: ending() });
        }
    }
}
