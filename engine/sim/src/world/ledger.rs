//! The record of what became of each message, judged entry by entry.

use std::{fmt, time::Duration};

use ringway_proto::{
    ClusterId, DropReason, Epoch, Id, Range, Session, client::CallError, snapshot::Snapshot,
    wire::client::Failure,
};

use super::{HostId, ProgramId};
use crate::check::{
    Breach, at_most_once,
    clusters::Clusters,
    epochs::{Epochs, Tenure},
    history::{Found, Histories},
    order::Order,
    single_owner::Owners,
};

/// A payload starts with its message's number.
pub(super) const NUMBER_BYTES: usize = size_of::<u64>();

/// Longer than any message waits and any simulated handler blocks.
const REVIEW_TIME_MAX: Duration = Duration::from_secs(30);

/// One message, and what has become of it so far.
#[derive(Clone, Debug)]
pub struct Message {
    /// Where its key lives.
    pub key: Id,
    /// Whether its sender waits for a reply.
    pub is_request: bool,
    /// The size of its payload, and of its reply.
    pub payload_bytes: usize,
    /// The node that it was meant to enter the ring at.
    pub entry: HostId,
    /// How it got there.
    pub way: Way,
    /// The client whose flows carry it. No datagram of those is followed: it is judged at the ends.
    pub client: Option<ProgramId>,
    /// When it was sent.
    pub sent_at: Duration,
    /// When a node last gave it to a handler, an application or a server, and in which cluster.
    pub delivered: Option<(Duration, Option<ClusterId>)>,
    /// The call that took it.
    pub call: Option<Call>,
    /// Why a node last dropped it.
    pub dropped: Option<DropReason>,
    /// What destroyed it.
    pub lost: Option<Loss>,
    /// When the sender heard of it, and what.
    pub outcome: Option<(Duration, Result<Reply, Failure>)>,
    /// When its call ended: with that outcome, in a timeout, or as a one-way message that has left.
    pub ended: Option<Duration>,
}

impl Message {
    /// Whether it was handled and, if it is a request, answered.
    pub fn succeeded(&self) -> bool {
        self.call.is_some() && (!self.is_request || matches!(self.outcome, Some((_, Ok(_)))))
    }
}

/// A way into the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// From the client in the node's own process.
    Embedded,
    /// From a client in another.
    Client,
    /// In a raw datagram at the client port, which nodes forward and nobody repairs.
    Datagram,
    /// As a StatsD line, at the gateway.
    Gateway,
}

/// What destroyed a message before any handler saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The network lost every copy of a datagram with all or part of it.
    Network,
    /// That datagram came to a port where nothing listened.
    NoListener,
    /// It came to a full socket.
    FullBuffer,
    /// Its receiver could not open it, and counted it under this reason.
    Unreadable(DropReason),
    /// Part of it came after the receiver may have given up on the rest.
    LatePart,
    /// A process ended while it held the message.
    ProcessEnded,
    /// Its application handed it back after the node had counted it as unanswered, or had ended.
    HandedBackLate,
    /// Its client could not get it confirmed, and counted it in `lost_sends`.
    GivenUp,
}

/// A call of a handler or an application, or a line's arrival at a server.
#[derive(Clone, Debug)]
pub struct Call {
    /// Where it ran.
    pub host: HostId,
    /// When it began.
    pub at: Duration,
    /// The epoch that it was given; zero at a server.
    pub epoch: Epoch,
    /// Whether it ran outside the node's process.
    pub is_outside: bool,
    /// The program that made it, if that cannot tell when it is too late for a call.
    pub clockless: Option<ProgramId>,
    /// Set if its lease was over when it ended, so that its reply must never leave.
    pub(crate) unfit_to_reply: Option<Breach>,
}

/// What came with a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// The key's epoch at the owner.
    pub epoch: Epoch,
    /// Hops from the entry node to the owner.
    pub hops: u8,
}

/// Who is given a message: a node's handler, or one of its applications.
#[derive(Clone, Copy)]
pub(super) struct Receiver {
    pub host: HostId,
    pub cluster: Option<ClusterId>,
    pub holder: Session,
}

impl Receiver {
    /// The node's own handler.
    pub fn of(host: HostId, snapshot: &Snapshot) -> Receiver {
        Receiver { host, cluster: snapshot.cluster, holder: snapshot.me.session }
    }
}

