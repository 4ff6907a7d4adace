//! Giving another node a copy of a region: a filter, or a page (F1, F3).

use crate::{
    Id, Point, Range,
    control::tables::{
        atlas::Store,
        filter::{Filter, fingerprint},
        protocol::*,
    },
    limits::route::EVENT_BYTES_MAX,
};

/// The entries behind each digest that comes with a filter: about one page.
const ENTRIES_A_DIGEST: usize = 16;
/// The saved entries that one request asks about. Their places in it fit a byte.
pub const OFFERED_MAX: usize = 64;
const _: () = assert!(OFFERED_MAX <= u8::MAX as usize);

pub fn print_of(entry: &Listing) -> u64 {
    fingerprint(entry.peer.id, entry.peer.address)
}

pub fn answer_recall(store: &Store, scope: Scope) -> Response {
    if !store.scope(scope.ring).region.covers(scope.region) {
        return Response::Refused;
    }
    let entries = store.within(scope.ring, scope.region.range());
    let online: Vec<u64> = entries.map(|(_, entry)| print_of(entry)).collect();
    let filter = Filter::build(&online, &store.offline_fingerprints(scope)).encode();
    let parts = (online.len() / ENTRIES_A_DIGEST).next_power_of_two();
    let bits = scope.region.bits_for(parts.min(1 << Region::CUT_BITS_MAX)).unwrap_or(0);
    Response::Recalled { filter, digests: store.digests(scope, bits) }
}

pub fn answer_fetch(store: &Store, scope: Scope, from: Id, saved: &[Digest]) -> Response {
    let own = store.scope(scope.ring).region;
    let (mut entries, mut confirmed, mut bytes) = (Vec::new(), Vec::new(), 0);
    if !scope.region.contains(from) {
        return Response::Refused;
    } else if !own.contains(from) {
        return Response::Page { entries, confirmed, next: Some(Point(from)) };
    }
    let end = if own.covers(scope.region) { scope.region } else { own }.range().end;
    for (position, entry) in store.within(scope.ring, Range::new(from, end)) {
        let digest = entry.digest(scope.ring);
        let place = saved.iter().take(OFFERED_MAX).position(|&saved| saved == digest);
        bytes += if place.is_some() { 1 } else { encoded_bytes(entry) };
        if bytes > EVENT_BYTES_MAX {
            return Response::Page { entries, confirmed, next: Some(Point(position)) };
        }
        match place {
            Some(place) => confirmed.push(place as u8),
            None => entries.push(entry.clone()),
        }
    }
    let next = (end != scope.region.range().end).then_some(Point(end));
    Response::Page { entries, confirmed, next }
}
