//! Moves each key's state to its next owner. `docs/internals/state.md` states the rules cited here.
//!
//! | Part | Keeps |
//! |---|---|
//! | `titles` | the keys whose state this shard answers for, and under which epoch |
//! | `import` | state that is on its way here, and the keys that are needed ahead of the rest |
//! | `export` | state that is on its way to another node |
//! | `sweep` | stale state that is being dropped |
//! | `store` | the state itself, in a [`Keeper`] or in applications |

mod application;
mod export;
mod import;
mod keeper;
mod link;
mod listing;
mod report;
mod seen;
mod store;
mod sweep;
mod titles;

use std::net::SocketAddr;

use self::{
    export::{Export, Exports, Supply},
    import::{Import, ImportStage, Imports},
    link::{LinkName, counterparts, hang_up},
    report::announce,
    seen::Seen,
    store::Store,
    sweep::Sweep,
    titles::Titles,
};
pub use self::{
    keeper::{Given, Keeper},
    report::{Moved, Party, StateCounters, StateEvent, StateLoss},
};
use super::{
    Handling, queue::Lanes, return_address::ReturnAddress, scene::ShardScene, waiting::Wait,
};
use crate::{
    DropReason, Endpoint, Epoch, Id, Keys, Predecessor, Range, Served, Time,
    flow::Packet,
    limits::shard::ATTACH_GRACE,
    limits::state::{CIRCLE_PATIENCE, EPOCH_PATIENCE, RELEASE_DELAY, TRANSFERS_MAX},
    snapshot::Snapshot,
    wire::{
        frame::{Fields, Frame},
        state::transfer as kind,
    },
};

/// Later than any epoch.
const LATEST: Epoch = Epoch(u64::MAX);

/// What a cluster without leases has in place of epochs. Its gains have a count of their own.
const UNLEASED: Epoch = Epoch(0);

/// One shard's care of its keys' state.
#[derive(Default)]
pub(super) struct Custody {
    store: Store,
    titles: Titles,
    imports: Imports,
    exports: Exports,
    sweeps: Vec<Sweep>,
    seen: Seen,
    has_started: bool,
    /// When to look for state that nobody has asked for.
    next_review: Time,
    /// Since when a detached application has had nothing left to give.
    emptied: Option<Time>,
    has_state_to_give: bool,
    due: Time,
}

impl Custody {
    pub fn new() -> Custody {
        Custody { due: Time::NEVER, ..Custody::default() }
    }

    /// Whether any state is on its way to the handler.
    #[inline]
    pub fn is_expecting(&self) -> bool {
        !self.imports.open.is_empty() || self.store.is_draining()
    }

    /// Whether the handler has a key's state. If not, it is sent for, and the message must wait.
    #[inline]
    pub fn admits(&mut self, scene: &mut ShardScene, id: Id, key: &[u8]) -> bool {
        let Custody { store, imports, .. } = self;
        let has_arrived = imports.has_arrived(scene, store, LATEST, (id, key))
            && store.has_arrived(scene, (id, key))
            // Older messages for the key may wait still, until the turn ends.
            && !store.ready.has(id);
        if !has_arrived {
            self.due = Time::ZERO;
        }
        has_arrived
    }

    /// Comes right before a delivery to the application.
    #[inline]
    pub fn introduce(&mut self, scene: &mut ShardScene, id: Id) {
        self.store.introduce(scene, id);
    }

    /// Whether the process must not end yet.
    pub fn has_state_to_give(&self) -> bool {
        self.has_state_to_give
    }

    #[inline]
    pub fn due(&self) -> Time {
        self.due
    }

    /// Takes a new snapshot, before any message is handled under it.
    pub fn follow(&mut self, scene: &mut ShardScene) {
        let (snapshot, is_first) =
            (scene.snapshot, !std::mem::replace(&mut self.has_started, true));
        if is_first && scene.config.handling == Handling::Attached {
            self.store.expected_until = Some(scene.now + ATTACH_GRACE);
        }
        if self.seen.poll_new_cluster(snapshot) {
            self.discard(scene, &Range::WHOLE.into(), LATEST);
        }
        for gain in self.seen.poll_gains(snapshot) {
            self.gain(scene, (gain.range, gain.epoch), gain.from);
        }
        if self.seen.poll_new_ranges(scene.now, snapshot) {
            self.next_review = Time::ZERO;
            let now = scene.now;
            for lease in snapshot.served.iter().filter(|it| now < it.until && it.epoch != UNLEASED)
            {
                // Its gain was missed, or its state was dropped while the process stood still.
                for range in
                    self.titles.among(&lease.range.into(), lease.epoch).gaps_in(lease.range)
                {
                    self.gain(scene, (range, lease.epoch), Predecessor::Unknown);
                }
            }
        }
        self.publish_live(scene);
        self.tend(scene);
    }

