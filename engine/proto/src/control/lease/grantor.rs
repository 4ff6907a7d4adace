//! A seat's answers to claims and renewals (A2, A6-A8).

use super::{
    Claim, Grant, LeaseBody, Renewal, Seat, Tempo, Ticket, holds::Holds, lineage::Records,
    office::Office,
};
use crate::{Contact, Epoch, Giver, Keys, Time, limits::lease::BATCH_MAX};

#[derive(Clone, Debug, Hash)]
pub(super) struct Grantor {
    holds: Holds,
    records: Records,
    /// Until then an earlier process's holds may still count (A2).
    silent_until: Time,
}

impl Grantor {
    pub fn new(now: Time, office: &Office) -> Grantor {
        let silence = office.ledger.waited_out().map(|longest| longest.hold());
        let records = silence.map(|_| Records::forgotten(office.ledger.high())).unwrap_or_default();
        Grantor {
            records,
            holds: Holds::default(),
            silent_until: now + silence.unwrap_or_default(),
        }
    }

    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    pub fn records(&self) -> usize {
        self.records.len()
    }

    /// A quorum has answered under a roster without this node. Whatever it has recorded, or an earlier
    /// process has, is from rosters that no later seat of its own is asked about (L2).
    pub fn start_afresh(&mut self) {
        self.records = Records::default();
    }

    pub fn silent_until(&self) -> Time {
        self.silent_until
    }

    /// Whether the last process's leases are over, and the next would wait for this one's (A2).
    pub fn may_grant(&self, now: Time, office: &Office) -> bool {
        now >= self.silent_until && office.ledger.waited_out() >= Some(office.timing())
    }

    /// Answers a claim. Every epoch is to be above `floor`.
    pub fn answer_claim(
        &mut self,
        now: Time,
        office: &mut Office,
        (from, sender): (Contact, Seat),
        mut claim: Claim,
        (floor, tempo): (Epoch, Tempo),
    ) {
        if claim.timing != office.timing() || !office.number().admits(claim.top) {
            return;
        }
        if claim.floor < floor {
            office.send(from, LeaseBody::Lift(floor));
        }
        let may_grant = self.may_grant(now, office);
        if now < self.silent_until {
            // It holds nothing yet, and still takes note of who is there.
            claim.keys = Keys::default();
        } else if !may_grant {
            return;
        }
        let is_final = may_grant && claim.floor >= floor;
        let Some(verdict) = self.holds.claim(now, sender, &claim, is_final) else { return };
        office.panel.note_claim(now, office.tally(sender).at_home, &claim);
        let (holder, me) = (claim.ticket.holder, office.me.incarnation.session());
        let claimant =
            Giver { session: holder, address: sender.address, shards: claim.holding.shards };
        if !self.records.note(me, office.ledger.high(), claimant, &claim.holding) {
            self.holds.refuse_renewal(holder);
        }
        if may_grant {
            office.ledger.raise(claim.top);
            let pasts = self.records.pasts(
                (claimant, &claim.holding),
                verdict.only.as_ref().unwrap_or(&claim.keys),
                (office.number(), office.ledger.high()),
                |holder| self.holds.is_live(now, holder),
            );
            let grant = Grant {
                ticket: claim.ticket,
                only: verdict.only,
                high: office.ledger.high(),
                recorded: office.ledger.recorded(),
                kept_millis: verdict.kept_for.as_millis() as u64,
                has_stored: office.ledger.stored().is_some(),
                rivals: verdict.rivals,
                tempo,
                pasts,
            };
            office.send(from, LeaseBody::Grant(grant));
        }
    }

    /// Answers a batch of renewals. A seat that has moved answers only claims, which say so.
    pub fn answer_batch(
        &mut self,
        now: Time,
        office: &mut Office,
        from: Contact,
        (id, tickets): (u32, &[Ticket]),
    ) {
        let (places, timing) = (office.places().at_home, office.timing());
        if places != 0 && tickets.len() <= BATCH_MAX && self.may_grant(now, office) {
            let refused = (0..).zip(tickets).filter(|(_, it)| !self.holds.renew(now, **it, timing));
            let refused = refused.map(|(index, _)| index).collect();
            office.send_renewal(from, Renewal::Vouch { id, places, refused });
        }
    }

    /// Tells every claimant of a new floor for all epochs, and again when it next renews.
    pub fn spread_floor(&mut self, now: Time, office: &mut Office, floor: Epoch) {
        self.holds.refuse_renewals();
        for claimant in self.holds.claimants(now) {
            office.send(claimant.contact(), LeaseBody::Lift(floor));
        }
    }

    /// Warns the neighbours of holders that have stopped renewing.
    pub fn advance(&mut self, now: Time, office: &mut Office) {
        for (neighbour, holder) in self.holds.review(now, office.timing()) {
            if office.is_seated() {
                office.send(neighbour, LeaseBody::Overdue(holder));
            }
        }
    }
}
