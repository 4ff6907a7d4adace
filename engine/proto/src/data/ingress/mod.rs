//! The way in: opens datagrams and parcels, and reads their frames.

mod commands;
mod door;
pub(super) mod gateways;
mod signals;

use std::net::SocketAddr;

use self::door::{Clearance, Door};
use super::{
    Arrival, Port, ShardConfig,
    egress::Destination,
    gateway::tally::ReceivedTallies,
    message::Message,
    pipeline::Pipeline,
    return_address::{Leg, ReturnAddress},
    scene::ShardScene,
    seals::Seals,
};
use crate::{
    DropReason, Endpoint,
    limits::{
        NAME_BYTES_MAX,
        shard::{LOOSE_PAYLOAD_BYTES_MAX, REASSEMBLIES_MAX, REASSEMBLY_TIME_MAX},
    },
    seal,
    snapshot::Snapshot,
    support::reassembly::Reassembly,
    wire::{
        client::{self, Command},
        flow::Signal,
        frame::{Caller, Context, Frame, Frames, Pieces, Remote, kind},
        state::transfer,
    },
};

/// A named reply with the largest payload.
const REPLY_BYTES_MAX: usize = 17 + NAME_BYTES_MAX + LOOSE_PAYLOAD_BYTES_MAX;

/// Room for a context, a key and a name besides the payload.
const SPLIT_BYTES_MAX: usize = LOOSE_PAYLOAD_BYTES_MAX + 512;

/// An error ends the datagram.
type Taken = Result<(), DropReason>;

#[inline]
fn is_reply(frame: Frame) -> bool {
    matches!(frame.kind, kind::REPLY | kind::NAMED_REPLY | kind::FAILED | kind::RETURNED)
        && frame.body.len() <= REPLY_BYTES_MAX
}

#[inline]
fn client_frames(datagram: &[u8]) -> Result<Frames<'_>, DropReason> {
    let frames = client::frames(datagram, client::TO_NODE)?;
    if frames.0[0] == kind::PADDING { Err(DropReason::Malformed) } else { Ok(frames) }
}

/// Who wrote some frames with contexts, which decides the kinds that they may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    /// Another node, in one datagram from this address.
    Peer(Endpoint, SocketAddr),
    /// Another node, in fragments.
    Fragments(Endpoint),
    /// Another shard of this node.
    Shard,
}

pub(super) struct Ingress {
    pub seals: Seals,
    pub reassembly: Reassembly,
    tallies: ReceivedTallies,
    door: Door,
    /// The last caller's address, since one read may hold many of its datagrams.
    caller: Option<ReturnAddress>,
    /// The last context frame, and what it says. A batch repeats it in each datagram.
    context: (Vec<u8>, Option<ReturnAddress>),
    missteered: Vec<u8>,
}

impl Ingress {
    pub fn new(config: &ShardConfig, snapshot: &Snapshot) -> Ingress {
        Ingress {
            seals: Seals::new(config, snapshot),
            reassembly: Reassembly::new(REASSEMBLIES_MAX, SPLIT_BYTES_MAX, REASSEMBLY_TIME_MAX),
            tallies: ReceivedTallies::new(),
            door: Door::new(config),
            caller: None,
            context: (Vec::new(), None),
            missteered: Vec::new(),
        }
    }

    pub fn follow(&mut self, snapshot: &Snapshot) {
        self.seals.set_keys(&snapshot.keys);
        self.caller = None;
    }

