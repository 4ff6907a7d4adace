//! A client's flow with one shard, the way that it takes, and whether a call may go into it.
//!
//! A call goes only to a node that has lately said that it is in the ring. One that leaves stays
//! for longer than that word holds, so a planned change leaves no call in doubt.

use std::{collections::VecDeque, net::SocketAddr, time::Duration};

use super::{
    calls::Place,
    homes::Homes,
    packer::{Gate, Packer},
};
use crate::{
    DropReason, Endpoint, Name, Time,
    flow::{Packet, Stream},
    limits::{
        client::{
            CORK_CALLS, CORK_TRIP_MAX, DIRECT_TRIAL_PAUSE_MAX, KEEPALIVE_INTERVAL,
            LOCATE_PAUSE_MIN, START_HORIZON, START_SLACK,
        },
        flow::SEGMENT_BYTES_MAX,
        seal::{DATAGRAM_BYTES_MAX, DATAGRAM_BYTES_MIN},
        shard::{CHECK_LIFE, CHECK_PATIENCE},
    },
    seal,
    support::{Backoff, Retry},
    wire::{
        flow::{Signal, flag},
        frame::{Context, kind},
    },
};

const TRIALS: Backoff = Backoff { first: LOCATE_PAUSE_MIN, most: DIRECT_TRIAL_PAUSE_MAX };

/// Answers through the home, with none by the direct way in between, that make a link change over.
const PONGS_TO_CHANGE: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Direct,
    Home,
}

/// What the shard said when it opened the flow.
struct Opening {
    ticket: u64,
    datagram_bytes: usize,
    name: Name,
}

/// What keeps a link busy, besides the bytes in it.
#[derive(Default)]
pub(super) struct Duties {
    /// Calls that wait for their answers.
    pub calls: u32,
    /// The sends among them that have yet to leave, in order.
    pub leaving: VecDeque<u64>,
    /// Pushes come by it.
    pub listens: bool,
    /// It carries an application's frames.
    pub is_attached: bool,
}

pub(super) struct ShardLink {
    pub stream: Stream,
    pub duties: Duties,
    shard: Endpoint,
    /// The data port, if the client may use it.
    direct: Option<SocketAddr>,
    way: Way,
    pongs: u8,
    trials: Retry,
    nonce: u64,
    grant: Option<Opening>,
    usable_until: Time,
    is_outside_ring: bool,
    heard: Time,
    /// The deadlines that the last `BY` frame stands for.
    by: (Time, Time),
    /// Calls that have been written since anything was last sent.
    unsent_calls: u32,
    /// Calls that have been sent since anything last came.
    unanswered_calls: u32,
}

impl ShardLink {
    pub fn new(now: Time, shard: Endpoint, direct: Option<SocketAddr>, nonce: u64) -> ShardLink {
        let mut stream = Stream::default();
        stream.ask(now);
        ShardLink {
            stream,
            duties: Duties::default(),
            shard,
            direct,
            way: if direct.is_some() { Way::Direct } else { Way::Home },
            pongs: 0,
            trials: Retry::new(now, TRIALS),
            nonce,
            grant: None,
            usable_until: Time::ZERO,
            is_outside_ring: false,
            heard: now,
            by: (Time::NEVER, Time::ZERO),
            unsent_calls: 0,
            unanswered_calls: 0,
        }
    }

    #[inline]
    pub fn shard(&self) -> Endpoint {
        self.shard
    }

    #[inline]
    pub fn name(&self) -> Option<&Name> {
        self.grant.as_ref().map(|grant| &grant.name)
    }

