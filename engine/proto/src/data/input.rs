//! Opens datagrams and parcels, and reads their frames.

use std::{net::SocketAddr, time::Duration};

use super::{
    Arrival, Handling, Host, Port, Shard, Token,
    attachment::Beat,
    message::{Leg, Message},
    outbox::Destination,
};
use crate::{
    ClusterId, DropReason, Endpoint,
    limits::{
        KEY_BYTES_MAX, NAME_BYTES_MAX,
        shard::{PAYLOAD_BYTES_MAX, QUEUE_TIME_MAX, UDP_BYTES_MAX},
    },
    seal,
    wire::{
        client::{
            Command, Failure, Info, Notice, {self},
        },
        frame::{Caller, Context, Frame, Frames, Pieces, Remote, Trail, kind},
    },
};

/// A named reply with the largest payload.
const REPLY_BYTES_MAX: usize = 17 + NAME_BYTES_MAX + PAYLOAD_BYTES_MAX;

#[inline]
fn is_reply(frame: Frame<'_>) -> bool {
    matches!(frame.kind, kind::REPLY | kind::NAMED_REPLY | kind::FAILED | kind::RETURNED)
        && frame.body.len() <= REPLY_BYTES_MAX
}

/// Who wrote some frames with contexts, which decides the kinds that they may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    /// Another node, in one datagram from this address.
    Peer(Endpoint, SocketAddr),
    /// Another node, in fragments.
    Fragments,
    /// Another shard of this node.
    Shard,
}

impl Shard {
    pub(super) fn read_datagram(
        &mut self,
        host: &mut impl Host,
        Arrival { port, from, local }: Arrival,
        datagram: &mut [u8],
    ) -> Result<(), DropReason> {
        let remote = Remote { address: from, local };
        match (port, &*datagram) {
            (_, []) => Err(DropReason::Empty),
            (Port::Data | Port::Client, &[_, shard, ..])
                if shard != self.config.index && shard < self.snapshot.me.shards =>
            {
                self.pass_datagram(port, remote, shard, datagram)
            }
            (Port::Data, _) => self.read_peer(host, remote, datagram),
            (Port::Client, _) => self.read_client(host, remote, datagram),
            (Port::Gateway(index), _) => self.read_gateway(host, index, remote, 0, datagram),
            (Port::Session(slot), _) => self.read_session(host, slot, from, datagram),
            // Lines get no reply, so whatever a server sends back is no message.
            (Port::Forward, _) => Ok(()),
        }
    }

    /// Starts a run of messages that enter the ring here.
    #[inline]
    pub(super) fn begin_entry(&mut self, caller: Caller) {
        self.run.begin(Context { trail: Trail::default(), entry: self.me, caller });
    }

    /// Only the shard that a datagram names has its replay window.
    fn pass_datagram(
        &mut self,
        port: Port,
        remote: Remote,
        shard: u8,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        if datagram.len() > u16::MAX.into() {
            return Err(DropReason::TooLarge);
        }
        self.begin_entry(Caller::Client(remote, None));
        let frame = Pieces::new(kind::MISSTEERED, (port == Port::Client).into(), datagram);
        let slot = self.outbox.slot(Destination::Shard(shard));
        self.counters.missteered += 1;
        self.outbox.push_frame(slot, &self.run, Leg::Across, frame)
    }

    fn read_missteered(
        &mut self,
        host: &mut impl Host,
        frame: Frame<'_>,
    ) -> Result<(), DropReason> {
        let context = self.run.context;
        let Caller::Client(remote, _) = context.caller else { return Err(DropReason::Malformed) };
        let mut datagram = std::mem::take(&mut self.missteered);
        frame.body.clone_into(&mut datagram);
        let result = match frame.small {
            0 => self.read_peer(host, remote, &mut datagram),
            _ => self.read_client(host, remote, &mut datagram),
        };
        self.missteered = datagram;
        self.run.begin(context);
        result
    }

    fn read_peer(
        &mut self,
        host: &mut impl Host,
        remote: Remote,
        datagram: &mut [u8],
    ) -> Result<(), DropReason> {
        let opened = self.sealer.open(datagram);
        if let Some(answer) = self.sealer.take_answer() {
            self.outbox.push_datagram(Destination::Plain(Port::Data, remote), answer)?;
        }
        let Some((from, body)) = opened? else { return Ok(()) };
        self.tallies.arriving = 0;
        let result = self.read_frames(host, Writer::Peer(from, remote.address), body);
        self.tallies.note_arrivals(from);
        result
    }