    pub fn read_datagram(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        Arrival { port, from, local }: Arrival,
        datagram: &mut [u8],
    ) -> Taken {
        let remote = Remote { address: from, local };
        match (port, &*datagram) {
            (_, []) => Err(DropReason::Empty),
            // Only the shard that a datagram names has its replay window.
            (Port::Data | Port::Client, &[_, shard, ..])
                if shard != scene.config.index && shard < scene.snapshot.me.shards =>
            {
                u16::try_from(datagram.len()).map_err(|_| DropReason::TooLarge)?;
                scene.counters.missteered += 1;
                let from = scene.egress.entering(Caller::Client(remote, None));
                let frame = Pieces::new(kind::MISSTEERED, (port == Port::Client).into(), datagram);
                scene.egress.pass(Destination::Shard(shard), &from, frame)
            }
            (Port::Client, _)
                if scene.config.plain_clients && !seal::is_sealed_client(datagram) =>
            {
                let caller = (Caller::Client(remote, None), Clearance::Proved);
                self.read_commands(scene, pipeline, caller, client_frames(datagram)?)
            }
            (Port::Data, _) if !seal::is_sealed_client(datagram) => {
                let opened = self.seals.open_peer(scene, remote, datagram)?;
                let Some((peer, body)) = opened else { return Ok(()) };
                self.read_frames(scene, pipeline, Writer::Peer(peer, from), body)
            }
            (Port::Client | Port::Data, _) => {
                let opened = self.seals.open_client(scene, (port, remote), datagram)?;
                let Some((client, role, body)) = opened else { return Ok(()) };
                let caller = match port {
                    Port::Data => Caller::Visitor(remote, client),
                    _ => Caller::Client(remote, Some(client)),
                };
                let mut frames = client_frames(body)?;
                let clearance = self.door.admit(scene, (caller, from, role), &mut frames)?;
                clearance
                    .map_or(Ok(()), |it| self.read_commands(scene, pipeline, (caller, it), frames))
            }
            (Port::Gateway(index), _) => {
                gateways::read(scene, pipeline, (index, remote, 0), datagram)
            }
            (Port::Session(slot), _) => {
                pipeline.dispatch.outlet.take_reply(scene, (slot, from), datagram)
            }
            // Lines get no reply, so whatever a server sends back is no message.
            (Port::Forward, _) => Ok(()),
        }
    }

    /// Reads the frames of a client in this process.
    pub fn read_local(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        frames: Frames,
    ) -> Taken {
        self.read_commands(scene, pipeline, (Caller::Local, Clearance::Proved), frames)
    }

    #[inline]
    fn read_commands(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        (caller, clearance): (Caller, Clearance),
        frames: Frames,
    ) -> Taken {
        let from = match &mut self.caller {
            Some(last) if last.context().caller == caller => last,
            other => other.insert(scene.egress.entering(caller)),
        };
        commands::read(scene, pipeline, (from, clearance), frames)
    }

    /// Reads frames that start with a context.
    pub fn read_frames(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        writer: Writer,
        bytes: &[u8],
    ) -> Taken {
        let mut frames = Frames(bytes);
        while let Some(frame) = frames.next().transpose()? {
            match (frame.kind, writer) {
                (kind::CONTEXT, _) => {
                    let from = self.read_context(scene, frame)?;
                    self.read_run(scene, pipeline, (writer, &from), &mut frames)?;
                }
                (kind::FRAGMENT, Writer::Peer(peer, _)) => {
                    let drops = &mut scene.counters.drops;
                    if let Some(whole) = self.reassembly.add(scene.now, peer, frame.body, drops)? {
                        let taken =
                            self.read_frames(scene, pipeline, Writer::Fragments(peer), &whole);
                        self.reassembly.recycle(whole);
                        scene.count_error(taken);
                    }
                }
                _ => return Err(DropReason::Malformed),
            }
        }
        Ok(())
    }

    #[inline]
    fn read_context(
        &mut self,
        scene: &mut ShardScene,
        frame: Frame,
    ) -> Result<ReturnAddress, DropReason> {
        if let (source, Some(known)) = &self.context
            && source.split_first() == Some((&frame.small, frame.body))
        {
            return Ok(*known);
        }
        let context = Context::decode(frame)?;
        let (entry, me) = (context.entry.endpoint, &scene.snapshot.me);
        let is_impossible = entry.session == me.session && entry.shard >= me.shards;
        if is_impossible || matches!(context.caller, Caller::Flow(_)) {
            return Err(DropReason::Malformed);
        }
        let (source, known) = &mut self.context;
        source.clear();
        source.push(frame.small);
        source.extend_from_slice(frame.body);
        Ok(*known.insert(scene.egress.address(context, None)))
    }

