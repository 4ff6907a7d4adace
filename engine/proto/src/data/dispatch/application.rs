//! Speaks with the application that handles a shard's messages over the client port.
//!
//! Deliveries come in *rounds*. A round ends when keys with calls move or the application changes:
//! the application then hands back what it has not started, and newer messages for a key wait
//! until the key's calls of that round have ended.

use super::{
    attachment::{Attachment, Beat, Succession, Whereabouts},
    unanswered::Unanswered,
};
use crate::{
    DropReason, Epoch, Id, Time,
    data::{
        Handling, ShardConfig, Token,
        message::Message,
        return_address::ReturnAddress,
        scene::{Setback, ShardScene},
        waiting::Wait,
    },
    limits::shard::{HUNG_LOOK_INTERVAL, LOOSE_PAYLOAD_BYTES_MAX, PERMIT_TIME_MAX},
    snapshot::Snapshot,
    support::Secrets,
    wire::{
        client::{Failure, Notice, Ranges},
        flow::Handle,
        frame::{Caller, Frame, kind},
    },
};

/// Far more ranges than a node serves, and few enough for one frame.
const RANGES_MAX: usize = LOOSE_PAYLOAD_BYTES_MAX / Ranges::ENTRY_BYTES;

pub(super) struct Application {
    pub attachment: Attachment,
    secrets: Secrets,
    round: u64,
    /// The end of the last permit for that round.
    permitted_until: Time,
    /// The highest epoch that has ever been served.
    top_epoch: Epoch,
    /// Earlier applications may have seen any epoch up to this.
    spent_epoch: Epoch,
    /// The flow that was last told whom deliveries are from, and what it was told.
    announced: (u64, Option<Handle>, bool),
}

fn client_at(scene: &ShardScene, from: &ReturnAddress) -> Option<Whereabouts> {
    let caller = from.context().caller;
    let way = from.ticket().map_or(Some(caller), |it| Some(scene.flows.get(it)?.path().caller))?;
    let Caller::Client(remote, _) = way else { return None };
    Some(Whereabouts { caller, address: remote.address })
}

impl Application {
    pub fn new(config: &ShardConfig, snapshot: &Snapshot) -> Application {
        let mut secrets = Secrets::new(&config.secret, &[config.index]);
        Application {
            attachment: Attachment::new(),
            round: secrets.draw(),
            secrets,
            permitted_until: Time::ZERO,
            top_epoch: snapshot.served.iter().map(|it| it.epoch).fold(Epoch(0), Epoch::max),
            spent_epoch: Epoch(0),
            announced: (0, None, false),
        }
    }

    pub fn follow(&mut self, now: Time, snapshot: &Snapshot) {
        self.top_epoch = snapshot.served.iter().map(|it| it.epoch).fold(self.top_epoch, Epoch::max);
        self.attachment.note_snapshot(now);
    }

    pub fn spent_epoch(&self) -> Epoch {
        self.spent_epoch
    }

    /// Whether the application may be given keys under `epoch`. Zero means that there are none.
    #[inline]
    fn admits(&self, epoch: Epoch) -> bool {
        epoch > self.spent_epoch || epoch == Epoch(0)
    }

    pub fn expire(&mut self, scene: &mut ShardScene, calls: &mut Unanswered) {
        if self.attachment.poll_displaced_dead(scene.now) {
            calls.abandon_displaced(scene.now);
        }
        if self.attachment.poll_given_up(scene.now) {
            scene.waiting.release(Wait::Owner);
        }
        if let Some(at) = self.attachment.silent(scene.now) {
            self.end_round(scene, calls);
            let is_hung = scene.host.is_bound(at.address);
            self.attachment.detach(is_hung.then_some(scene.now + HUNG_LOOK_INTERVAL));
        }
    }

    /// Whether that client is the handler.
    pub fn is_at(&self, scene: &ShardScene, from: &ReturnAddress) -> bool {
        client_at(scene, from).is_some_and(|at| self.attachment.is_attached(at))
    }

    /// A client has sent a frame that only an application would.
    pub fn hear(&mut self, scene: &ShardScene, from: &ReturnAddress) {
        client_at(scene, from).into_iter().for_each(|at| self.attachment.hear(scene.now, at));
    }

    pub fn note_movable(&mut self, scene: &ShardScene, from: &ReturnAddress, is_movable: bool) {
        if let Some(at) = client_at(scene, from) {
            self.attachment.note_movable(at, is_movable);
        }
    }

    /// Whether an application is attached that hands its state over, or has none.
    pub fn survives_moves(&self, scene: &ShardScene) -> bool {
        let Some(attached) = self.attachment.attached() else { return false };
        attached.is_movable.unwrap_or_else(|| match attached.at.caller {
            Caller::Flow(it) => scene.flows.get(it).is_some_and(|flow| flow.declared.keeps_state),
            _ => false,
        })
    }