pub(super) struct Ledger {
    pub messages: Vec<Message>,
    pub owners: Owners,
    pub clusters: Clusters,
    pub histories: Histories,
    /// Whether keys have one owner and epochs.
    pub is_exclusive: bool,
    /// The epochs that handlers and applications were given.
    epochs: Epochs,
    pub order: Order,
    /// The calls that had no lease for their replies when last judged, and when that was.
    unfit: Vec<(usize, Duration)>,
    /// While there is a trace, what has happened to messages and state and is not in it yet.
    pub notes: Option<Vec<(HostId, String)>>,
}

/// The StatsD line of message `number`.
pub(super) fn line(metric: &[u8], number: usize) -> Vec<u8> {
    [metric, format!(":{number}|c").as_bytes()].concat()
}

impl Ledger {
    pub fn new(is_exclusive: bool) -> Ledger {
        let (messages, owners, clusters, histories, epochs, order, unfit) = Default::default();
        let notes = None;
        Ledger { messages, owners, clusters, histories, is_exclusive, epochs, order, unfit, notes }
    }

    pub fn note(&mut self, host: HostId, text: fmt::Arguments) {
        self.notes.iter_mut().for_each(|notes| notes.push((host, text.to_string())));
    }

    /// Records a new message, and returns its number.
    pub fn open(
        &mut self,
        sent_at: Duration,
        entry: HostId,
        (way, client): (Way, Option<ProgramId>),
        (key, is_request, payload_bytes): (&[u8], bool, usize),
    ) -> usize {
        assert!(payload_bytes >= NUMBER_BYTES, "a payload must hold its message's number");
        let (number, key) = (self.messages.len(), Id::of_key(key));
        self.note(entry, format_args!("message {number} for {key:?} enters by {way:?}"));
        self.messages.push(Message {
            key,
            is_request,
            payload_bytes,
            entry,
            way,
            client,
            sent_at,
            delivered: None,
            call: None,
            dropped: None,
            lost: None,
            outcome: None,
            ended: None,
        });
        number
    }

    /// The payload of a message that is no line, and of its reply.
    pub fn payload(&self, number: usize) -> Vec<u8> {
        let mut payload = (number as u64).to_le_bytes().to_vec();
        // No two stretches are alike, so parts that change places show.
        payload.resize(self.messages[number].payload_bytes, 0);
        fastrand::Rng::with_seed(number as u64).fill(&mut payload[NUMBER_BYTES..]);
        payload
    }

    /// The number of the message whose payload or line this is, byte for byte.
    pub fn identify(&self, bytes: &[u8]) -> Result<usize, Breach> {
        let as_payload = || {
            let number = u64::from_le_bytes(*bytes.first_chunk()?) as usize;
            (self.messages.get(number)?.way != Way::Gateway && bytes == self.payload(number))
                .then_some(number)
        };
        let as_line = || {
            let (metric, value) = str::from_utf8(bytes).ok()?.split_once(':')?;
            let number: usize = value.strip_suffix("|c")?.parse().ok()?;
            let Message { way, key, .. } = *self.messages.get(number)?;
            (way == Way::Gateway && key == Id::of_key(metric.as_bytes())).then_some(number)
        };
        let detail = || format!("{} bytes turned up that nobody sent", bytes.len());
        as_payload().or_else(as_line).ok_or_else(|| Breach::new("intact", detail()))
    }

    /// A node gives a message, as key, whether it is a request, and payload, to its handler or its
    /// application. Returns its number.
    pub fn deliver(
        &mut self,
        at: Duration,
        Receiver { host, cluster, holder }: Receiver,
        epoch: Epoch,
        (key, is_request, payload): (&[u8], bool, &[u8]),
    ) -> Result<usize, Breach> {
        let (number, key) = (self.identify(payload)?, Id::of_key(key));
        let message = &mut self.messages[number];
        if (message.key, message.is_request) != (key, is_request) {
            let detail = format!("{message:?} arrived for {key:?}, as a request: {is_request}");
            return Err(Breach::new("intact", detail));
        }
        message.delivered = Some((at, cluster));
        self.owners.check_call(host, key, Some(epoch), at)?;
        if self.is_exclusive {
            let range = Range::new(key, key + Id::ONE);
            self.epochs.observe(Tenure { cluster, holder, range, epoch }, &self.clusters)?;
        }
        Ok(number)
    }

