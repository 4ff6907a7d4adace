//! Which rule each message goes to.

use super::{Body, Directory, Leave, Message, Path, Phase, Refusal, Ring, RingEvent, send::Topic};
use crate::{DropReason, Time, limits::ring::LEAVES_MAX};

impl Ring {
    /// Takes a message.
    pub fn handle(
        &mut self,
        now: Time,
        message: Message,
        directory: &dyn Directory,
    ) -> Result<(), DropReason> {
        if message.from.session == self.me.session {
            return Ok(());
        }
        self.check_cluster(now, &message)?;
        if let Path::Toward(target) = message.path {
            self.outbox
                .push_back((target.contact(), Message { path: Path::Through(self.me), ..message }));
            return Ok(());
        }
        self.forgive_stall(now);
        match self.phase {
            Phase::Joining(_) => self.handle_while_joining(now, &message),
            Phase::Member => self.handle_as_member(now, &message, directory),
            Phase::Leaving(_) => self.handle_while_leaving(now, &message),
        }
        self.advance(now);
        Ok(())
    }

    fn check_cluster(&mut self, now: Time, message: &Message) -> Result<(), DropReason> {
        match (&self.charter, message.cluster) {
            (Some(charter), Some(theirs)) if charter.id != theirs => {
                self.events.push_back(RingEvent::Stranger(message.from.address, theirs));
                self.keep_probing(now, message.from.address);
                if !matches!(message.body, Body::WrongCluster) {
                    self.send(now, message.from, Body::WrongCluster);
                }
                Err(DropReason::WrongCluster)
            }
            // A node without a cluster can only be looking for one.
            (_, None)
                if message.range.is_some()
                    || !matches!(
                        message.body,
                        Body::Probe | Body::Locate(_) | Body::Nak { .. }
                    ) =>
            {
                Err(DropReason::WrongCluster)
            }
            _ => Ok(()),
        }
    }

    fn handle_as_member(&mut self, now: Time, message: &Message, directory: &dyn Directory) {
        if message.range.is_some() {
            if message.from.id == self.me.id {
                return self.meet_twin(now, message);
            }
            if self.is_from_the_dead(now, message) {
                return;
            }
            self.follow_lead(now, message);
        }
        let is_newest = self.hear(now, message);
        self.pair_with_adjacent(now);
        let from = message.from;
        match &message.body {
            Body::Probe => self.answer(now, message, Body::ProbeAck),
            &Body::Locate(locate) => self.handle_locate(now, message, locate, directory),
            Body::View { key, leaves, .. } => self.handle_foreign_view(now, message, *key, leaves),
            &Body::TokenRequest { clearance, wish } => {
                self.handle_token_request(now, message, clearance, wish)
            }
            Body::TokenTransfer(transfer) => {
                self.handle_transfer(now, message, transfer, is_newest)
            }
            &Body::TokenAck { number } => self.handle_token_ack(from, number),
            Body::Establish { monitor, .. } | Body::EstablishGrant(monitor) => {
                self.handle_monitor(now, message, monitor, is_newest);
            }
            &Body::Introduce { expects } => self.handle_introduce(now, message, expects),
            Body::IntroduceAck => self.settle_request(from.session, Topic::Introduce),
            &Body::Terminate { between } => {
                self.overhear(now, between, Some(from));
                self.answer(now, message, Body::TerminateAck);
            }
            Body::TerminateAck => self.settle_request(from.session, Topic::Terminate),
            Body::Leave(leave) => self.handle_leave(now, message, leave),
            Body::LeaveAck { who, missed } => {
                self.settle_request(from.session, Topic::Leave(*who));
                self.insert_hearsay(now, missed, from);
            }
            Body::Nak { leaves, .. } if message.range.is_none() => {
                self.handle_absent(now, message);
                // A leaver's heirs may lie across a gap that is wider than a leaf set.
                leaves.iter().take(LEAVES_MAX).for_each(|&heir| self.overhear(now, heir, None));
            }
            // A neighbour that disputes this node's view may know that a departed node is back.
            Body::Nak { leaves, .. } => {
                for &peer in leaves.iter().take(LEAVES_MAX) {
                    if self.departed.get(now, &peer).is_none_or(|gone| gone.crashed) {
                        self.add_spare(now, peer, Some(from));
                    }
                }
            }
            Body::ProbeAck | Body::Chosen { .. } | Body::Seek { .. } | Body::WrongCluster => {}
        }
    }

    /// R8: two members run under one ID, and the higher session goes.
    fn meet_twin(&mut self, now: Time, message: &Message) {
        let is_verdict = matches!(message.body, Body::Nak { reason: Refusal::DuplicateId, .. });
        if !is_verdict || message.from.session < self.me.session {
            self.refuse(now, message, Refusal::DuplicateId);
        }
        if message.from.session < self.me.session {
            self.events.push_back(RingEvent::Twin(message.from.address));
        }
    }

    fn handle_while_leaving(&mut self, now: Time, message: &Message) {
        self.hear(now, message);
        self.changes += u64::from(self.heirs.hear(now, message.from, message.range));
        match &message.body {
            Body::Leave(Leave { who, .. }) => {
                self.changes += u64::from(self.heirs.hear(now, *who, None));
                self.settle_request(who.session, Topic::Leave(self.me.session));
                self.answer(now, message, Body::LeaveAck { who: who.session, missed: Vec::new() });
            }
            Body::Nak { leaves, .. } => self.heirs.suggest(leaves.iter().copied().take(LEAVES_MAX)),
            Body::LeaveAck { who, .. } => {
                self.settle_request(message.from.session, Topic::Leave(*who))
            }
            Body::Probe
            | Body::Establish { .. }
            | Body::Introduce { .. }
            | Body::TokenRequest { .. }
            | Body::TokenTransfer(_) => {
                self.refuse(now, message, Refusal::NotMember);
            }
            _ => {}
        }
    }
}
