//! Feeds any number of requests to a client, a window at a time.

use std::{collections::VecDeque, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use ringway_proto::client::{Call, CallKind};

use super::{
    hub::Hub,
    pending::Ticket,
    replies::Replies,
    slots::{Batch, Content},
};
use crate::limits::{BATCH_STEP, BATCH_WINDOW};

pub(super) struct Feeder<I: Iterator> {
    ticket: Ticket,
    timeout: Duration,
    pairs: I,
    has_all: bool,
    /// Pairs are drawn while the client is unlocked, since the iterator may be slow or call it.
    drawn: VecDeque<I::Item>,
}

impl<I: Iterator<Item = (K, P)>, K: AsRef<[u8]>, P: AsRef<[u8]>> Feeder<I> {
    pub(super) fn new(hub: &Arc<Hub>, timeout: Duration, pairs: I) -> Feeder<I> {
        let expected = pairs.size_hint().0.min(BATCH_WINDOW);
        let batch = Box::new(Batch {
            replies: Replies::with_capacity(expected),
            ready_at: 0,
            waiter: None,
        });
        let slot = hub.lock().link.ends.slots.open(Content::Batch(batch));
        let ticket = Ticket::new(hub.clone(), slot);
        Feeder { ticket, timeout, pairs, has_all: false, drawn: VecDeque::new() }
    }

    pub(super) fn wait(mut self) -> Replies {
        loop {
            let is_last = self.feed();
            let (hub, slot) = (&self.ticket.hub, self.ticket.slot());
            drop(hub.wait(hub.lock(), slot));
            if is_last {
                return self.ticket.wait().replies();
            }
        }
    }

    pub(super) async fn run(mut self) -> Replies {
        while !self.feed() {
            let (hub, slot) = (&self.ticket.hub, self.ticket.slot());
            poll_fn(|context| match hub.lock().poll(slot, context.waker()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            })
            .await;
        }
        poll_fn(|context| self.ticket.poll(context.waker())).await.replies()
    }

    /// Submits until it has to wait for the slot, and says whether that wait is the last.
    fn feed(&mut self) -> bool {
        let slot = self.ticket.slot();
        loop {
            if self.drawn.is_empty() && !self.has_all {
                self.drawn.extend(self.pairs.by_ref().take(BATCH_STEP));
                self.has_all = self.drawn.len() < BATCH_STEP;
            }
            let mut state = self.ticket.hub.lock();
            let mut had_room = true;
            while had_room && let Some((key, payload)) = self.drawn.pop_front() {
                let (key, payload, timeout) = (key.as_ref(), payload.as_ref(), self.timeout);
                let item = state.link.ends.slots.batch(slot).replies.add();
                had_room = state.link.has_room();
                state.link.submit(
                    Call { kind: CallKind::Request, key, payload, timeout },
                    slot,
                    item,
                );
            }
            let is_last = self.has_all && self.drawn.is_empty();
            let batch = state.link.ends.slots.batch(slot);
            batch.ready_at = if is_last || !had_room { 0 } else { BATCH_WINDOW / 2 };
            let must_wait = is_last || !had_room || batch.replies.open() >= BATCH_WINDOW;
            state.cover();
            if must_wait {
                return is_last;
            }
        }
    }
}
