//! Reads what clients send to keep a flow, and the frames that come out of it.

use super::commands;
use crate::{
    ClusterId, DropReason,
    data::{
        flows::Declared, message::Message, pipeline::Pipeline, return_address::ReturnAddress,
        scene::ShardScene,
    },
    flow::{Inbox, Packet, Stream},
    limits::shard::QUEUE_TIME_MAX,
    wire::{
        client::{Command, Failure, Notice},
        flow::{Signal, handle_of},
        frame::{Caller, Context, Fields, Frame, Frames, Trail, kind},
        state::application as state,
    },
};

/// Takes a signal, or passes it on.
#[inline]
pub fn read(
    scene: &mut ShardScene,
    pipeline: &mut Pipeline,
    from: &ReturnAddress,
    frame: Frame,
) -> Result<(), DropReason> {
    let (to, signal) = Signal::decode(frame)?;
    let taken = match signal {
        _ if to != scene.endpoint() => pipeline.router.tunnels.pass(scene, (from, to), frame),
        Signal::Up(ticket, packet) => take_packet(scene, pipeline, from, (ticket, &packet)),
        Signal::Open { nonce, packet } => {
            let ticket = scene.flows.open(scene.now, nonce, *from.context())?;
            let datagram_bytes = scene.config.datagram_bytes as u16;
            let name = scene.snapshot.name.as_str();
            scene.signal(from, Signal::Opened { nonce, ticket, datagram_bytes, name });
            take_packet(scene, pipeline, from, (ticket, &Packet { rest: &[], ..packet }))
        }
        Signal::Ping(way) => {
            scene.signal(from, Signal::Pong(way));
            Ok(())
        }
        _ => return Err(DropReason::Malformed),
    };
    // A question that finds nobody is how a client learns that a node or a flow has gone.
    if matches!(signal, Signal::Up(_, packet) if !packet.data().is_empty()) {
        scene.count_error(taken);
    }
    Ok(())
}

#[inline]
fn take_packet(
    scene: &mut ShardScene,
    pipeline: &mut Pipeline,
    from: &ReturnAddress,
    (ticket, packet): (u64, &Packet),
) -> Result<(), DropReason> {
    let flow = scene.flows.hear(ticket);
    let Some(flow) = flow.and_then(|flow| flow.follow(from.context()).then_some(flow)) else {
        scene.signal(from, Signal::Reset(ticket));
        return Err(DropReason::NoFlow);
    };
    flow.stream.receive(scene.now, packet)?;
    if flow.stream.inbox.unread().is_empty() {
        return Ok(());
    }
    let mut inbox = std::mem::take(&mut flow.stream.inbox);
    let (declared, path, is_guest) = (flow.declared, *flow.path(), flow.is_guest());
    let mut reader = FlowReader { ticket, declared, path, is_guest };
    let read = reader.read(scene, pipeline, &mut inbox);
    match scene.flows.hear(ticket) {
        Some(flow) if read.is_ok() => flow.stream.inbox = inbox,
        _ => scene.flows.close(ticket),
    }
    read
}

struct FlowReader {
    ticket: u64,
    declared: Declared,
    path: Context,
    is_guest: bool,
}

impl FlowReader {
    /// The address of the next messages, and why they are all turned down, if they are.
    #[inline]
    fn terms(
        &self,
        scene: &mut ShardScene,
        is_closed: bool,
    ) -> (ReturnAddress, Option<DropReason>) {
        let left = self.declared.by.map_or(QUEUE_TIME_MAX, |by| Stream::time_left(scene.now, by));
        let waited = Trail::default().waited_after(QUEUE_TIME_MAX.saturating_sub(left));
        let trail = Trail { hops: self.path.trail.hops, waited, ..Trail::default() };
        let refusal = match (self.declared.pin, scene.snapshot.cluster) {
            (Some(_), None) => Some(DropReason::NoRoute),
            (Some(pin), Some(cluster)) if pin != cluster => Some(DropReason::WrongCluster),
            _ if is_closed => Some(DropReason::ShuttingDown),
            _ => left.is_zero().then_some(DropReason::Overloaded),
        };
        (scene.egress.entering_after(trail, Caller::Flow(self.ticket)), refusal)
    }

