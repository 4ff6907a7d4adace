//! Reads the plain datagrams that come to a gateway.

use crate::{
    DropReason, Id,
    data::{
        gateway::{Gateway, passes::PASSES_MAX, statsd},
        message::Message,
        pipeline::Pipeline,
        scene::ShardScene,
    },
    wire::frame::{Caller, Remote, kind},
};

/// Takes a datagram at gateway `index` that has left a ring `passes` times before.
pub fn read(
    scene: &mut ShardScene,
    pipeline: &mut Pipeline,
    (index, remote, passes): (u8, Remote, u8),
    datagram: &[u8],
) -> Result<(), DropReason> {
    let count = match *scene.config.gateways.get(usize::from(index)).ok_or(DropReason::NoKey)? {
        gateway if passes >= PASSES_MAX => {
            let count =
                if gateway == Gateway::Statsd { statsd::lines(datagram).count() } else { 1 };
            scene.counters.drops.add(DropReason::GatewayLoop, count as u64);
            count as u64
        }
        Gateway::Statsd => {
            // Lines get no reply, so those of all senders share one address.
            let (from, mut lines) = (scene.egress.entering(Caller::Local), statsd::lines(datagram));
            let next = || Some(Message::from_gateway(&from, kind::LINE, passes, lines.next()?));
            pipeline.accept_all(scene, &from, next)
        }
        Gateway::Bytes { offset, len } => {
            let key = datagram.get(offset..offset.saturating_add(len.into()));
            let id = Id::of_key(key.ok_or(DropReason::NoKey)?);
            let from = scene.egress.entering(Caller::Gateway(remote, index));
            pipeline.accept(
                scene,
                Message::from_gateway(&from, kind::DATAGRAM, passes, (id, datagram)),
            );
            1
        }
    };
    scene.counters.entered += count;
    if count == 0 { Err(DropReason::Empty) } else { Ok(()) }
}