    /// Reads the frames that one context applies to.
    #[inline]
    fn read_run(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        (writer, from): (Writer, &ReturnAddress),
        frames: &mut Frames,
    ) -> Taken {
        loop {
            let (mut messages, mut replies, mut from_gateways) = (0, 0, 0);
            let next = frames.0.first().copied();
            if next.is_none_or(|kind| kind == kind::CONTEXT || kind == kind::FRAGMENT) {
                return Ok(());
            } else if next.is_some_and(Message::has_kind) {
                (messages, from_gateways) =
                    commands::accept(scene, pipeline, from, frames, Message::has_kind);
            }
            if messages == 0 {
                let Some(frame) = frames.next().transpose()? else { return Ok(()) };
                if is_reply(frame) {
                    scene.send_back(from, frame.into());
                    replies = 1 + scene.egress.reply_slot(scene.snapshot, from).map_or(0, |slot| {
                        scene.egress.outbox.push_fitting(slot, from, Leg::Back, frames, is_reply)
                    });
                    from_gateways = if frame.kind == kind::RETURNED { replies as u64 } else { 0 };
                } else if Signal::is_for_shard(frame.kind) {
                    signals::read(scene, pipeline, from, frame)?;
                } else if Signal::is_from_shard(frame.kind) && frame.body.len() <= REPLY_BYTES_MAX {
                    scene.send_back(from, frame.into());
                } else {
                    self.read_rare_frame(scene, pipeline, (writer, from), frame)?;
                }
            }
            if let Writer::Peer(peer, _) | Writer::Fragments(peer) = writer {
                scene.counters.received += messages;
                pipeline.router.note_replies(replies);
                self.tallies.note_arrivals(peer, from_gateways);
            }
        }
    }

    #[inline(never)]
    fn read_rare_frame(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        (writer, from): (Writer, &ReturnAddress),
        frame: Frame,
    ) -> Taken {
        let router = &mut pipeline.router;
        match (frame.kind, writer, from.context().caller) {
            (kind::CHECK, Writer::Peer(peer, address), _) => {
                router.answer_check(scene, (Destination::Peer(peer, address), from), frame)?;
            }
            (kind::PRESENT, Writer::Peer(peer, _), _) => {
                router.take_presence(scene, peer.session, frame)?
            }
            (transfer::TO_GIVER..=transfer::GIVER_GONE, Writer::Peer(peer, address), _) => {
                pipeline.dispatch.custody.read_peer(scene, (peer, address), frame)?;
            }
            (kind::REDIRECT, Writer::Peer(..), _) => router.take_redirect(scene, from, frame)?,
            (kind::LOCATE, ..) => pipeline.locate(scene, Message::decode(from, frame)?),
            (kind::ROUTES, ..) if frame.body.len() <= REPLY_BYTES_MAX => {
                router.tunnels.overhear(frame);
                scene.send_back(from, frame.into());
            }
            (kind::TALLY, Writer::Peer(peer, _), _) => {
                let lost = self.tallies.take(peer, frame.body)?;
                scene.counters.drops.add(DropReason::LostInTransit, lost);
            }
            (kind::MISSTEERED, Writer::Shard, Caller::Client(Remote { address, local }, _)) => {
                let mut datagram = std::mem::take(&mut self.missteered);
                frame.body.clone_into(&mut datagram);
                let port = if frame.small == 0 { Port::Data } else { Port::Client };
                let arrival = Arrival { port, from: address, local };
                let taken = self.read_datagram(scene, pipeline, arrival, &mut datagram);
                self.missteered = datagram;
                scene.count_error(taken);
            }
            (kind::ANSWER | kind::HAND_BACK, Writer::Shard, _) => {
                commands::obey(scene, pipeline, from, (frame, Command::decode(frame)?));
            }
            _ => return Err(DropReason::Malformed),
        }
        Ok(())
    }
}
