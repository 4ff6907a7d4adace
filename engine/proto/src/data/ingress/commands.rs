//! Reads the frames of a client, of an application, or of this process.

use std::time::Duration;

use super::{door::Clearance, signals};
use crate::{
    DropReason,
    data::{
        Handling, Token, egress::Destination, message::Message, pipeline::Pipeline,
        return_address::ReturnAddress, scene::ShardScene,
    },
    limits::{
        KEY_BYTES_MAX,
        shard::{LOOSE_PAYLOAD_BYTES_MAX, QUEUE_TIME_MAX, UDP_BYTES_MAX},
    },
    wire::{
        client::{Command, Failure, Info, Notice},
        flow::Signal,
        frame::{Caller, Context, Frame, Frames, Pieces, Trail, kind},
    },
};

/// An error ends the datagram.
pub fn read(
    scene: &mut ShardScene,
    pipeline: &mut Pipeline,
    (from, clearance): (&ReturnAddress, Clearance),
    mut frames: Frames,
) -> Result<(), DropReason> {
    let is_message = |kind| matches!(kind, kind::SEND..=kind::NAMED_REQUEST);
    let (mut from, mut hurried) = (from, None);
    // Why all is turned down, once the datagram has pinned another cluster than this.
    let mut mismatch = None;
    loop {
        let is_open = !pipeline.is_closed() && mismatch.is_none();
        if is_open && frames.0.first().is_some_and(|&kind| is_message(kind)) {
            scene.counters.entered += accept(scene, pipeline, from, &mut frames, is_message).0;
        }
        let Some(frame) = frames.next().transpose()? else { return Ok(()) };
        if Signal::is_for_shard(frame.kind) || frame.kind == kind::LOCATE {
            if clearance == Clearance::Unproved {
                return Err(DropReason::Unproved);
            }
            warn_of_closing(scene, pipeline, from);
            match frame.kind {
                kind::LOCATE => pipeline.locate(scene, Message::decode(from, frame)?),
                _ => signals::read(scene, pipeline, from, frame)?,
            }
            continue;
        }
        match (Command::decode(frame)?, mismatch) {
            (Command::Pin(cluster), None) if scene.snapshot.cluster != Some(cluster) => {
                mismatch = Some(match scene.snapshot.cluster {
                    Some(_) => (DropReason::WrongCluster, Failure::WrongCluster),
                    None => (DropReason::NoRoute, Failure::Retry),
                });
            }
            (Command::Pin(_), _) => {}
            (Command::Hello, _) => {
                warn_of_closing(scene, pipeline, from);
                send_info(scene, from);
            }
            // As if it had spent the rest of its time in queues already.
            (Command::Within { millis }, _) => {
                let spent = QUEUE_TIME_MAX.saturating_sub(Duration::from_millis(millis.into()));
                let trail =
                    Trail { waited: Trail::default().waited_after(spent), ..Trail::default() };
                let context = Context { trail, ..*from.context() };
                from = hurried.insert(scene.egress.address(context, None));
            }
            (Command::Send { .. } | Command::Request { .. }, _) => {
                scene.counters.entered += 1;
                let reason = mismatch.map_or(DropReason::ShuttingDown, |(reason, _)| reason);
                scene.set_back(Message::decode(from, frame)?, reason);
            }
            (
                Command::Answer { .. } | Command::Fail { .. } | Command::HandBack { .. },
                Some((reason, _)),
            ) => {
                scene.counters.drops.add(reason, 1);
            }
            (_, Some((_, failure))) => scene.notify(from, Notice::Refused(failure)),
            (command, None) => obey(scene, pipeline, from, (frame, command)),
        }
    }
}

/// Takes the leading `frames` that are well-formed messages of a `wanted` kind. Counts them all,
/// and those from gateways.
#[inline(always)]
pub fn accept(
    scene: &mut ShardScene,
    pipeline: &mut Pipeline,
    from: &ReturnAddress,
    frames: &mut Frames,
    wanted: impl Fn(u8) -> bool,
) -> (u64, u64) {
    let (mut bytes, mut from_gateways) = (frames.0, 0);
    let count = pipeline.accept_all(scene, from, || {
        let (frame, rest) = Frame::split(bytes).filter(|(frame, _)| wanted(frame.kind))?;
        let message = Message::decode(from, frame).ok()?;
        from_gateways += u64::from(message.is_from_gateway());
        bytes = rest;
        Some(message)
    });
    frames.0 = &frames.0[frames.0.len() - bytes.len()..];
    (count, from_gateways)
}

/// Takes an application's command to the shard that it is for. The tokens of an in-process handler
/// are no secret, so no client may use them.
pub fn obey(
    scene: &mut ShardScene,
    pipeline: &mut Pipeline,
    from: &ReturnAddress,
    (frame, command): (Frame, Command),
) {
    pipeline.dispatch.hear_application(scene, from);
    if let Command::Answer { token, .. }
    | Command::Fail { token, .. }
    | Command::HandBack { token, .. } = command
    {
        let shard = Token(token).shard();
        // A flow is with one shard, and only that one knows its ticket.
        let is_stray = from.ticket().is_some() && shard != scene.config.index;
        if scene.config.handling != Handling::Attached
            || shard >= scene.snapshot.me.shards
            || is_stray
        {
            return scene.counters.drops.add(DropReason::StaleAnswer, 1);
        } else if shard != scene.config.index {
            let passed = scene.egress.pass(Destination::Shard(shard), from, frame.into());
            return scene.count_error(passed);
        }
    }
    pipeline.dispatch.obey(scene, from, command);
}

/// The client in this process has no other node to turn to. It takes no new calls by now, and those
/// that it has keep the shard going for as long as they pass through it.
#[inline]
fn warn_of_closing(scene: &mut ShardScene, pipeline: &Pipeline, to: &ReturnAddress) {
    if pipeline.is_closed() && !matches!(to.context().caller, Caller::Local) {
        let session = scene.snapshot.me.session.0.to_le_bytes();
        scene.send_back(to, Pieces::new(kind::CLOSING, 0, &session));
    }
}

fn send_info(scene: &mut ShardScene, to: &ReturnAddress) {
    let is_plain = matches!(to.context().caller, Caller::Client(_, None));
    let info = Info {
        shards: scene.snapshot.me.shards,
        cluster: scene.snapshot.cluster,
        session: scene.snapshot.me.session,
        key_bytes_max: KEY_BYTES_MAX as u16,
        payload_bytes_max: LOOSE_PAYLOAD_BYTES_MAX as u16,
        datagram_bytes: if is_plain { UDP_BYTES_MAX } else { scene.config.datagram_bytes } as u16,
        name: scene.snapshot.name.as_str(),
    };
    scene.notify(to, Notice::Info(info));
}
