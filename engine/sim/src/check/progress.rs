//! No exchange feeds itself: a second of true time takes a bounded number of events.

use std::time::Duration;

use super::Breach;

const EVENTS_MAX: usize = 500_000;

/// What each host adds to that bound, and each new message. The largest fill thousands of datagrams.
const EVENTS_A_HOST: usize = 5000;
const EVENTS_A_MESSAGE: usize = 100;

/// The second that is being counted.
#[derive(Default)]
pub struct Progress {
    second: u64,
    events: usize,
    earlier_messages: usize,
}

impl Progress {
    /// Counts an event in a world that has had so many `hosts` and `messages`.
    pub fn observe(&mut self, at: Duration, hosts: usize, messages: usize) -> Result<(), Breach> {
        if at.as_secs() != self.second {
            *self = Progress { second: at.as_secs(), events: 0, earlier_messages: messages };
        }
        self.events += 1;
        let sent = messages - self.earlier_messages;
        if self.events <= EVENTS_MAX + hosts * EVENTS_A_HOST + sent * EVENTS_A_MESSAGE {
            return Ok(());
        }
        Err(Breach::new("no livelock", format!("{} events within one second", self.events)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_events_in_one_second_fail() {
        let mut progress = Progress::default();
        let mut observe = |second| progress.observe(Duration::from_secs(second), 0, 0).is_ok();
        assert!((0..2 * EVENTS_MAX).all(|event| observe((event / EVENTS_MAX) as u64)));
        assert!(!observe(1));
    }
}
