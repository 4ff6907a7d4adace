//! Tells the operator which nodes to start when the arbiters do not answer.

use std::time::Duration;

use super::{lease::Fence, report::Event};
use crate::Time;

/// Longer than a restart keeps a node deaf.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Outage {
    /// When to look at who is missing.
    due: Option<Time>,
    told: Vec<String>,
}

impl Outage {
    /// The arbiters that a deaf node waits for.
    pub fn missing(now: Time, fence: &Fence) -> Vec<String> {
        let missing = fence.is_deaf().then(|| fence.missing(now));
        missing.iter().flatten().map(ToString::to_string).collect()
    }

    pub fn poll(&mut self, now: Time, fence: &Fence) -> Option<Event> {
        if !fence.is_deaf() {
            *self = Outage::default();
        } else if now >= *self.due.get_or_insert(now + PATIENCE) {
            self.due = Some(now + PATIENCE);
            let missing = Outage::missing(now, fence);
            if std::mem::replace(&mut self.told, missing.clone()) != missing && !missing.is_empty()
            {
                return Some(Event::ArbitersMissing(missing));
            }
        }
        None
    }
}
