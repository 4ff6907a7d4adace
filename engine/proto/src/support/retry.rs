//! Trying again, less and less often.

use std::time::Duration;

use crate::Time;

/// Waits that double from `first` up to `most`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Backoff {
    /// The wait after the first try.
    pub first: Duration,
    /// The longest wait.
    pub most: Duration,
}

impl Backoff {
    /// The same wait every time.
    pub const fn steady(wait: Duration) -> Backoff {
        Backoff { first: wait, most: wait }
    }

    /// The wait after try number `tries`, counted from 1.
    pub fn wait(self, tries: u32) -> Duration {
        self.first.saturating_mul(1 << tries.saturating_sub(1).min(31)).min(self.most)
    }
}

/// When something is next to be tried, and how often it has been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Retry {
    backoff: Backoff,
    tries: u32,
    due: Time,
}

impl Retry {
    /// The first try is due `at` that time.
    pub const fn new(at: Time, backoff: Backoff) -> Retry {
        Retry { backoff, tries: 0, due: at }
    }

    /// The first try has just been made.
    pub fn begun(now: Time, backoff: Backoff) -> Retry {
        Retry { backoff, tries: 1, due: now + backoff.first }
    }

    /// Whether a try is due, which then counts as made.
    pub fn poll(&mut self, now: Time) -> bool {
        let is_due = now >= self.due;
        if is_due {
            self.tries = self.tries.saturating_add(1);
            self.due = now + self.backoff.wait(self.tries);
        }
        is_due
    }

    /// Has the next try come by `at`.
    pub fn hurry(&mut self, at: Time) {
        self.due = self.due.min(at);
    }

    /// When the next try is.
    pub fn due(&self) -> Time {
        self.due
    }

    /// How many tries have been made.
    pub fn tries(&self) -> u32 {
        self.tries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_most() {
        let [first, most] = [10, 50].map(Duration::from_nanos);
        let mut retry = Retry::new(Time::from_nanos(5), Backoff { first, most });
        let tries = (0..200).filter(|&nanos| retry.poll(Time::from_nanos(nanos)));
        assert_eq!(tries.collect::<Vec<_>>(), [5, 15, 35, 75, 125, 175]);
        assert_eq!(Backoff { first, most }.wait(u32::MAX), most);
    }
}
