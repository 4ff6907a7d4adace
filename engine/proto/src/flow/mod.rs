//! A reliable stream of frames each way, between two processes that exchange [`Packet`]s.
//!
//! Bytes are numbered from end to end, so a repeat is recognised whatever way it takes. Only a
//! receiver's word that something is missing has it sent again; silence merely prompts a question.
//!
//! | Part | Keeps |
//! |---|---|
//! | `sender` | what the other side has not confirmed, and what of it goes next |
//! | `window` | how much may be unconfirmed |
//! | [`Inbox`] | what has arrived and is unread, and the holes in it |
//! | `timing` | both clocks, the round trip, and when to ask |

mod inbox;
mod sender;
mod timing;
mod window;

use std::time::Duration;

pub use self::inbox::Inbox;
use self::{sender::Outflow, timing::Timing};
pub use crate::wire::flow::Packet;
use crate::{DropReason, Time, wire::flow::flag};

/// One end of a flow. After writes and after [`Stream::receive`], call [`Stream::watch`], and then
/// [`Stream::poll`] until it gives nothing.
#[derive(Default)]
pub struct Stream {
    sender: Outflow,
    /// What has arrived. Its reader may take it away for a moment, so as to write meanwhile.
    pub inbox: Inbox,
    timing: Timing,
    owes_answer: bool,
    asks: bool,
    corks: bool,
    holes: Vec<u8>,
}

impl Stream {
    /// Appends a frame of any size up to the limit, whose body is `parts`.
    #[inline]
    pub fn write(&mut self, kind: u8, small: u8, parts: &[&[u8]]) {
        self.sender.write(kind, small, parts);
    }

    /// Appends whole, encoded frames.
    #[inline]
    pub fn write_encoded(&mut self, frames: &[u8]) {
        self.sender.write_encoded(frames);
    }

    /// As [`Stream::write`], but later frames overtake this one. Returns how many such frames have
    /// been written, to compare with [`Stream::bulk_sent`].
    pub fn write_bulk(&mut self, kind: u8, small: u8, parts: &[&[u8]]) -> u64 {
        self.sender.write_bulk(kind, small, parts)
    }

    /// How many bytes have been written, bulk apart.
    #[inline]
    pub fn written(&self) -> u64 {
        self.sender.written()
    }

    /// How many of them have been sent at least once.
    #[inline]
    pub fn sent(&self) -> u64 {
        self.sender.sent()
    }

    /// How many bulk frames have been sent to their ends.
    pub fn bulk_sent(&self) -> u64 {
        self.sender.bulk_sent()
    }

    /// The bytes that the other side has yet to confirm.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.sender.backlog()
    }

    /// The bytes that have been sent more than once.
    pub fn repaired_bytes(&self) -> u64 {
        self.sender.repaired_bytes()
    }

    /// Takes a packet from the other side. After an error nothing has changed.
    #[inline]
    pub fn receive(&mut self, now: Time, packet: &Packet) -> Result<(), DropReason> {
        if packet.ack > self.sender.sent() {
            return Err(DropReason::Malformed);
        }
        let arrival = self.inbox.add(packet.offset, packet.data())?;
        let has_progress = self.sender.confirm(packet.ack) | arrival.is_new;
        self.timing.hear(now, packet, has_progress);
        self.sender.is_corked = false;
        if packet.has(flag::HOLES) {
            self.sender.repair(now, self.timing.seen_until(now, packet), packet.holes());
        }
        self.owes_answer |= packet.has(flag::ASK) || arrival.shows_holes;
        Ok(())
    }

    /// Asks the other side for a sign of life.
    pub fn ask(&mut self, now: Time) {
        (self.asks, self.sender.is_corked) = (true, false);
        self.timing.note_question(now);
    }

    /// Has the other side answer what is about to be sent. After the polls that send it, a few more
    /// bytes wait for that answer.
    #[inline]
    pub fn cork(&mut self) {
        self.corks = self.sender.has_unsent();
        self.asks |= self.corks;
    }

    /// The time that an answer takes when nothing queues.
    #[inline]
    pub fn least_trip(&self) -> Duration {
        self.timing.least_trip()
    }

    /// Asks if the silence has been too long, and says when to look again. `expects` is whether
    /// something should come even though all that was sent is confirmed.
    #[inline]
    pub fn watch(&mut self, now: Time, expects: bool) -> Time {
        let is_short = self.sender.backlog() > 0 || self.inbox.has_holes();
        let is_waiting = is_short || expects || self.timing.is_unanswered();
        if self.timing.poll_probe(now, is_waiting, is_short, self.sender.has_unsent()) {
            self.ask(now);
        }
        self.timing.due()
    }

    /// The next packet, with up to `segment_bytes` after its head.
    #[inline]
    pub fn poll(&mut self, now: Time, segment_bytes: usize) -> Option<Packet<'_>> {
        let (ack, (clock, echo)) = (self.inbox.ack(), self.timing.clocks(now));
        let packet = Packet { offset: self.sender.sent(), ack, clock, echo, flags: 0, rest: &[] };
        let must_speak = std::mem::take(&mut self.owes_answer) || self.asks;
        let flags = if std::mem::take(&mut self.asks) { flag::ASK } else { 0 };
        if must_speak && self.inbox.has_holes() {
            self.holes.clear();
            self.holes.extend(self.inbox.holes().flat_map(|hole| Packet::hole(ack, hole)));
            return Some(Packet { flags: flags | flag::HOLES, rest: &self.holes, ..packet });
        }
        if self.corks && !self.sender.has_unsent() {
            (self.corks, self.sender.is_corked) = (false, true);
        }
        match self.sender.next(segment_bytes) {
            Some((offset, rest, wants_ack)) => {
                let flags = flags | if wants_ack { flag::ASK } else { 0 };
                Some(Packet { offset, flags, rest, ..packet })
            }
            None => must_speak.then_some(Packet { flags, ..packet }),
        }
    }

    /// For how long questions have gone unanswered, and how many.
    pub fn silence(&self, now: Time) -> (Duration, u32) {
        self.timing.silence(now)
    }

    /// A time by this side's clock at which `packet` had not yet been sent.
    #[inline]
    pub fn sent_after(now: Time, packet: &Packet) -> Time {
        timing::echoed(now, packet)
    }

    /// A reading of the other side's clock, as [`Stream::time_left`] takes it there, that comes no
    /// later than `time`.
    pub fn their_clock_at(&self, time: Time) -> u32 {
        self.timing.their_clock_at(time)
    }

    /// How long it is until this side's clock reads `clock`.
    #[inline]
    pub fn time_left(now: Time, clock: u32) -> Duration {
        timing::left(now, clock)
    }

    /// The memory that it holds.
    pub fn memory_bytes(&self) -> usize {
        self.sender.memory_bytes() + self.inbox.memory_bytes()
    }

    /// Gives back the memory that is not in use.
    pub fn trim(&mut self) {
        self.sender.trim();
        self.inbox.trim();
    }
}
