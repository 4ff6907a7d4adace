//! Finds entities that wait for each other.
//!
//! Each call between entities has an ID. When one is queued behind a turn that has open calls, a
//! probe follows those from key to key. If it comes to a turn that waits for the queued call, none
//! of them can ever end, and that call fails. A chain carried in each call would miss two entities
//! that call each other for different callers.

use std::sync::Arc;

use tokio::time::sleep;

use super::{
    limits::{CYCLE_CALLS_MAX, CYCLE_PATIENCE},
    shard::Shard,
};
use crate::{Failure, Responder};

pub(super) type CallId = [u8; 8];

/// Followed by the call's ID and its payload.
const CALL: &[u8] = b"\xffringway\x01";
/// Followed by the IDs of the calls that it has followed.
const PROBE: &[u8] = b"\xffringway\x02";
/// The reply to a probe that has found a cycle.
const FOUND: &[u8] = &[1];

pub(super) enum Content<'a> {
    Message(Option<CallId>, &'a [u8]),
    Probe(&'a [CallId]),
}

impl Content<'_> {
    pub fn of(payload: &[u8]) -> Content<'_> {
        if let Some((id, payload)) = payload.strip_prefix(CALL).and_then(<[u8]>::split_first_chunk)
        {
            return Content::Message(Some(*id), payload);
        }
        match payload.strip_prefix(PROBE).map(<[u8]>::as_chunks) {
            Some((path, [])) if (1..=CYCLE_CALLS_MAX).contains(&path.len()) => Content::Probe(path),
            _ => Content::Message(None, payload),
        }
    }
}

pub(super) fn call(id: CallId, payload: &[u8]) -> Vec<u8> {
    [CALL, &id, payload].concat()
}

/// Fails the queued call `id` if it closes a cycle.
pub(super) async fn watch(shard: Arc<Shard>, key: Box<[u8]>, id: CallId) {
    sleep(CYCLE_PATIENCE).await;
    if leads_back(&shard, &key, &[id]).await {
        shard.table().fail_queued(&key, Failure::CallCycle, |letter| letter.call == Some(id));
    }
}

pub(super) async fn answer(shard: Arc<Shard>, key: Box<[u8]>, path: Vec<CallId>, to: Responder) {
    to.reply(if leads_back(&shard, &key, &path).await { FOUND } else { &[] });
}

/// Whether the last call of `path`, which went to `key`, waits for the first.
async fn leads_back(shard: &Shard, key: &[u8], path: &[CallId]) -> bool {
    let waits = shard.table().waits_behind(key, path[path.len() - 1]);
    if waits.iter().any(|(id, _)| *id == path[0]) {
        return true;
    }
    let Some(link) = shard.surroundings.link() else { return false };
    let onward = waits.iter().filter(|(id, _)| path.len() < CYCLE_CALLS_MAX && !path.contains(id));
    let probe = |(id, key): &(CallId, _)| {
        link.client.request_async(key, [PROBE, path.as_flattened(), id].concat())
    };
    for reply in onward.map(probe).collect::<Vec<_>>() {
        if reply.await.is_ok_and(|reply| reply.payload == FOUND) {
            return true;
        }
    }
    false
}
