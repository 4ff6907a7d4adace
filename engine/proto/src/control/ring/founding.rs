//! Starting a ring where there is none: under `--init`, or after every node has stopped.

use std::net::SocketAddr;

use super::{Desk, Directory, RingBody, within};
use crate::{Consistency, Id, Peer, Time, limits::ring::*};

/// Whether it falls to this node, of all that find no ring, to start one.
#[derive(Debug, Default)]
pub struct Election {
    /// Since when no member has answered.
    quiet_since: Time,
    /// Since when this node has had reason to start the ring itself.
    entitled_since: Option<Time>,
    /// When another node of the cluster last said that it also looks for a ring.
    company: Option<Time>,
    /// The lowest such node, if it is lower than this one, and when it was heard.
    lower: Option<(Peer, Time)>,
    /// A node of an existing cluster has answered or called, so `--init` must not found one.
    is_called: bool,
}

impl Election {
    /// The silence so far does not count.
    pub fn listen_from(&mut self, now: Time) {
        self.quiet_since = now;
    }

    pub fn set_called(&mut self, is_called: bool) {
        self.is_called = is_called;
    }

    pub fn is_called(&self) -> bool {
        self.is_called
    }

    /// Whether others would found a cluster too.
    pub fn is_contested(&self) -> bool {
        !self.is_called && self.company.is_some()
    }

    /// `other` looks for a ring too.
    pub fn note_waiting(&mut self, desk: &Desk, other: Peer) {
        self.company = Some(desk.now);
        if other.session <= self.lower(desk.now).unwrap_or(desk.me.peer).session {
            self.lower = Some((other, desk.now));
        }
    }

    pub fn lower(&self, now: Time) -> Option<Peer> {
        self.lower.filter(|&(_, heard)| within(now, heard, INIT_LISTEN)).map(|(peer, _)| peer)
    }

    pub fn is_won(&mut self, desk: &Desk, knows_nobody: bool) -> bool {
        let (now, me, quiet) = (desk.now, desk.me, desk.now - self.quiet_since);
        let Some(charter) = &me.charter else {
            // All who deferred to a node lose it at once, and need as long again to elect the next.
            let defers = self.lower.is_some_and(|(_, heard)| within(now, heard, 2 * INIT_LISTEN));
            return me.init.is_some() && !self.is_called && quiet >= INIT_LISTEN && !defers;
        };
        // Without one of these signs it is more likely cut off than the first to come back.
        let has_company = within(now, self.company, INIT_LISTEN);
        let entitled = match charter.consistency {
            Consistency::Available => has_company || knows_nobody || quiet >= RESTART_ALONE,
            Consistency::Exclusive => {
                let has_owned = me.has_id || me.standing.is_arbiter;
                me.standing.has_quorum || (has_company && has_owned && me.inability.is_none())
            }
        };
        self.entitled_since =
            entitled.then(|| self.entitled_since.unwrap_or(now).max(self.quiet_since));
        let patience = if self.lower(now).is_some() { RESTART_DEFER } else { RESTART_LISTEN / 2 };
        quiet >= RESTART_LISTEN && self.entitled_since.is_some_and(|since| now - since >= patience)
    }
}

/// Calls for an absent founder, lest it run `--init` on an empty disk and found a rival. Returns
/// its address if the tables show it to be present.
pub fn seek_founder(
    desk: &mut Desk,
    is_guided: bool,
    tables: &dyn Directory,
) -> Option<SocketAddr> {
    let (me, charter) = (desk.me, desk.me.charter.as_ref()?);
    let (address, has_table) = (charter.founder_address, desk.intent.is_some() || is_guided);
    let is_caller = match desk.intent {
        Some(intent) if !charter.is_leased() => intent.contains(Id::ZERO),
        _ if has_table => me.standing.is_arbiter,
        _ => me.has_id && !me.quitting,
    };
    // Its neighbours call as soon as it falls silent, since a verdict would come too late.
    let mut founders = desk.leaves.iter().filter(|leaf| leaf.peer().address == address);
    let is_silent = founders.any(|leaf| leaf.pulse.owed(desk.now) >= Some(2 * RESEND));
    if !is_silent && (!is_caller || address == me.peer.address) {
        return None;
    }
    let found =
        (has_table && !is_silent).then(|| tables.whereabouts(address, &charter.founder)).flatten();
    if found.is_none() {
        desk.send_to_address(address, RingBody::Seek { founder: charter.founder.clone() });
    }
    found
}