    fn gain(&mut self, scene: &mut ShardScene, (range, epoch): (Range, Epoch), from: Predecessor) {
        let keys = Keys::from(range);
        self.next_review = Time::ZERO;
        let is_kept = self.store.exists(scene) || self.store.expected_until.is_some();
        let giver = match from {
            Predecessor::Itself(before) => {
                let kept = self.titles.remove(&keys, |it| it == before);
                self.titles.add(&kept, epoch);
                for range in kept.gaps_in(range) {
                    self.gain(scene, (range, epoch), Predecessor::Unknown);
                }
                return;
            }
            Predecessor::Other(giver, under)
                if is_kept && self.imports.open.len() < TRANSFERS_MAX =>
            {
                Some((giver, under))
            }
            _ => None,
        };
        if giver.is_none() {
            self.discard(scene, &keys, LATEST);
            match from {
                Predecessor::Nobody => {}
                _ if !self.store.exists(scene) => self.store.losses.note(scene, &keys),
                _ => self.store.losses.report(scene, &keys, StateLoss::OwnerGone),
            }
        }
        let has_leftovers =
            !self.titles.all().intersection(&keys).is_empty() || self.is_sweeping(&keys);
        self.titles.add(&keys, epoch);
        if giver.is_some() || has_leftovers {
            let mut import = Import::new(scene.now, (range, epoch), has_leftovers);
            if let Some(giver) = giver {
                import.open(scene, giver, range, self.imports.next_number());
            }
            self.imports.open.push(import);
        }
    }

    fn is_sweeping(&self, keys: &Keys) -> bool {
        self.sweeps.iter().any(|sweep| !sweep.keys.intersection(keys).is_empty())
    }

    /// Drops the state that `keys` had here under any epoch up to `last`. Returns those that had any.
    fn discard(&mut self, scene: &mut ShardScene, keys: &Keys, last: Epoch) -> Keys {
        let Custody { store, imports, exports, .. } = self;
        for export in exports.open.iter_mut().filter(|export| export.epoch() <= last) {
            export.renounce(&mut Supply { scene, store, imports }, keys);
        }
        imports.open.retain_mut(|import| {
            if import.epoch <= last {
                import.keys = import.keys.without(keys);
            }
            if import.keys.is_empty() {
                import.close(scene, store);
            }
            !import.keys.is_empty()
        });
        let stale = self.titles.remove(keys, |epoch| epoch <= last);
        if !stale.is_empty() && store.exists(scene) {
            self.sweeps.push(Sweep::new(stale.clone()));
        }
        stale
    }

    /// Tells the handler which keys may act by themselves.
    fn publish_live(&mut self, scene: &mut ShardScene) {
        let (served, mixed) = (&scene.snapshot.served, self.imports.mixed_keys());
        if mixed.is_empty() {
            return self.store.set_live(scene, served);
        }
        let live = served.iter().flat_map(|&lease| {
            mixed.gaps_in(lease.range).into_iter().map(move |range| Served { range, ..lease })
        });
        self.store.set_live(scene, &live.collect::<Vec<_>>());
    }

    /// A client has asked to be the handler, or to be that no more, and now is or is not.
    pub fn place(&mut self, scene: &mut ShardScene, from: &ReturnAddress, is_handler: bool) {
        self.has_started |= is_handler;
        let keeps_state = |&it: &u64| scene.flows.get(it).is_some_and(|it| it.declared.keeps_state);
        match (is_handler, from.ticket().filter(keeps_state)) {
            (true, ticket) => self.store.attach(scene, ticket),
            (false, Some(ticket)) => {
                self.store.detach(scene, ticket);
                self.next_review = Time::ZERO;
            }
            (false, None) => return,
        }
        self.publish_live(scene);
        self.tend(scene);
    }

    /// An application has sent a frame in the flow with this ticket.
    #[inline]
    pub fn hear(&mut self, now: Time, ticket: u64) {
        self.store.hear(now, ticket);
    }

