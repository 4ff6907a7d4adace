//! Whether a node's keys are about to change anyway, as when its neighbour restarts.

use crate::{
    Peer, Session, Time,
    control::{placement::Side, ring::Ring, tables::Tables},
    limits::{
        placement::{REST_AFTER_JOIN, REST_AFTER_LEAVE},
        ring::{LEAVES_MAX, REQUEST_TTL},
    },
};

#[derive(Debug, Default)]
pub struct Rest {
    adjacent: [Option<Peer>; 2],
    not_before: Time,
    /// Adjacent nodes that have gone, and until when they may come back to their old ranges.
    absent: Vec<(Peer, Time)>,
    /// The last leaver that was told that it may go, and when.
    knock: Option<(Session, Time)>,
    /// The serial of the tables in which the absent were last looked for.
    tables_seen: Option<u64>,
}

impl Rest {
    pub fn follow(&mut self, now: Time, ring: &Ring, tables: &Tables) {
        let adjacent = Side::BOTH.map(|side| ring.adjacent(side));
        let before = std::mem::replace(&mut self.adjacent, adjacent);
        let sessions = |peers: [Option<Peer>; 2]| peers.map(|peer| Some(peer?.session));
        if sessions(before) != sessions(adjacent) {
            let leaves = ring.leaves();
            let is_near = |gone: &Peer| leaves.iter().any(|it| it.peer.address == gone.address);
            self.absent.extend(before.into_iter().flatten().map(|it| (it, now + REST_AFTER_LEAVE)));
            self.absent.retain(|(gone, _)| ring.intent().is_some() && !is_near(gone));
            self.absent.drain(..self.absent.len().saturating_sub(LEAVES_MAX));
            (self.not_before, self.tables_seen) = (now + REST_AFTER_JOIN, None);
        }
        self.absent.retain(|&(_, until)| now < until);
        if !self.absent.is_empty()
            && self.tables_seen.replace(tables.serial()) != Some(tables.serial())
        {
            // It is back at another place, or at another address.
            for (peer, _) in tables.weights() {
                let is_back = |gone: &Peer| gone.address == peer.address || gone.id == peer.id;
                self.absent.retain(|(gone, _)| peer == *gone || !is_back(gone));
            }
        }
    }

    pub fn note_knock(&mut self, now: Time, leaver: Session) {
        self.knock = Some((leaver, now));
    }

    /// Whether it has the keys of a node that has left, or expects some from another than `asker`.
    pub fn is_heir(&self, now: Time, asker: Session) -> bool {
        let is_adjacent = |leaver| self.adjacent.iter().flatten().any(|it| it.session == leaver);
        let expects =
            |(leaver, at)| leaver != asker && is_adjacent(leaver) && now - at < REQUEST_TTL;
        !self.absent.is_empty() || self.knock.is_some_and(expects)
    }

    pub fn is_at_rest(&self, now: Time) -> bool {
        now >= self.not_before && self.absent.is_empty()
    }
}
