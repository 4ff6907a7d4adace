//! Calls that wait, in order, for room in their connection.

use std::collections::VecDeque;

use ringway_proto::{
    Time,
    client::{Call, CallKind, Connection, Listener},
};

use crate::{
    Failure,
    limits::{BACKLOG_BYTES_MAX, BACKLOG_SWEEP_INTERVAL},
};

struct Held<T> {
    tag: T,
    kind: CallKind,
    key: Box<[u8]>,
    payload: Box<[u8]>,
    deadline: Time,
}

impl<T> Held<T> {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.payload.len()
    }
}

pub(super) struct Backlog<T> {
    calls: VecDeque<Held<T>>,
    bytes: usize,
    next_sweep: Time,
}

impl<T: Copy> Backlog<T> {
    pub(super) fn new() -> Backlog<T> {
        Backlog { calls: VecDeque::new(), bytes: 0, next_sweep: Time::NEVER }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn due(&self) -> Time {
        self.next_sweep
    }

    pub(super) fn hold(&mut self, now: Time, call: Call<'_>, tag: T) -> Result<(), Failure> {
        if self.bytes >= BACKLOG_BYTES_MAX {
            return Err(Failure::Busy);
        }
        let (key, payload, deadline) = (call.key.into(), call.payload.into(), now + call.timeout);
        let held = Held { tag, kind: call.kind, key, payload, deadline };
        self.bytes += held.bytes();
        self.next_sweep = self.next_sweep.min(deadline);
        self.calls.push_back(held);
        Ok(())
    }

    /// Submits what there is room for, and says whether there was any. Calls whose time is up end.
    pub(super) fn admit(
        &mut self,
        now: Time,
        connection: &mut Connection<T>,
        listener: &mut impl Listener<T>,
    ) -> bool {
        if self.next_sweep <= now {
            self.sweep(now, listener);
        }
        let before = self.calls.len();
        while connection.has_room()
            && let Some(held) = self.calls.pop_front()
        {
            self.bytes -= held.bytes();
            let Held { tag, kind, key, payload, deadline } = held;
            let call = Call { kind, key: &key, payload: &payload, timeout: deadline - now };
            if deadline <= now {
                listener.ended(tag, Err(Failure::Busy.into()));
            } else if let Err((tag, error)) = connection.submit(now, call, tag) {
                listener.ended(tag, Err(error));
            }
        }
        let has_admitted = self.calls.len() < before;
        if self.calls.is_empty() {
            *self = Backlog::new();
        }
        has_admitted
    }

    fn sweep(&mut self, now: Time, listener: &mut impl Listener<T>) {
        self.calls.retain(|held| {
            if held.deadline <= now {
                self.bytes -= held.bytes();
                listener.ended(held.tag, Err(Failure::Busy.into()));
            }
            held.deadline > now
        });
        let first = self.calls.iter().map(|held| held.deadline).min().unwrap_or(Time::NEVER);
        self.next_sweep = first.max(now + BACKLOG_SWEEP_INTERVAL);
    }
}