    #[inline]
    pub fn has_ticket(&self, ticket: u64) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.ticket == ticket)
    }

    pub fn heard(&self) -> Time {
        self.heard
    }

    /// Whether a new call may go into it.
    #[inline]
    pub fn is_usable(&self, now: Time, is_home_open: bool) -> bool {
        now < self.usable_until && self.has_way(is_home_open)
    }

    /// A home that is about to stop takes nothing new.
    #[inline]
    pub fn has_way(&self, is_home_open: bool) -> bool {
        is_home_open || self.way == Way::Direct
    }

    /// Whether to ask the cluster who has this node's keys now.
    pub fn is_doubted(&self, now: Time) -> bool {
        self.is_outside_ring || self.stream.silence(now).0 >= CHECK_PATIENCE
    }

    /// Asks whether the node is still in the ring, unless it has just been asked.
    pub fn check(&mut self, now: Time) {
        if self.stream.silence(now).1 == 0 && now - self.heard >= CHECK_PATIENCE {
            self.stream.ask(now);
        }
    }

    /// A node takes an application only on its client port.
    pub fn attach(&mut self) {
        (self.duties.is_attached, self.direct, self.way) = (true, None, Way::Home);
    }

    /// The kernel has found nobody at `address`, so no call should go there before an answer.
    pub fn take_refusal(&mut self, address: SocketAddr) {
        if self.way == Way::Direct && self.direct == Some(address) {
            self.usable_until = Time::ZERO;
        }
    }

    /// A new home may not know a node that has just left, so no call goes that way before an answer.
    pub fn change_home(&mut self) {
        if self.way == Way::Home {
            self.usable_until = Time::ZERO;
        }
    }

    /// Appends a call's frame, and returns where it ends.
    #[inline]
    pub fn write(
        &mut self,
        now: Time,
        start_by: Time,
        (kind, small): (u8, u8),
        body: &[u8],
    ) -> u64 {
        if !(self.by.0..=self.by.1).contains(&start_by) {
            self.declare(now, start_by);
        }
        self.stream.write(kind, small, &[body]);
        self.unsent_calls += 1;
        self.stream.written()
    }

    /// The same for a call that others overtake, which therefore carries its own deadline. Returns
    /// its number among such.
    #[cold]
    pub fn write_bulk(&mut self, now: Time, start_by: Time, head: (u8, u8), body: &[u8]) -> u64 {
        let by = self.stream.their_clock_at(start_by.min(now + START_HORIZON)).to_le_bytes();
        self.stream.write_bulk(kind::BY, 0, &[&by, &[head.0, head.1, 0, 0], body])
    }

    /// Whether all of the call at `place` has left.
    #[inline]
    pub fn has_sent(&self, place: Place) -> bool {
        match place {
            Place::Written(_, end) => end <= self.stream.sent(),
            Place::Bulk(_, number) => number <= self.stream.bulk_sent(),
            Place::Parked | Place::Ended => false,
        }
    }

    /// Says by when the calls that follow must start.
    #[cold]
    fn declare(&mut self, now: Time, start_by: Time) {
        let by = start_by.min(now + START_HORIZON);
        self.stream.write(kind::BY, 0, &[&self.stream.their_clock_at(by).to_le_bytes()]);
        self.by = (by, by + START_SLACK.min((by - now) / 8));
    }

    pub fn take_grant(&mut self, nonce: u64, ticket: u64, datagram_bytes: u16, name: &str) {
        let datagram_bytes =
            usize::from(datagram_bytes).clamp(DATAGRAM_BYTES_MIN, DATAGRAM_BYTES_MAX);
        if self.grant.is_none() && nonce == self.nonce {
            self.grant = name.parse().ok().map(|name| Opening { ticket, datagram_bytes, name });
        }
    }

    #[inline]
    pub fn receive(&mut self, now: Time, packet: &Packet) -> Result<(), DropReason> {
        self.stream.receive(now, packet)?;
        (self.heard, self.pongs, self.is_outside_ring) = (now, 0, !packet.has(flag::MEMBER));
        self.unanswered_calls = 0;
        self.usable_until = match self.is_outside_ring {
            true => Time::ZERO,
            false => Stream::sent_after(now, packet) + CHECK_LIFE,
        };
        Ok(())
    }

    /// Takes the answer to a trial of the way that is not in use.
    pub fn take_pong(&mut self, now: Time, way: u8) {
        // Once a slow shard has answered directly, the trials that it had queued prove nothing.
        let is_stale = self.way == Way::Direct && self.stream.silence(now).1 <= 1;
        self.pongs += u8::from(way != self.way as u8 && !is_stale);
        let (other, needed) = match self.way {
            Way::Direct => (Way::Home, PONGS_TO_CHANGE),
            Way::Home => (Way::Direct, 1),
        };
        if self.pongs >= needed && self.direct.is_some() {
            (self.way, self.pongs, self.trials) = (other, 0, Retry::begun(now, TRIALS));
            self.stream.ask(now);
        }
    }

    /// Whatever a gate has dropped for want of a proof is asked for again.
    pub fn take_challenge(&mut self, now: Time, is_data_port: bool) {
        if is_data_port == (self.way == Way::Direct) {
            self.pongs = 0;
            self.stream.ask(now);
        } else {
            self.trials.hurry(now);
        }
    }

    /// Sends what is due, and says when to come again. A link `is_wanted` while calls wait for it.
    #[inline]
    pub fn tend(
        &mut self,
        now: Time,
        is_wanted: bool,
        homes: &mut Homes,
        packer: &mut Packer,
    ) -> Time {
        let (_, questions_before) = self.stream.silence(now);
        let keepalive = match self.duties.listens && questions_before == 0 {
            true => self.heard + KEEPALIVE_INTERVAL,
            false => Time::NEVER,
        };
        if now >= keepalive {
            self.stream.ask(now);
        }
        let due = self.stream.watch(now, is_wanted || self.duties.calls > 0);
        let (silence, questions) = self.stream.silence(now);
        if silence >= CHECK_PATIENCE {
            self.usable_until = Time::ZERO;
        }
        let has_asked_again = questions > questions_before.max(1);
        if self.way == Way::Home && has_asked_again && silence >= 2 * LOCATE_PAUSE_MIN {
            homes.doubt();
        }
        self.send(now, homes, packer);
        match self.way {
            Way::Direct if has_asked_again => self.ping(Way::Home, homes, packer),
            Way::Home if self.direct.is_some() && self.trials.poll(now) => {
                self.ping(Way::Direct, homes, packer);
            }
            _ => {}
        }
        if now < keepalive { due.min(keepalive) } else { due }
    }

    #[inline]
    fn gate(&self, way: Way, homes: &Homes) -> Option<Gate> {
        match way {
            Way::Direct => {
                Some(Gate { address: self.direct?, shard: self.shard, is_data_port: true })
            }
            Way::Home => homes.gate(self.shard.shard),
        }
    }

    #[cold]
    fn ping(&self, way: Way, homes: &Homes, packer: &mut Packer) {
        if let Some(gate) = self.gate(way, homes) {
            packer.push(gate, |out| Signal::Ping(way as u8).encode(self.shard, out));
        }
    }

    #[inline]
    fn send(&mut self, now: Time, homes: &Homes, packer: &mut Packer) {
        let Some(gate) = self.gate(self.way, homes) else { return };
        // A home that is about to stop stays while packets pass, and pushes may never cease. They
        // wait in their flow for the next home.
        let only_listens = self.duties.listens && self.duties.calls == 0;
        if only_listens
            && !self.has_way(homes.is_open())
            && gate.shard.session != self.shard.session
        {
            return;
        }
        let segment_bytes = self.grant.as_ref().map_or(0, |grant| {
            let around = match gate.shard.session == self.shard.session {
                true if packer.seal.is_none() => return SEGMENT_BYTES_MAX,
                true => packer.overhead(),
                false => seal::OVERHEAD_BYTES + Context::BYTES_MAX,
            };
            grant.datagram_bytes - around - Signal::OVERHEAD_BYTES
        });
        let is_busy = self.unsent_calls + self.unanswered_calls >= CORK_CALLS;
        if is_busy && packer.corks && self.stream.least_trip() < CORK_TRIP_MAX {
            self.stream.cork();
        }
        while let Some(packet) = self.stream.poll(now, segment_bytes) {
            self.unanswered_calls += std::mem::take(&mut self.unsent_calls);
            let signal = match &self.grant {
                Some(grant) => Signal::Up(grant.ticket, packet),
                None => Signal::Open { nonce: self.nonce, packet },
            };
            packer.push(gate, |out| signal.encode(self.shard, out));
        }
    }

    /// For how long it has left several questions unanswered.
    pub fn silence(&self, now: Time) -> Duration {
        // One question may only seem old, because this process was held up.
        Some(self.stream.silence(now)).filter(|it| it.1 > 4).map_or(Duration::ZERO, |it| it.0)
    }
}
