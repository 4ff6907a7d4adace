//! When each request is due.

use std::time::Duration;

const SECOND_NS: u128 = 1_000_000_000;

/// One thread's share of a fixed rate. The threads take the requests in turn.
pub(crate) struct Schedule {
    pub rate: u64,
    pub thread: u64,
    pub threads: u64,
}

impl Schedule {
    /// When this thread's request number `index` is due, in nanoseconds from the start.
    pub fn due(&self, index: u64) -> u64 {
        (u128::from(index * self.threads + self.thread) * SECOND_NS / u128::from(self.rate)) as u64
    }

    /// The time between two of its requests, rounded down.
    pub fn step(&self) -> u64 {
        (u128::from(self.threads) * SECOND_NS / u128::from(self.rate)) as u64
    }

    /// How many of its requests are due before `time`.
    pub fn due_before(&self, time: u64) -> u64 {
        let all = (u128::from(time) * u128::from(self.rate)).div_ceil(SECOND_NS) as u64;
        all.saturating_sub(self.thread).div_ceil(self.threads)
    }
}

/// How many requests `Rate::Max` keeps in flight.
pub(crate) struct Window {
    size: u64,
    most: u64,
    /// Timely replies since it last grew, or `None` until the first sign of overload.
    credit: Option<u64>,
    /// Trouble with requests due before this time has already been answered by shrinking.
    shrunk_at: u64,
}

impl Window {
    /// A request unanswered for this long is a sign of overload.
    pub const PATIENCE: Duration = Duration::from_millis(100);

    pub fn new(most: u64) -> Window {
        Window { size: most.min(16), most, credit: None, shrunk_at: 0 }
    }

    /// How many to send now. It waits for room for a full burst, or half of a smaller window.
    pub fn room(&self, in_flight: u64, burst: u64) -> u64 {
        let room = self.size.saturating_sub(in_flight);
        if room >= burst.min(self.size / 2) { room } else { 0 }
    }

    /// Doubles each round trip at first, and after an overload grows by a sixteenth.
    pub fn grow(&mut self, replies: u64) {
        let growth = match &mut self.credit {
            None => replies,
            Some(credit) => {
                let earned = *credit + replies;
                *credit = earned % 16;
                earned / 16
            }
        };
        self.size = self.most.min(self.size + growth);
    }

    /// Halves, once for all the requests that were due before `now`.
    pub fn shrink(&mut self, due: u64, now: u64) {
        if due >= self.shrunk_at {
            self.size = self.size.div_ceil(2);
            self.credit = Some(0);
            self.shrunk_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_share_a_schedule_exactly() {
        let schedules = (0..3).map(|thread| Schedule { rate: 7001, thread, threads: 3 });
        let second = SECOND_NS as u64;
        assert_eq!(schedules.clone().map(|s| s.due_before(2 * second)).sum::<u64>(), 14_002);
        for schedule in schedules {
            for index in 0..100 {
                assert_eq!(schedule.due_before(schedule.due(index)), index);
                assert_eq!(schedule.due_before(schedule.due(index) + 1), index + 1);
            }
        }
    }

    #[test]
    fn a_window_halves_once_for_one_overload() {
        let mut window = Window::new(1000);
        window.grow(5000);
        assert_eq!(
            (window.room(0, 250), window.room(750, 250), window.room(751, 250)),
            (1000, 250, 0)
        );
        window.shrink(10, 1000);
        window.shrink(999, 1200);
        assert_eq!(window.room(0, 250), 500);
        window.grow(160);
        assert_eq!(window.room(0, 250), 510);
    }
}