    /// Takes such a frame, if it is about state.
    pub fn read_application(
        &mut self,
        scene: &mut ShardScene,
        ticket: u64,
        frame: Frame,
    ) -> Result<(), DropReason> {
        self.due = Time::ZERO;
        self.store.hear(scene.now, ticket);
        self.store.read(scene, ticket, frame)
    }

    /// Takes a frame of a transfer from a shard of another node.
    pub fn read_peer(
        &mut self,
        scene: &mut ShardScene,
        (peer, address): (Endpoint, SocketAddr),
        frame: Frame,
    ) -> Result<(), DropReason> {
        let mut fields = Fields(frame.body);
        let name = (peer, fields.u64()?);
        let import = self.imports.open.iter_mut().find(|import| import.has_link(name));
        self.due = Time::ZERO;
        match (frame.kind, import) {
            (kind::TO_TAKER, Some(import)) => {
                let packet = Packet::decode(fields.0)?;
                let received = import.receive(scene, &mut self.store, (name, &packet));
                // The handler may have taken long, and the next message's lease is judged by this.
                scene.now = scene.host.now();
                received.inspect_err(|_| import.fail(scene, &mut self.store))?;
            }
            (kind::TO_TAKER, None) => hang_up(scene, name, address, kind::TAKER_GONE),
            (kind::GIVER_GONE, Some(import)) => import.fail(scene, &mut self.store),
            (kind::TAKER_GONE, _) => self.end_export(scene, name),
            (kind::TO_GIVER, _) => {
                let received =
                    self.exports.receive(scene, (name, address), &Packet::decode(fields.0)?);
                received.inspect_err(|_| self.end_export(scene, name))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn end_export(&mut self, scene: &mut ShardScene, name: LinkName) {
        let Some(export) = self.exports.find(name) else { return };
        let (keys, epoch) = (export.keys().clone(), export.epoch());
        match export.want.filter(|_| export.has_ended()) {
            Some(want) => {
                if self.store.exists(scene) {
                    export.report(scene);
                }
                let served = self.titles.count_served(epoch, name.0.session, want);
                if served == counterparts(scene, want.shards).len() {
                    self.titles.remove(&keys, |it| it <= epoch);
                }
            }
            None => {
                let dropped = self.discard(scene, &keys, epoch);
                if self.store.exists(scene) {
                    announce(scene, &dropped, StateLoss::TakerSilent);
                }
            }
        }
        self.exports.remove(name);
        (self.next_review, scene.now) = (Time::ZERO, scene.host.now());
    }

    /// Does all that can be done now.
    pub fn tend(&mut self, scene: &mut ShardScene) {
        self.due = self.store.tend(scene);
        self.tend_application(scene);
        if scene.now >= self.next_review {
            self.drop_unclaimed(scene);
            self.next_review = self.titles.due();
        }
        self.advance_imports(scene);
        self.advance_exports(scene);
        let Custody { store, imports, .. } = self;
        let sent = imports.open.iter_mut().map(|import| import.send(scene, store));
        self.due = sent.fold(self.due, Time::min).min(self.next_review).min(store.due());
        scene.waiting.release_lanes(Wait::Owner, std::mem::take(&mut store.ready));

        let transfers =
            imports.open.len() + self.exports.open.len() + usize::from(store.is_draining());
        scene.counters.state.transfers = transfers as u64;
        let Snapshot { routes, me, is_unattended, .. } = scene.snapshot;
        let has_takers = || !is_unattended && routes.peers().any(|it| it.session != me.session);
        self.has_state_to_give =
            store.exists(scene) && (transfers > 0 || !self.titles.is_empty() && has_takers());
        scene.now = scene.host.now();
    }

    /// Lets a detached application go once it has given all, or nobody is left to take it.
    fn tend_application(&mut self, scene: &mut ShardScene) {
        let is_detached = self.store.is_detached() && self.exports.open.is_empty();
        let is_empty = is_detached && self.titles.is_empty();
        self.emptied = is_empty.then(|| self.emptied.unwrap_or(scene.now));
        let is_forsaken = is_detached && scene.snapshot.is_unattended;
        if is_forsaken || self.emptied.is_some_and(|since| scene.now >= since + RELEASE_DELAY) {
            self.store.release_all(scene);
        }
        if self.store.take_bereavement() {
            let why = if is_forsaken { StateLoss::NoTaker } else { StateLoss::ApplicationGone };
            self.store.losses.report(scene, &self.titles.all(), why);
        }
        if !self.store.exists(scene) && self.store.expected_until.is_none() {
            for mut import in self.imports.open.drain(..) {
                self.store.losses.note(scene, &import.keys);
                import.close(scene, &mut self.store);
            }
            self.sweeps.clear();
        }
    }

    fn drop_unclaimed(&mut self, scene: &mut ShardScene) {
        let Snapshot { served, finishing, held, .. } = scene.snapshot;
        let leased = served.iter().chain(finishing).map(|lease| lease.range);
        let wanted = Keys::from_iter(
            leased.chain(held.iter().copied().filter(|_| !self.store.is_detached())),
        );
        while let Some((keys, epoch)) = self.titles.poll_unclaimed(scene.now, |epoch| {
            let exports = self.exports.open.iter().filter(|export| export.epoch() >= epoch);
            exports.fold(wanted.clone(), |all, export| all.union(export.keys()))
        }) {
            self.discard(scene, &keys, epoch);
            if self.store.exists(scene) {
                announce(scene, &keys, StateLoss::NoTaker);
            }
        }
    }

    fn advance_imports(&mut self, scene: &mut ShardScene) {
        let (now, exports) = (scene.now, &self.exports.open);
        // Without leases each of some nodes may have taken the next for the last owner.
        let is_in_a_circle = |import: &Import| {
            let waits_for_it = |export: &Export| {
                export.want.is_some_and(|want| want.epoch == UNLEASED)
                    && export.epoch() >= import.epoch
                    && now >= export.began + CIRCLE_PATIENCE
                    && !export.keys().intersection(&import.keys).is_empty()
            };
            !import.is_giver_ready() && exports.iter().any(waits_for_it)
        };
        let is_hopeless = |import: &&mut Import| import.is_silent(now) || is_in_a_circle(import);
        for import in self.imports.open.iter_mut().filter(is_hopeless) {
            import.fail(scene, &mut self.store);
        }
        let is_opened = |it: &&mut Import| it.stage == ImportStage::Opening && it.is_giver_ready();
        while let Some(import) = self.imports.open.iter_mut().find(is_opened) {
            import.stage = ImportStage::Clearing;
            if let Some(before) = import.epoch.0.checked_sub(1) {
                let keys = import.keys.clone();
                self.discard(scene, &keys, Epoch(before));
            }
        }
        let Custody { store, imports, sweeps, due, .. } = self;
        sweeps.retain_mut(|sweep| {
            let next = sweep.advance(&mut Supply { scene, store, imports });
            next.inspect(|&next| *due = next.min(*due)).is_some()
        });
        let mut has_cleared = false;
        for place in 0..self.imports.open.len() {
            let import = &self.imports.open[place];
            if import.stage == ImportStage::Clearing && !self.is_sweeping(&import.keys) {
                let import = &mut self.imports.open[place];
                has_cleared |= std::mem::take(&mut import.has_leftovers);
                import.stage = ImportStage::Streaming;
            }
        }
        self.imports.open.retain(|import| !import.finish(scene));
        if has_cleared {
            self.store.ready = Lanes::ALL;
            self.publish_live(scene);
        }
    }

    fn advance_exports(&mut self, scene: &mut ShardScene) {
        let now = scene.now;
        while let Some(name) = self.exports.silent(now) {
            self.end_export(scene, name);
            self.due = now;
        }
        let Custody { store, imports, exports, titles, .. } = self;
        for place in 0..exports.open.len() {
            let question = exports.open[place].open_question();
            let promised = question.map(|_| exports.promised_beside(place)).unwrap_or_default();
            let export = &mut exports.open[place];
            if let Some(want) = question {
                let (wanted, served) = (want.range.into(), scene.snapshot.served.iter());
                let (keys, epoch) = match want.epoch {
                    UNLEASED => {
                        titles.given_up(&wanted, &served.map(|it| it.range).collect(), &promised)
                    }
                    epoch => (titles.among(&wanted, epoch), epoch),
                };
                // The taker may have heard of the epoch before this shard has.
                if keys == wanted || now >= export.began + EPOCH_PATIENCE {
                    export.begin(want.range, epoch, keys);
                }
            }
            self.due = self.due.min(export.advance(&mut Supply { scene, store, imports }));
        }
    }
}
