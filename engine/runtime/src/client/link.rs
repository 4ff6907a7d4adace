//! A [`Connection`] with its way to the nodes and the calls that it carries.

use std::{collections::HashSet, mem};

use ringway_proto::{
    Time,
    client::{Answer, Call, CallError, CallKind, Connection, Listener, check_size},
};

use super::{
    backlog::Backlog,
    pushes::Inboxes,
    slots::{Content, SlotId, Slots},
    way::Way,
};
use crate::{Caller, Failure, Keyring, io::clock, limits::GONE_CALLERS_MAX};

/// Says where a call's end goes.
#[derive(Clone, Copy)]
pub(crate) struct Tag {
    slot: SlotId,
    /// Its place in a batch, or [`SEND`].
    item: u32,
}

const SEND: u32 = u32::MAX;

/// Where everything that the connection reports is kept for its reader.
#[derive(Default)]
pub(super) struct Ends {
    pub slots: Slots,
    pub inboxes: Inboxes,
    /// Callers that an unheeded push did not find, until the next push to each is told so.
    gone: HashSet<Caller>,
    /// Calls that have not ended, other than one-way messages.
    asked: usize,
}

impl Listener<Tag> for Ends {
    #[inline]
    fn ended(&mut self, tag: Tag, result: Result<Answer<'_>, CallError>) {
        self.asked -= usize::from(tag.item != SEND);
        let is_gone = matches!(result, Err(CallError::Failed(Failure::NoListener)));
        if let Some(caller) = self.slots.end(tag.slot, tag.item, result)
            && is_gone
        {
            if self.gone.len() == GONE_CALLERS_MAX {
                self.gone.clear();
            }
            self.gone.insert(caller);
        }
    }

    fn pushed(&mut self, key: &[u8], payload: &[u8]) {
        self.inboxes.offer(key, payload, &mut self.slots.woken);
    }
}

pub(super) struct Link {
    connection: Connection<Tag>,
    way: Way,
    pub ends: Ends,
    backlog: Backlog<Tag>,
    /// The last reading of the clock. Calls that leave together share it.
    now: Time,
    due: Time,
    has_unsent: bool,
    is_listening: bool,
    /// The node in this process has stopped, and every call has been told.
    is_stopped: bool,
    lost_sends_reported: u64,
}

impl Link {
    pub(super) fn new(way: Way, connection: Connection<Tag>) -> Link {
        Link {
            connection,
            way,
            ends: Ends::default(),
            backlog: Backlog::new(),
            now: Time::ZERO,
            due: Time::NEVER,
            has_unsent: false,
            is_listening: false,
            is_stopped: false,
            lost_sends_reported: 0,
        }
    }

    /// When [`Link::flush`] next has something to do, apart from unsent calls.
    pub(super) fn due(&self) -> Time {
        self.due
    }

    #[inline]
    pub(super) fn has_unsent(&self) -> bool {
        self.has_unsent
    }

    /// Whether any call is in progress, if only a one-way message that awaits its confirmation.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        !self.is_stopped && self.connection.open_calls() > 0
    }

    /// Whether somebody would notice if a datagram lay unread.
    pub(super) fn is_awaited(&self) -> bool {
        !self.is_stopped && (self.is_listening || self.ends.slots.has_waiters())
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.backlog.is_empty() && self.connection.has_room()
    }

    pub(super) fn has_unconfirmed_sends(&self) -> bool {
        !self.backlog.is_empty() || self.connection.open_calls() > self.ends.asked
    }

    /// How many one-way messages have been lost since the last call.
    pub(super) fn take_lost_sends(&mut self) -> u64 {
        let lost = self.connection.statistics().lost_sends;
        lost - mem::replace(&mut self.lost_sends_reported, lost)
    }

    pub(super) fn set_keys(&mut self, keys: &Keyring) {
        self.connection.set_keys(keys);
    }

    pub(super) fn listen(&mut self) {
        self.is_listening = true;
        self.connection.listen();
    }

    #[inline]
    fn takes_calls(&self) -> bool {
        !self.is_stopped && self.way.takes_calls()
    }

    /// Refuses at once what is known to fail, for a caller who will not hear the call's end.
    pub(super) fn check_unheeded(
        &mut self,
        call: &Call<'_>,
        end: &Content,
    ) -> Result<(), CallError> {
        check_call(call)?;
        match end {
            _ if !self.takes_calls() => Err(CallError::Stopped),
            Content::UnheededPush(to) if self.ends.gone.remove(to) => {
                Err(Failure::NoListener.into())
            }
            _ if !self.has_room() => Err(Failure::Busy.into()),
            _ => Ok(()),
        }
    }

    /// Queues a call, which will end in `slot` whatever happens.
    #[inline]
    pub(super) fn submit(&mut self, call: Call<'_>, slot: SlotId, item: u32) {
        if !self.has_unsent {
            self.now = clock::now();
        }
        let is_send = matches!(call.kind, CallKind::Send);
        let tag = Tag { slot, item: if is_send { SEND } else { item } };
        self.ends.asked += usize::from(!is_send);
        let taken = if !self.takes_calls() {
            Err(CallError::Stopped)
        } else if self.has_room() {
            self.connection.submit(self.now, call, tag).map_err(|(_, error)| error)
        } else {
            check_call(&call)
                .and_then(|()| self.backlog.hold(self.now, call, tag))
                .map_err(Into::into)
        };
        match taken {
            Ok(()) => self.has_unsent = true,
            Err(error) => self.ends.ended(tag, Err(error)),
        }
    }

    /// Takes what has arrived, and then flushes.
    pub(super) fn exchange(&mut self) {
        if self.is_stopped {
            return;
        }
        self.now = clock::now();
        if self.way.receive(self.now, &mut self.connection, &mut self.ends) {
            return self.flush_now();
        }
        (self.is_stopped, self.has_unsent, self.due) = (true, false, Time::NEVER);
        // The backlog stays, since `asked` counts its calls and would hide unconfirmed sends.
        self.ends.slots.end_all(&CallError::Stopped);
        self.ends.inboxes.wake_all(&mut self.ends.slots.woken);
    }

    /// Sends all that can leave.
    pub(super) fn flush(&mut self) {
        if !self.is_stopped {
            self.now = clock::now();
            self.flush_now();
        }
    }

    fn flush_now(&mut self) {
        let Link { connection, way, ends, backlog, .. } = self;
        loop {
            connection.flush(self.now, ends);
            way.send(connection);
            if backlog.is_empty() || !backlog.admit(self.now, connection, ends) {
                break;
            }
        }
        (self.has_unsent, self.due) = (false, connection.due().min(backlog.due()));
    }
}

/// A push was measured before its key and its message were joined.
fn check_call(call: &Call<'_>) -> Result<(), Failure> {
    if call.kind == CallKind::Push { Ok(()) } else { check_size(call.key, call.payload) }
}
