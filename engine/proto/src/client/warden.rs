//! Decides for how long each link may be silent, and gives it up after that.

use std::time::Duration;

use super::{
    Listener,
    links::LinkId,
    packer::Packer,
    porter::{Porter, report_leavers},
};
use crate::{
    Time,
    limits::{
        client::{LOCATE_PAUSE_MAX, OWNER_SILENCE},
        flow::FLOW_IDLE,
        shard::CHECK_PATIENCE,
    },
};

#[derive(Default)]
pub(super) struct Warden {
    /// Links to give up, found while they were being tended.
    finished: Vec<LinkId>,
    next_sweep: Time,
}

impl Warden {
    /// Has each link send what is due, and says when more is.
    #[inline]
    pub fn tend<T>(
        &mut self,
        now: Time,
        (porter, packer): (&mut Porter<T>, &mut Packer),
        listener: &mut impl Listener<T>,
    ) -> Time {
        let look = porter.look();
        let Porter { links, homes, calls, guide, ring, .. } = &mut *porter;
        let due = links.tend(now, look, |id, link, is_wanted| {
            let is_wanted = is_wanted && !link.is_usable(now, homes.is_open());
            let is_needed = is_wanted || link.duties.calls > 0 || link.duties.listens;
            let patience = match (is_needed, link.duties.is_attached) {
                // Its node may only be paused, and would take a new flow for a rival application.
                (_, true) => Duration::MAX,
                (false, _) => CHECK_PATIENCE,
                _ if !link.is_doubted(now) => FLOW_IDLE,
                _ => ring.key_of(link.shard().session).map_or(OWNER_SILENCE, |key| {
                    guide.want(key, link.shard().shard, ring);
                    2 * FLOW_IDLE
                }),
            };
            if link.silence(now) >= patience {
                self.finished.push(id);
                return Time::NEVER;
            }
            let due = link.tend(now, is_wanted, homes, packer);
            report_leavers((id, link), calls, listener);
            if is_needed && link.is_doubted(now) { due.min(now + LOCATE_PAUSE_MAX) } else { due }
        });
        while let Some(link) = self.finished.pop() {
            porter.close_link(link, listener);
        }
        due
    }

    /// Now and then, forgets the shards that have forgotten this client, and frees spare memory.
    #[inline]
    pub fn sweep<T>(
        &mut self,
        now: Time,
        (porter, packer): (&mut Porter<T>, &mut Packer),
        listener: &mut impl Listener<T>,
    ) {
        if now < self.next_sweep {
            return;
        }
        self.next_sweep = now + FLOW_IDLE;
        for id in porter.links.ids() {
            let link = &mut porter.links[id];
            link.stream.trim();
            let is_needed = link.duties.calls > 0 || link.duties.is_attached;
            if now - link.heard() >= 2 * FLOW_IDLE && !is_needed {
                porter.close_link(id, listener);
            }
        }
        porter.calls.trim();
        packer.trim(now);
    }
}
