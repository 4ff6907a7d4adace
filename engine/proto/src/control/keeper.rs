//! When the state file is written, and whether the node must keep quiet until then.

use std::net::SocketAddr;

use super::origin::Past;
use crate::{ClusterId, Id, Time, limits::lease::STORE_RETRY};

/// All of the state file that can change, but the fence's part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Facts {
    pub cluster: ClusterId,
    pub founder_address: SocketAddr,
    pub id: Option<Id>,
    pub is_drained: bool,
    pub past: Past,
}

pub struct Keeper {
    /// What the last write was given, unless it has failed.
    written: Option<Facts>,
    past: Past,
    /// A write is under way, and whether it is one that the node keeps quiet for.
    writing: Option<bool>,
    /// The next write is such a one.
    is_urgent: bool,
    retry_at: Option<Time>,
}

impl Keeper {
    /// A node that has run before stores its new start count before it announces itself.
    pub fn new(stored: Option<Past>) -> Keeper {
        let (past, is_urgent) = (stored.unwrap_or_default(), stored.is_some());
        Keeper { written: None, past, writing: None, is_urgent, retry_at: None }
    }

    /// The node has founded a cluster, of which nobody may hear before it is stored.
    pub fn note_founding(&mut self) {
        self.is_urgent = true;
    }

    /// Whether to write now, which then counts as begun.
    pub fn poll(&mut self, now: Time, facts: Facts, has_fence_changed: bool) -> bool {
        self.is_urgent |= std::mem::replace(&mut self.past, facts.past) != facts.past;
        let is_free = self.writing.is_none() && self.retry_at.is_none_or(|at| now >= at);
        let is_due =
            is_free && (has_fence_changed || self.is_urgent || self.written != Some(facts));
        if is_due {
            (self.written, self.writing) = (Some(facts), Some(std::mem::take(&mut self.is_urgent)));
        }
        is_due
    }

    pub fn end_write(&mut self, now: Time, has_succeeded: bool) {
        let was_urgent = self.writing.take() == Some(true);
        self.retry_at = (!has_succeeded).then_some(now + STORE_RETRY);
        if !has_succeeded {
            self.written = None;
            self.is_urgent |= was_urgent;
        }
    }

    /// Whether the node must say nothing yet. No node that shares a cluster is ever kept waiting
    /// after its start.
    pub fn is_holding_back(&self) -> bool {
        self.is_urgent || self.writing == Some(true)
    }

    /// Whether the disk is known to say that the node is drained, or that it is not.
    pub fn has_stored_drain(&self, is_drained: bool) -> bool {
        let is_known = self.writing.is_none() && !self.is_failing();
        is_known && self.written.is_some_and(|facts| facts.is_drained) == is_drained
    }

    pub fn is_failing(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn due(&self) -> Time {
        self.retry_at.filter(|_| self.writing.is_none()).unwrap_or(Time::NEVER)
    }
}

#[test]
fn a_founder_keeps_quiet_until_a_write_that_has_its_cluster_succeeds() {
    let (cluster, founder_address) = (ClusterId(1), ([127, 0, 0, 1], 1).into());
    let facts =
        Facts { cluster, founder_address, id: None, is_drained: false, past: Past::default() };
    let (mut keeper, later) = (Keeper::new(None), Time::ZERO + STORE_RETRY);
    keeper.note_founding();
    assert!(keeper.poll(Time::ZERO, facts, false) && !keeper.poll(Time::ZERO, facts, true));
    keeper.end_write(Time::ZERO, false);
    assert!(keeper.is_holding_back() && !keeper.poll(Time::ZERO, facts, true));
    assert!(keeper.poll(later, facts, false) && keeper.is_holding_back());
    keeper.end_write(later, true);
    assert!(keeper.poll(later, facts, true) && !keeper.is_holding_back());
}

#[test]
fn an_undrain_whose_write_has_failed_is_not_stored() {
    let (cluster, founder_address) = (ClusterId(1), ([127, 0, 0, 1], 1).into());
    let drained =
        Facts { cluster, founder_address, id: None, is_drained: true, past: Past::default() };
    let undrained = Facts { is_drained: false, ..drained };
    let (mut keeper, mut now) = (Keeper::new(None), Time::ZERO);
    for (facts, has_succeeded) in [(drained, true), (undrained, false), (undrained, true)] {
        assert!(keeper.poll(now, facts, false) && !keeper.has_stored_drain(facts.is_drained));
        keeper.end_write(now, has_succeeded);
        assert_eq!(keeper.has_stored_drain(facts.is_drained), has_succeeded);
        now = now + STORE_RETRY;
    }
}