    #[inline]
    fn read(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        inbox: &mut Inbox,
    ) -> Result<(), DropReason> {
        let is_usual = |kind| kind == kind::REQUEST || kind == kind::POST;
        loop {
            let (from, refusal) = self.terms(scene, pipeline.is_closed());
            let unread = inbox.unread();
            if refusal.is_none() && unread.first().is_some_and(|&kind| is_usual(kind)) {
                let mut frames = Frames(unread);
                let (count, _) = commands::accept(scene, pipeline, &from, &mut frames, is_usual);
                scene.counters.entered += count;
                inbox.consume(unread.len() - frames.0.len());
            }
            let Some(frame) = inbox.next_frame()? else { return Ok(()) };
            self.read_frame(scene, pipeline, (&from, refusal), frame)?;
        }
    }

    fn read_frame(
        &mut self,
        scene: &mut ShardScene,
        pipeline: &mut Pipeline,
        (from, refusal): (&ReturnAddress, Option<DropReason>),
        frame: Frame,
    ) -> Result<(), DropReason> {
        let (mut fields, me) = (Fields(frame.body), scene.snapshot.me.session);
        match frame.kind {
            kind::BY => {
                let usual = self.declared.by.replace(fields.u32()?);
                // With a message inside, it holds for that alone.
                if let [kind::REQUEST | kind::POST..=kind::PUSH, _, _, _, ..] = fields.0 {
                    let (from, refusal) = self.terms(scene, pipeline.is_closed());
                    self.declared.by = usual;
                    self.read_frame(
                        scene,
                        pipeline,
                        (&from, refusal),
                        Frame::of_encoded(fields.0),
                    )?;
                }
            }
            kind::PIN => self.declared.pin = Some(ClusterId(fields.u64()?)),
            kind::IDENTITY if self.declared.handle.is_none() => {
                self.declared.handle = Some(handle_of(&fields.array()?));
            }
            kind::REQUEST | kind::POST..=kind::LISTEN => {
                let message = Message::decode(from, frame)?;
                let is_forbidden = matches!(frame.kind, kind::PUSH | kind::BROADCAST);
                scene.counters.entered += 1;
                match refusal.or((self.is_guest && is_forbidden).then_some(DropReason::Forbidden)) {
                    Some(reason) => scene.set_back(message, reason),
                    None => pipeline.accept(scene, message),
                }
            }
            // Only who reaches this node's own client port can be its application.
            _ if self.is_guest
                || self.path.entry.endpoint.session != me
                || !matches!(self.path.caller, Caller::Client(..)) =>
            {
                scene.counters.drops.add(DropReason::Forbidden, 1);
                scene.notify(from, Notice::Refused(Failure::Forbidden));
            }
            _ if refusal == Some(DropReason::WrongCluster) => {
                scene.notify(from, Notice::Refused(Failure::WrongCluster));
            }
            _ if refusal == Some(DropReason::NoRoute) => {
                scene.notify(from, Notice::Refused(Failure::Retry));
            }
            kind::ATTACH..=kind::HAND_BACK | kind::MOVABLE => {
                commands::obey(scene, pipeline, from, (frame, Command::decode(frame)?));
            }
            state::KEEP..=state::UNUSABLE => {
                self.declared.keeps_state = true;
                pipeline.dispatch.hear_application(scene, from);
                pipeline.dispatch.custody.read_application(scene, self.ticket, frame)?;
            }
            _ => return Err(DropReason::Malformed),
        }
        if let Some(flow) = scene.flows.hear(self.ticket) {
            flow.declared = self.declared;
        }
        Ok(())
    }
}