    /// Reads frames that start with a context. An error ends the datagram.
    pub(super) fn read_frames(
        &mut self,
        host: &mut impl Host,
        writer: Writer,
        bytes: &[u8],
    ) -> Result<(), DropReason> {
        let (mut frames, mut in_context) = (Frames(bytes), false);
        loop {
            if in_context && frames.0.first().is_some_and(|&kind| Message::has_kind(kind)) {
                let count = self.accept_frames(host, &mut frames, Message::has_kind);
                self.counters.received += if writer == Writer::Shard { 0 } else { count };
            }
            let Some(frame) = frames.next().transpose()? else { return Ok(()) };
            match frame.kind {
                _ if in_context && is_reply(frame) => {
                    self.send_back(host, frame.into());
                    let more = self.run.reply_slot.map_or(0, |slot| {
                        self.outbox.push_fitting(slot, &self.run, Leg::Back, &mut frames, is_reply)
                    });
                    if frame.kind == kind::RETURNED {
                        self.tallies.arriving += 1 + more as u64;
                    }
                    if writer != Writer::Shard {
                        self.expected = self.expected.saturating_sub(1 + more);
                    }
                }
                kind::CONTEXT => {
                    self.begin_context(frame)?;
                    in_context = true;
                }
                _ => in_context = self.read_rare_frame(host, writer, in_context, frame)?,
            }
        }
    }

    #[inline]
    fn begin_context(&mut self, frame: Frame<'_>) -> Result<(), DropReason> {
        self.run.begin_from(frame)?;
        let (entry, me) = (self.run.context.entry.endpoint, &self.snapshot.me);
        if entry.session == me.session && entry.shard >= me.shards {
            return Err(DropReason::Malformed);
        }
        Ok(())
    }

    /// Returns whether the context still stands.
    #[inline(never)]
    fn read_rare_frame(
        &mut self,
        host: &mut impl Host,
        writer: Writer,
        in_context: bool,
        frame: Frame<'_>,
    ) -> Result<bool, DropReason> {
        let context = self.run.context;
        match (frame.kind, writer) {
            (kind::FRAGMENT, Writer::Peer(from, _)) => {
                let drops = &mut self.counters.drops;
                if let Some(whole) = self.reassembly.add(self.now, from, frame.body, drops)? {
                    let result = self.read_frames(host, Writer::Fragments, &whole);
                    self.reassembly.recycle(whole);
                    self.count_error(result);
                }
                return Ok(false);
            }
            _ if !in_context => return Err(DropReason::Malformed),
            (kind::CHECK, Writer::Peer(from, address)) => {
                self.answer_check(from, address, frame)?
            }
            (kind::PRESENT, Writer::Peer(from, _)) => self.take_presence(from.session, frame)?,
            (kind::TALLY, Writer::Peer(from, _)) => {
                let lost = self.tallies.take(from, frame.body)?;
                self.count_drops(DropReason::LostInTransit, lost);
            }
            (kind::REDIRECT, Writer::Peer(..)) => {
                if context.entry.endpoint.session == self.snapshot.me.session {
                    self.take_redirect(frame.body)?;
                } else {
                    self.send_to_entry(frame.into());
                }
            }
            (kind::MISSTEERED, Writer::Shard) => {
                let result = self.read_missteered(host, frame);
                self.count_error(result);
            }
            (kind::ANSWER | kind::HAND_BACK, Writer::Shard) => {
                self.obey(host, frame, Command::decode(frame)?)
            }
            _ => return Err(DropReason::Malformed),
        }
        Ok(true)
    }

    fn read_client(
        &mut self,
        host: &mut impl Host,
        remote: Remote,
        datagram: &mut [u8],
    ) -> Result<(), DropReason> {
        let (seal, body) = if self.config.plain_clients && !seal::is_sealed_client(datagram) {
            (None, datagram)
        } else {
            let opened = self.client_port.open(self.now, datagram);
            if let Some(answer) = self.client_port.take_answer() {
                self.outbox.push_datagram(Destination::Plain(Port::Client, remote), answer)?;
            }
            let Some((client, body)) = opened? else { return Ok(()) };
            (Some(client), body)
        };
        let frames = client::frames(body, client::TO_NODE)?;
        if body[client::HEADER_BYTES] == kind::PADDING {
            return Err(DropReason::Malformed);
        }
        self.begin_entry(Caller::Client(remote, seal));
        self.read_commands(host, frames)
    }

    /// Reads the frames of a client, or of this process. An error ends the datagram.
    pub(super) fn read_commands(
        &mut self,
        host: &mut impl Host,
        mut frames: Frames<'_>,
    ) -> Result<(), DropReason> {
        let is_message = |kind| matches!(kind, kind::SEND..=kind::NAMED_REQUEST);
        loop {
            if !self.is_closed && frames.0.first().is_some_and(|&kind| is_message(kind)) {
                self.counters.entered += self.accept_frames(host, &mut frames, is_message);
            }
            let Some(frame) = frames.next().transpose()? else { return Ok(()) };
            match Command::decode(frame)? {
                Command::Pin(cluster) if self.snapshot.cluster != Some(cluster) => {
                    return self.refuse_commands(host, frames, self.snapshot.cluster);
                }
                Command::Send { .. } | Command::Request { .. } => {
                    self.counters.entered += 1;
                    self.refuse(host, Message::decode(frame)?, DropReason::ShuttingDown);
                }
                command => self.obey(host, frame, command),
            }
        }
    }

