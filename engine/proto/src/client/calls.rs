//! The open calls, each with its frame, in case it has to go again.

use std::time::Duration;

use super::{attempts::Attempts, links::LinkId, tour::Tour};
use crate::{
    Id, Time,
    limits::client::{CALL_BUFFER_BYTES, CALL_BYTES_MAX, CALLS_MAX},
    wire::frame::kind,
};

/// An ID is a count above the call's place.
const _: () = assert!(CALLS_MAX <= 1 << 16);

/// Where a call is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Ended,
    /// Here, so that no handler can have it.
    Parked,
    /// In a flow, where it ends at this offset.
    Written(LinkId, u64),
    /// In a flow, as its bulk frame of this number.
    Bulk(LinkId, u64),
}

pub(super) struct OpenCall<T> {
    pub id: u64,
    /// Its key's place on the ring.
    pub position: u128,
    pub place: Place,
    pub attempts: Attempts,
    /// Gone once the caller has been told, as that of a send is when it has left.
    pub tag: Option<T>,
    /// The kind and the `small` of its frame.
    pub head: (u8, u8),
    /// Later calls for its key wait for it.
    pub is_ahead: bool,
    pub body: Vec<u8>,
    pub tour: Option<Box<Tour>>,
}

impl<T> OpenCall<T> {
    #[inline]
    pub fn link(&self) -> Option<LinkId> {
        if let Place::Written(link, _) | Place::Bulk(link, _) = self.place {
            Some(link)
        } else {
            None
        }
    }
}

pub(super) struct Calls<T> {
    slots: Vec<OpenCall<T>>,
    free: Vec<u16>,
    count: u64,
    bytes: usize,
    /// No call gives up before this.
    first_deadline: Time,
    /// The deadlines last worked out, and from what, since calls come in runs.
    last: (Time, Duration, Attempts),
}

impl<T> Calls<T> {
    pub fn new() -> Calls<T> {
        Calls {
            slots: Vec::new(),
            free: Vec::new(),
            count: 0,
            bytes: 0,
            first_deadline: Time::NEVER,
            last: Default::default(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        // One place is kept for the standing call that takes pushes.
        self.len() < CALLS_MAX - 1 && self.bytes < CALL_BYTES_MAX
    }

    /// Adds a call, as parked, and returns its ID.
    #[inline]
    pub fn add(
        &mut self,
        (now, timeout): (Time, Duration),
        kind: u8,
        (key, payload): (&[u8], &[u8]),
        tag: Option<T>,
    ) -> u64 {
        if (self.last.0, self.last.1) != (now, timeout) {
            self.last = (now, timeout, Attempts::new(now, timeout));
        }
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        self.count += 1;
        let (id, call) = (self.count << 16 | u64::from(index), &mut self.slots[usize::from(index)]);
        (call.id, call.place, call.attempts, call.tag) = (id, Place::Parked, self.last.2, tag);
        (call.head, call.position) = ((kind, key.len() as u8), Id::of_key(key).upper());
        call.body.extend_from_slice(&id.to_le_bytes());
        if kind == kind::BROADCAST {
            // All broadcasts share one place in the order, and their frames name each stop.
            (call.position, call.tour) = (u128::MAX, Some(Box::default()));
            call.body.extend_from_slice(&[0; 16]);
        }
        call.body.extend_from_slice(key);
        call.body.extend_from_slice(payload);
        self.bytes += call.body.len();
        self.first_deadline = self.first_deadline.min(call.attempts.give_up());
        id
    }

    #[cold]
    fn grow(&mut self) -> u16 {
        self.slots.push(OpenCall {
            id: 0,
            position: 0,
            place: Place::Ended,
            attempts: Attempts::default(),
            tag: None,
            head: (0, 0),
            is_ahead: false,
            body: Vec::new(),
            tour: None,
        });
        (self.slots.len() - 1) as u16
    }

    #[inline]
    pub fn get(&mut self, id: u64) -> Option<&mut OpenCall<T>> {
        self.slots.get_mut(usize::from(id as u16)).filter(|call| call.id == id && id != 0)
    }

    /// A call that is known to be open.
    #[inline]
    pub fn open(&mut self, id: u64) -> &mut OpenCall<T> {
        debug_assert!(self.get(id).is_some());
        &mut self.slots[usize::from(id as u16)]
    }

    /// Returns its tag, if it still has that.
    #[inline]
    pub fn remove(&mut self, id: u64) -> Option<T> {
        let call = &mut self.slots[usize::from(id as u16)];
        self.bytes -= call.body.len();
        (call.id, call.place, call.tour) = (0, Place::Ended, None);
        call.body.clear();
        if call.body.capacity() > CALL_BUFFER_BYTES {
            call.body = Vec::new();
        }
        self.free.push(id as u16);
        call.tag.take()
    }

    /// The calls that are in flows.
    pub fn under_way(&mut self) -> impl Iterator<Item = &mut OpenCall<T>> {
        self.slots.iter_mut().filter(|call| call.link().is_some())
    }

    /// The calls in flows that have run out of time. Parked ones end sooner.
    #[inline]
    pub fn overdue(&mut self, now: Time) -> Vec<u64> {
        if now < self.first_deadline {
            return Vec::new();
        }
        let open = self.slots.iter().filter(|call| call.place != Place::Ended);
        let next = open.map(|call| call.attempts.give_up()).filter(|&at| at > now).min();
        // Deadlines that lie close together share one search.
        self.first_deadline = next.unwrap_or(Time::NEVER).max(now + Duration::from_millis(1));
        self.under_way().filter(|call| now >= call.attempts.give_up()).map(|call| call.id).collect()
    }

    #[inline]
    pub fn due(&self) -> Time {
        self.first_deadline
    }

    /// Gives back what a burst took, once it is over.
    pub fn trim(&mut self) {
        if self.len() == 0 && self.slots.len() > 1024 {
            (self.slots, self.free) = Default::default();
        }
    }
}