    /// Takes a heartbeat, or an attach, which may `take_over`. Returns whether it has done that.
    pub fn attach(
        &mut self,
        scene: &mut ShardScene,
        calls: &mut Unanswered,
        (from, beat, take_over): (&ReturnAddress, Beat, bool),
    ) -> bool {
        let Some(at) = client_at(scene, from) else { return false };
        let has_rival = self.attachment.attached().is_some_and(|current| current.at != at);
        if (has_rival && !take_over) || scene.config.handling != Handling::Attached {
            scene.notify(from, Notice::Refused(Failure::HandlerTaken));
            return false;
        }
        if has_rival {
            self.end_round(scene, calls);
        }
        let succession = self.attachment.attach(scene.now, at, beat);
        if succession == Succession::Takeover {
            self.spent_epoch = self.top_epoch;
            calls.change_application();
        }
        if succession != Succession::Renewal {
            scene.waiting.release(Wait::Owner);
        }
        self.send_ranges(scene);
        self.send_permit(scene, calls);
        succession == Succession::Takeover
    }

    /// The client is refused from now on, which also tells it that no more deliveries follow.
    pub fn detach(&mut self, scene: &mut ShardScene, calls: &mut Unanswered, from: &ReturnAddress) {
        if self.is_at(scene, from) {
            self.end_round(scene, calls);
            self.attachment.detach(None);
        }
        scene.notify(from, Notice::Refused(Failure::NoHandler));
    }

    /// Recalls the calls that the application has not started.
    pub fn end_round(&mut self, scene: &mut ShardScene, calls: &mut Unanswered) {
        let Some(attached) = self.attachment.attached() else { return };
        if attached.clock_at(scene.now).is_some() {
            self.tell(scene, Notice::Permit { round: self.round, until: 0 });
        }
        (self.round, self.permitted_until) = (self.secrets.draw(), Time::ZERO);
        calls.end_round();
        // What is handed back is older than these, so they must wait where it can get ahead.
        scene.waiting.release(Wait::Handler);
    }

    /// Tells a timed application for how long it may start the calls of this round.
    pub fn send_permit(&mut self, scene: &mut ShardScene, calls: &mut Unanswered) {
        let ends = scene.snapshot.served.iter().map(|served| served.until);
        let Some(end) = ends.min().filter(|&end| scene.now < end) else { return };
        let end = end.min(scene.now + PERMIT_TIME_MAX);
        // A permit cannot be shortened, and newly gained keys may have the shorter lease.
        if end < self.permitted_until {
            self.end_round(scene, calls);
        }
        self.permitted_until = end;
        if let Some(until) = self.attachment.attached().and_then(|to| to.clock_at(end)) {
            self.tell(scene, Notice::Permit { round: self.round, until });
        }
    }

    pub fn send_ranges(&self, scene: &mut ShardScene) {
        if self.attachment.attached().is_some() {
            let Snapshot { ref served, serial, me, .. } = *scene.snapshot;
            let served = served.iter().filter(|it| scene.now < it.until && self.admits(it.epoch));
            let entries = served.map(|served| Ranges::entry(served.range, served.epoch));
            let entries = &entries.take(RANGES_MAX).collect::<Vec<_>>();
            self.tell(scene, Notice::Ranges(Ranges { session: me.session, serial, entries }));
        }
    }

    fn tell(&self, scene: &mut ShardScene, notice: Notice) {
        let told = self.attachment.attached().map_or(Ok(()), |to| scene.tell(to.at.caller, notice));
        scene.count_error(told);
    }

    /// Fails if no application may have a message for `key` under `epoch` yet.
    #[inline]
    pub fn admit(
        &mut self,
        now: Time,
        calls: &Unanswered,
        key: Id,
        epoch: Epoch,
    ) -> Result<(), Setback> {
        if self.attachment.attached().is_some() && self.admits(epoch) && !calls.is_finishing(key) {
            Ok(())
        } else if self.attachment.is_worth_waiting(now) {
            Err(Setback::Wait(Wait::Owner))
        } else {
            Err(DropReason::NoHandler.into())
        }
    }

    pub fn deliver(
        &mut self,
        scene: &mut ShardScene,
        calls: &Unanswered,
        (message, epoch): (Message, Epoch),
    ) -> Result<Token, DropReason> {
        let to = self.attachment.attached().ok_or(DropReason::NoHandler)?;
        let (key, payload, is_request) = (message.key(), message.payload(), message.is_request());
        let (caller, is_broadcast) =
            (scene.flows.handle(message.from.ticket()), message.kind() == kind::BROADCAST);
        match to.at.caller {
            Caller::Flow(ticket) if self.announced != (ticket, caller, is_broadcast) => {
                let body = caller.as_ref().map_or(&[][..], |handle| handle);
                let frame = Frame { kind: kind::CALLER, small: is_broadcast.into(), body };
                scene.flows.tell(ticket, frame)?;
                self.announced = (ticket, caller, is_broadcast);
            }
            Caller::Flow(_) => {}
            _ if payload.len() > LOOSE_PAYLOAD_BYTES_MAX => return Err(DropReason::TooLarge),
            // It could not tell that the key is not its own.
            _ if is_broadcast => return Err(DropReason::NoHandler),
            _ => {}
        }
        let (Token(token), round) = (calls.token(self.secrets.draw()), self.round);
        let delivery = match to.clock_at(message.expiry(scene.now)) {
            None => Notice::Deliver { token, epoch, key, payload, is_request },
            Some(start_by) => {
                Notice::TimedDeliver { token, epoch, round, start_by, key, payload, is_request }
            }
        };
        scene.tell(to.at.caller, delivery).map(|()| Token(token))
    }
}
