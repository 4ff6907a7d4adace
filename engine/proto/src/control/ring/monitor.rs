//! R1 and R4: the heartbeats, probes and detours that the leaves' pulses call for.

use super::{Boundaries, Desk, Diagnosis, Leaf, LeafSet, message::*};
use crate::{Peer, Time};

/// Sends what is due, until it comes to a leaf that has stayed silent for too long.
pub fn poll_crashed(desk: &mut Desk, bounds: &Boundaries) -> Option<Peer> {
    let (now, pace) = (desk.now, *desk.leaves.pace());
    for index in 0..desk.leaves.len() {
        let (peer, adjacent) = (desk.leaves[index].peer(), is_adjacent(desk.leaves, index));
        let Some(diagnosis) = desk.leaves.pulses().nth(index)?.poll(now, adjacent, &pace) else {
            continue;
        };
        let relays = match diagnosis {
            Diagnosis::Dead => return Some(peer),
            // A probe tries the direct way first. Its relayed copy would give the other end a relay,
            // whose next probe would give this end one again.
            Diagnosis::Owing if !adjacent && is_first_try(&desk.leaves[index], now) => Vec::new(),
            Diagnosis::Well | Diagnosis::Owing => Vec::from_iter(desk.leaves.via(peer)),
            Diagnosis::Silent { alarm } => {
                // Crashes come in groups, so the clock starts for the others too. Their answers
                // show who can relay, and that the fault is not this node's own.
                desk.leaves.pulses().filter(|_| alarm).for_each(|pulse| pulse.ask(now));
                relays_for(desk, peer)
            }
        };
        let monitor = adjacent.then(|| desk.leaves.monitor_for(now, peer, bounds.stamps_for(peer)));
        let ask = diagnosis != Diagnosis::Well;
        let body = monitor.map_or(RingBody::Probe, |monitor| RingBody::Establish { monitor, ask });
        desk.send_through(peer, &relays, body);
    }
    None
}

/// When [`poll_crashed`] next has work.
pub fn due(leaves: &LeafSet) -> Time {
    let due = |index: usize| leaves[index].pulse.due(is_adjacent(leaves, index), leaves.pace());
    (0..leaves.len()).map(due).fold(Time::NEVER, Time::min)
}

fn is_first_try(leaf: &Leaf, now: Time) -> bool {
    leaf.pulse.owed(now).is_some_and(|owed| owed.is_zero())
}

fn is_adjacent(leaves: &LeafSet, index: usize) -> bool {
    index == 0 || index + 1 == leaves.len()
}

/// Up to two leaves that may reach `target`, preferring those that have just been heard.
fn relays_for(desk: &mut Desk, target: Peer) -> Vec<Peer> {
    let heard = [desk.leaves.pace().ttl, 2 * desk.leaves.pace().period(false, desk.leaves.len())]
        .map(|span| {
            let heard =
                desk.leaves.iter().filter(|leaf| leaf.pulse.is_heard_directly(desk.now, span));
            Vec::from_iter(heard.map(Leaf::peer).filter(|&peer| peer != target))
        });
    let mut relays = heard.into_iter().find(|relays| !relays.is_empty()).unwrap_or_default();
    desk.rng.shuffle(&mut relays);
    relays.truncate(2);
    relays
}

/// Takes `Establish` and `EstablishGrant` alike; only the first is ever answered.
pub fn handle(desk: &mut Desk, bounds: &mut Boundaries, message: &RingMessage, is_newest: bool) {
    let (RingBody::Establish { monitor, .. } | RingBody::EstablishGrant(monitor)) = &message.body
    else {
        return;
    };
    let sender = message.from;
    if is_newest {
        desk.leaves.note_digests(sender, monitor);
        bounds.agree(desk, message, monitor.stamps);
    }
    let RingBody::Establish { ask, .. } = message.body else { return };
    if !desk.leaves.is_paired(sender.session, monitor.stamps) {
        desk.refuse(message, RingRefusal::NotAdjacent);
    } else if ask {
        let monitor = desk.leaves.monitor_for(desk.now, sender, bounds.stamps_for(sender));
        desk.answer(message, RingBody::EstablishGrant(monitor));
    }
}
