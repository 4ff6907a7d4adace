//! An application that handles a shard's messages over the client port.

use super::{
    Handling, Host, Shard,
    message::{Leg, Message},
    outbox::Destination,
    territory::Lease,
    waiting::Wait,
};
use crate::{
    DropReason, Time,
    limits::shard::{ATTACH_GRACE, DELIVERY_OVERHEAD_BYTES, HEARTBEAT_TIMEOUT, PAYLOAD_BYTES_MAX},
    wire::{
        client::{Failure, Notice, Ranges},
        frame::{Caller, Pieces, kind},
    },
};

/// Far more ranges than a node serves, and few enough for one frame.
const RANGES_MAX: usize = PAYLOAD_BYTES_MAX / Ranges::ENTRY_BYTES;

#[derive(Clone, Copy)]
enum State {
    /// The node has just started. An application that outlived the process before attaches with
    /// its next heartbeat, so messages wait for that.
    Expected {
        has_waiters: bool,
    },
    /// None has attached, and none is expected.
    Absent,
    Up {
        at: Destination,
        window: usize,
        expiry: Time,
    },
    /// It has detached or fallen silent. Messages wait for it, or for the node to leave the ring.
    Down,
}

pub(super) struct Application {
    state: State,
    /// Until when an application is expected, counted from the shard's first snapshot.
    expected_until: Option<Time>,
    /// What the driver was last told.
    reported: Option<bool>,
}

impl Application {
    pub fn new() -> Application {
        let state = State::Expected { has_waiters: false };
        Application { state, expected_until: None, reported: None }
    }

    #[inline]
    pub fn has_room(&self, unanswered_cost: usize) -> bool {
        !matches!(self.state, State::Up { window, .. } if unanswered_cost >= window)
    }

    fn destination(&self) -> Option<Destination> {
        match self.state {
            State::Up { at, .. } => Some(at),
            _ => None,
        }
    }

    pub fn due(&self) -> Time {
        match self.state {
            State::Up { expiry, .. } => expiry,
            State::Expected { has_waiters: true } => self.expected_until.unwrap_or(Time::ZERO),
            _ => Time::NEVER,
        }
    }

    pub fn note_snapshot(&mut self, now: Time) {
        self.expected_until.get_or_insert(now + ATTACH_GRACE);
    }

    /// Whether the application is up, if that is news.
    pub fn poll_change(&mut self) -> Option<bool> {
        let is_up = match self.state {
            State::Expected { .. } | State::Absent => return None,
            State::Up { .. } => true,
            State::Down => false,
        };
        (self.reported.replace(is_up) != Some(is_up)).then_some(is_up)
    }
}

impl Shard {
    fn client(&self) -> Option<Destination> {
        match self.run.context.caller {
            Caller::Client(remote, seal) => Some(Destination::Client(remote, seal)),
            Caller::Local | Caller::Gateway(..) => None,
        }
    }

    pub(super) fn expire_application(&mut self) {
        if self.now < self.application.due() {
            return;
        }
        if let State::Up { .. } = self.application.state {
            self.application.state = State::Down;
        } else {
            self.application.state = State::Absent;
            self.waiting.release(Wait::Owner);
        }
    }

    /// Takes an attach or a heartbeat from the client of the current run.
    pub(super) fn attach(&mut self, host: &mut impl Host, window: u32, take_over: bool) {
        let Some(at) = self.client() else { return };
        let current = self.application.destination();
        let is_taken = !take_over && current.is_some_and(|current| current != at);
        if is_taken || self.config.handling != Handling::Attached {
            return self.notify(host, Notice::Refused(Failure::HandlerTaken));
        }
        if current != Some(at) {
            self.unanswered.forgive_costs();
            self.waiting.release(Wait::Owner);
        }
        let (window, expiry) = (window.max(1) as usize, self.now + HEARTBEAT_TIMEOUT);
        self.application.state = State::Up { at, window, expiry };
        self.send_ranges();
    }

    /// An answer shows life too, which matters when a flood on the client port drowns heartbeats.
    pub(super) fn note_answer(&mut self) {
        let client = self.client();
        if let State::Up { at, expiry, .. } = &mut self.application.state
            && client == Some(*at)
        {
            *expiry = self.now + HEARTBEAT_TIMEOUT;
        }
    }

    /// Takes a detach from the client of the current run. It is refused from then on, which also
    /// tells it that no more deliveries follow.
    pub(super) fn detach(&mut self, host: &mut impl Host) {
        if self.application.destination().is_some_and(|at| Some(at) == self.client()) {
            self.application.state = State::Down;
        }
        self.notify(host, Notice::Refused(Failure::NoHandler));
    }

    pub(super) fn send_ranges(&mut self) {
        let Some(at) = self.application.destination() else { return };
        let served = self.snapshot.served.iter().filter(|served| self.now < served.until);
        let entries = served.map(|served| Ranges::entry(served.range, served.epoch));
        let entries = &entries.take(RANGES_MAX).collect::<Vec<_>>();
        let (session, serial) = (self.snapshot.me.session, self.snapshot.serial);
        self.notice.clear();
        Notice::Ranges(Ranges { session, serial, entries }).encode(&mut self.notice);
        let (slot, frame) = (self.outbox.slot(at), Pieces::of_encoded(&self.notice));
        let sent = self.outbox.push_frame(slot, &self.run, Leg::Back, frame);
        self.count_error(sent);
    }

    #[inline(never)]
    pub(super) fn deliver_to_application(
        &mut self,
        host: &mut impl Host,
        message: Message<'_>,
        lease: Lease,
    ) {
        let at = match self.application.state {
            State::Up { at, .. } => at,
            State::Down => return self.wait(host, message, Wait::Owner),
            State::Expected { .. } if Some(self.now) < self.application.expected_until => {
                self.application.state = State::Expected { has_waiters: true };
                return self.wait(host, message, Wait::Owner);
            }
            _ => return self.refuse(host, message, DropReason::NoHandler),
        };
        let token = self.unanswered.next_token();
        let delivery = Pieces {
            kind: if message.is_request() { kind::DELIVER_REQUEST } else { kind::DELIVER_SEND },
            small: message.key().len() as u8,
            words: Some([token.0, lease.0.0]),
            rest: message.key_and_payload(),
        };
        let slot = self.outbox.slot(at);
        if let Err(reason) = self.outbox.push_frame(slot, &self.run, Leg::Back, delivery) {
            return self.refuse(host, message, reason);
        }
        self.count_handled(1);
        self.await_answer(message, lease, token, delivery.rest.len() + DELIVERY_OVERHEAD_BYTES);
    }
}