    /// Takes the leading `frames` that are well-formed messages of a `wanted` kind, and counts them.
    #[inline(always)]
    fn accept_frames(
        &mut self,
        host: &mut impl Host,
        frames: &mut Frames<'_>,
        wanted: impl Fn(u8) -> bool,
    ) -> u64 {
        let (mut bytes, mut from_gateways) = (frames.0, 0);
        let count = self.accept_all(host, || {
            let (frame, rest) = Frame::split(bytes).filter(|(frame, _)| wanted(frame.kind))?;
            let message = Message::decode(frame).ok()?;
            from_gateways += u64::from(message.is_from_gateway());
            bytes = rest;
            Some(message)
        });
        frames.0 = bytes;
        self.tallies.arriving += from_gateways;
        count
    }

    /// Acts on a command that carries no new message.
    fn obey(&mut self, host: &mut impl Host, frame: Frame<'_>, command: Command<'_>) {
        let (context, beat) =
            (self.run.context, |window, clock, is_stuck| Beat { window, clock, is_stuck });
        match command {
            Command::Hello => self.send_info(host),
            Command::Attach { window } => self.attach(host, beat(window, None, false), true),
            Command::Heartbeat { window } => self.attach(host, beat(window, None, false), false),
            Command::TimedAttach { window, clock } => {
                self.attach(host, beat(window, Some(clock), false), true);
            }
            Command::TimedHeartbeat { window, clock, is_stuck } => {
                self.attach(host, beat(window, Some(clock), is_stuck), false);
            }
            Command::Detach => self.detach(host),
            Command::Answer { token, payload } if self.takes_token(Token(token), frame) => {
                self.take_answer(host, Token(token), payload);
                self.run.begin(context);
            }
            Command::HandBack { token, key, payload } if self.takes_token(Token(token), frame) => {
                self.take_back(host, Token(token), key, payload);
                self.run.begin(context);
            }
            // As if it had spent the rest of its time in queues already.
            Command::Within { millis } => {
                let spent = (QUEUE_TIME_MAX.as_millis() as u64).saturating_sub(millis.into());
                let waited = Trail::default().waited_after(Duration::from_millis(spent));
                self.run.begin(Context { trail: Trail { waited, ..context.trail }, ..context });
            }
            Command::Answer { .. } | Command::HandBack { .. } => {}
            Command::Pin(_) | Command::Send { .. } | Command::Request { .. } => {}
        }
    }

    /// Whether an application's `frame` about `token` is for this shard. If not, it is passed on or
    /// counted. The tokens of an in-process handler are no secret, so no client may use them.
    fn takes_token(&mut self, token: Token, frame: Frame<'_>) -> bool {
        self.hear_application();
        let shard = token.shard();
        if self.config.handling != Handling::Attached || shard >= self.snapshot.me.shards {
            self.count_drops(DropReason::StaleAnswer, 1);
        } else if shard == self.config.index {
            return true;
        } else {
            let slot = self.outbox.slot(Destination::Shard(shard));
            let pushed = self.outbox.push_frame(slot, &self.run, Leg::Across, frame.into());
            self.count_error(pushed);
        }
        false
    }

    /// Turns down the rest of a datagram that is pinned to another cluster than `ours`.
    #[cold]
    fn refuse_commands(
        &mut self,
        host: &mut impl Host,
        frames: Frames<'_>,
        ours: Option<ClusterId>,
    ) -> Result<(), DropReason> {
        let (reason, failure) = match ours {
            Some(_) => (DropReason::WrongCluster, Failure::WrongCluster),
            None => (DropReason::NoRoute, Failure::Retry),
        };
        for frame in frames {
            let frame = frame?;
            match Command::decode(frame)? {
                Command::Send { .. } | Command::Request { .. } => {
                    self.counters.entered += 1;
                    self.refuse(host, Message::decode(frame)?, reason);
                }
                Command::Attach { .. }
                | Command::Heartbeat { .. }
                | Command::TimedAttach { .. }
                | Command::TimedHeartbeat { .. }
                | Command::Detach => {
                    self.notify(host, Notice::Refused(failure));
                }
                Command::Hello => self.send_info(host),
                Command::Answer { .. } | Command::HandBack { .. } => self.count_drops(reason, 1),
                Command::Pin(_) | Command::Within { .. } => {}
            }
        }
        Ok(())
    }

    fn send_info(&mut self, host: &mut impl Host) {
        let snapshot = self.snapshot.clone();
        let datagram_bytes = match self.run.context.caller {
            Caller::Client(_, None) => UDP_BYTES_MAX,
            _ => self.config.datagram_bytes,
        };
        let info = Info {
            shards: snapshot.me.shards,
            cluster: snapshot.cluster,
            session: snapshot.me.session,
            key_bytes_max: KEY_BYTES_MAX as u16,
            payload_bytes_max: PAYLOAD_BYTES_MAX as u16,
            datagram_bytes: datagram_bytes as u16,
            name: snapshot.name.as_str(),
        };
        self.notify(host, Notice::Info(info));
    }
}
