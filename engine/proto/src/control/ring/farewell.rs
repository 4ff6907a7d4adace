//! R3 and R4: telling the leaf set of a node that has gone, be it this node or another.

use super::{Desk, Gap, Leave, RingBody, Side, Topic};
use crate::{Id, Member, Peer, Session, limits::ring::*};

/// The leaves, and this node if it is a member.
fn neighbourhood(desk: &Desk) -> Vec<Member> {
    let mut members = desk.leaves.members();
    members.extend(desk.intent.map(|range| desk.me.with_range(range)));
    members
}

/// The members nearest to `id` on `side`, nearest first.
fn nearest(side: Side, id: Id, members: &[Member]) -> Vec<&Member> {
    let mut nearest: Vec<_> = members.iter().filter(|member| member.peer.id != id).collect();
    nearest.sort_by_key(|member| side.distance(id, member.peer.id));
    nearest.truncate(LEAVES_PER_SIDE);
    nearest
}

/// Where the two members that are nearest to `gone` meet once they have split its range.
pub fn cut(desk: &Desk, gone: &Member) -> Id {
    let others = neighbourhood(desk);
    let [before, after] = Side::BOTH.map(|side| nearest(side, gone.peer.id, &others));
    match (before.first(), after.first()) {
        (Some(before), Some(after)) => Gap { lower: before.peer.id, upper: after.peer.id }
            .meet(gone.range.start, gone.range.end),
        _ => gone.range.start,
    }
}

/// The leaf set of a node that has gone, as far as this node can rebuild it.
struct Surroundings {
    centre: Id,
    sides: [Vec<Member>; 2],
}

impl Surroundings {
    fn of(desk: &Desk, centre: Id) -> Surroundings {
        // Beyond the ends of a full leaf set lie unknown nodes, so its far end is no neighbour.
        let is_arc = centre != desk.id() && desk.leaves.len() + 1 >= LEAVES_MAX;
        let sides = Side::BOTH.map(|side| {
            let mut members = neighbourhood(desk);
            members.retain(|Member { peer, .. }| {
                !is_arc || (peer.id - centre < centre - peer.id) == (side == Side::After)
            });
            nearest(side, centre, &members).into_iter().cloned().collect()
        });
        Surroundings { centre, sides }
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        let [before, after] = &self.sides;
        before.iter().chain(after.iter().filter(|member| !before.contains(member)))
    }

    /// What `recipient` needs now: the nodes between it and the centre, and those beyond.
    fn table_for(&self, recipient: Peer) -> Vec<Member> {
        let mut table = Vec::new();
        for side in Side::BOTH {
            let own = &self.sides[side as usize];
            let Some(rank) = own.iter().position(|member| member.peer == recipient) else {
                continue;
            };
            let beyond = &self.sides[side.opposite() as usize];
            if beyond.is_empty() {
                continue;
            }
            for member in own[..rank].iter().chain(beyond).take(LEAVES_PER_SIDE) {
                if member.peer != recipient && !table.contains(member) {
                    table.push(member.clone());
                }
            }
        }
        table.sort_by_key(|member| member.peer.id - self.centre);
        table
    }
}

/// Tells the neighbours of `gone` that are not in `told`, each with a table of its own, and
/// returns them.
pub fn spread(desk: &mut Desk, gone: &Member, cut: Id, told: &[Session]) -> Vec<Member> {
    let (me, surroundings) = (desk.me.peer, Surroundings::of(desk, gone.peer.id));
    let is_untold = |member: &&Member| member.peer != me && !told.contains(&member.peer.session);
    let untold: Vec<_> = surroundings.members().filter(is_untold).cloned().collect();
    let mut told: Vec<_> = told.iter().copied().take(2 * LEAVES_MAX).collect();
    told.extend(untold.iter().map(|member| member.peer.session).chain([me.session]));
    for recipient in &untold {
        let table = surroundings.table_for(recipient.peer);
        let leave = Leave { who: gone.peer, range: gone.range, cut, table, told: told.clone() };
        desk.request(recipient.peer, Topic::Leave(gone.peer.session), RingBody::Leave(leave));
    }
    untold
}

/// The farthest neighbour of a crashed node knows nothing beyond it, and needs a table.
pub fn answer_empty(desk: &mut Desk, sender: Peer, leave: &Leave) {
    let table = Surroundings::of(desk, leave.who.id).table_for(sender);
    if !table.is_empty() {
        let body = RingBody::Leave(Leave { table, ..leave.clone() });
        desk.request(sender, Topic::Leave(leave.who.session), body);
    }
}