    /// A call begins.
    pub fn begin(&mut self, number: usize, call: Call) -> Result<(), Breach> {
        self.note(call.host, format_args!("message {number} starts under {:?}", call.epoch));
        let message = &mut self.messages[number];
        at_most_once::check_call(message, &call)?;
        message.call = Some(call);
        self.order.observe(number, message)
    }

    /// A call that has begun has `found` this of its key's state. `port` tells a host's handlers apart.
    pub fn visit(
        &mut self,
        number: usize,
        (host, port): (HostId, u16),
        found: Found,
    ) -> Result<(), Breach> {
        let Message { key, delivered, .. } = self.messages[number];
        let (cluster, holder) = (delivered.and_then(|it| it.1), host << 16 | usize::from(port));
        let verdict = self.histories.observe((cluster, key), (holder, number), found);
        if self.is_exclusive { verdict } else { Ok(()) }
    }

    /// An application starts a call under a permit, which promises that the key has not moved.
    pub fn check_permit(&self, number: usize, host: HostId, at: Duration) -> Result<(), Breach> {
        match self.messages[number] {
            Message { key, delivered: Some((_, cluster)), .. } if self.is_exclusive => {
                self.owners.check_start(host, (cluster, key), at, &self.clusters)
            }
            _ => Ok(()),
        }
    }

    /// The node on `host` takes the answer to a call.
    pub fn finish(&mut self, number: usize, host: HostId, at: Duration) {
        let Message { key, delivered, call, .. } = &mut self.messages[number];
        if let (Some(call), Some((began, _)), true) = (call, *delivered, self.is_exclusive) {
            call.unfit_to_reply =
                self.owners.check_reply(host, *key, began, at, &self.clusters).err();
            self.unfit.extend(call.unfit_to_reply.as_ref().map(|_| (number, at)));
        }
    }

    /// A shard of `host` turns. A reply that had no lease may leave now if the lease was renewed.
    pub fn review_replies(&mut self, host: HostId, now: Duration) {
        for (number, ended_at) in std::mem::take(&mut self.unfit) {
            let Message { call, sent_at, .. } = &self.messages[number];
            if call.as_ref().is_some_and(|call| call.host == host) && ended_at <= now {
                if self.messages[number].ended.is_none() && now - *sent_at < REVIEW_TIME_MAX {
                    self.finish(number, host, now);
                }
            } else {
                self.unfit.push((number, ended_at));
            }
        }
    }

    /// A call ends, with what came with its reply and the reply's payload.
    pub fn end(
        &mut self,
        number: usize,
        at: Duration,
        result: Result<(Reply, &[u8]), CallError>,
    ) -> Result<(), Breach> {
        let (entry, error) = (self.messages[number].entry, result.as_ref().err());
        self.note(entry, format_args!("message {number} ends, with the error {error:?}"));
        let Message { is_request, ref mut ended, .. } = self.messages[number];
        if ended.replace(at).is_some() {
            return Err(Breach::new("at most once", format!("call {number} ends twice")));
        }
        let outcome = match result {
            Ok(_) if !is_request => return Ok(()),
            Ok((reply, payload)) if self.identify(payload)? == number => Ok(reply),
            Err(CallError::Timeout) if is_request => return Ok(()),
            Err(CallError::Timeout) => Err(Failure::Unanswered),
            Err(CallError::Failed(failure)) => Err(failure),
            // These also tell the caller that nothing was handled.
            Err(CallError::Unreachable(..) | CallError::Refused(..)) => Err(Failure::Retry),
            wrong => {
                let wrong = wrong.map(|_| "another's reply");
                return Err(Breach::new("intact", format!("call {number} ends in {wrong:?}")));
            }
        };
        self.order.give_up((outcome == Err(Failure::OwnerLost)).then_some(number));
        let message = &mut self.messages[number];
        at_most_once::check_outcome(message, outcome)?;
        message.outcome = Some((at, outcome));
        let unfit = message.call.as_ref().and_then(|call| call.unfit_to_reply.clone());
        unfit.filter(|_| outcome.is_ok()).map_or(Ok(()), Err)
    }

    pub fn lose(&mut self, numbers: impl IntoIterator<Item = usize>, loss: Loss) {
        numbers.into_iter().for_each(|number| self.messages[number].lost = Some(loss));
    }
}
