//! The state of some gained keys, on its way here.

use std::collections::BTreeSet;

use super::{
    link::{Channel, LinkName, counterparts, hang_up},
    report::{Moved, Party, StateEvent, StateLoss},
    store::Store,
};
use crate::{
    DropReason, Epoch, Giver, Id, Keys, Range, Time,
    data::{message::shard_of, queue::Lanes, scene::ShardScene, waiting::Wait},
    flow::Packet,
    limits::state::{ARRIVED_MAX, CREDIT_BYTES, FETCHES_MAX, GIVER_SILENCE},
    wire::{
        frame::{Fields, Frame, range_bytes},
        state::transfer as kind,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ImportStage {
    /// The giver may still need state that this shard has from an earlier epoch.
    Opening,
    /// It does not, so whatever is left of that is stale, and is being dropped.
    Clearing,
    /// The keys that nobody has asked for are coming.
    Streaming,
}

/// One of the giver's shards.
struct Source {
    link: Channel,
    is_ready: bool,
    has_ended: bool,
    /// The bytes that it may be allowed to send again.
    spent: usize,
}

pub(super) struct Import {
    /// The epoch with which the keys came.
    pub epoch: Epoch,
    pub keys: Keys,
    pub stage: ImportStage,
    /// State from an earlier epoch may still be here. Then `arrived` is all that tells the two apart.
    pub has_leftovers: bool,
    /// Keys whose state here is the latest.
    arrived: BTreeSet<u128>,
    fetching: BTreeSet<u128>,
    /// `None` if the state is lost.
    giver: Option<Giver>,
    /// Those that have not ended.
    sources: Vec<Source>,
    is_announced: bool,
    moved: Moved,
    began: Time,
}

impl Import {
    /// Brings no state, and only keeps the leftovers from being taken for it.
    pub fn new(now: Time, (range, epoch): (Range, Epoch), has_leftovers: bool) -> Import {
        let (arrived, fetching, sources, moved) = Default::default();
        let (keys, stage) = (range.into(), ImportStage::Opening);
        Import {
            epoch,
            keys,
            stage,
            has_leftovers,
            arrived,
            fetching,
            giver: None,
            sources,
            moved,
            is_announced: false,
            began: now,
        }
    }

    /// Asks `giver` for the state of `range` as it was under `epoch`.
    pub fn open(
        &mut self,
        scene: &mut ShardScene,
        (giver, epoch): (Giver, Epoch),
        range: Range,
        number: u64,
    ) {
        for shard in counterparts(scene, giver.shards) {
            let (endpoint, address) = giver.shard(shard);
            let mut link = Channel::new((endpoint, number), address);
            let (range, shards) = (range_bytes(range), [scene.snapshot.me.shards]);
            link.stream.write(
                kind::WANT,
                0,
                &[&epoch.0.to_le_bytes(), range.as_flattened(), &shards],
            );
            self.sources.push(Source {
                link,
                is_ready: false,
                has_ended: false,
                spent: CREDIT_BYTES,
            });
        }
        self.giver = Some(giver);
    }

    pub fn has_link(&self, name: LinkName) -> bool {
        self.sources.iter().any(|source| source.link.name == name)
    }

    /// Whether the state that is here for a key has come with this import.
    pub fn has_brought(&self, id: Id) -> bool {
        self.arrived.contains(&id.upper()) && self.keys.contains(id)
    }

    /// Whether a key has its latest state here, or none. If not, that is sent for.
    pub fn has_arrived(
        &mut self,
        scene: &mut ShardScene,
        store: &mut Store,
        (id, key): (Id, &[u8]),
    ) -> bool {
        if self.arrived.contains(&id.upper()) {
            return true;
        }
        let shard = self.giver.map(|giver| shard_of(id, giver.shards));
        let source = self.sources.iter_mut().find(|it| Some(it.link.name.0.shard) == shard);
        let is_full = self.has_leftovers && self.arrived.len() >= ARRIVED_MAX;
        match source {
            _ if is_full || store.expected_until.is_some() => return false,
            Some(source) => {
                if self.fetching.len() < FETCHES_MAX && self.fetching.insert(id.upper()) {
                    source.link.stream.write(kind::FETCH, 0, &[key]);
                    scene.counters.state.fetched += 1;
                }
                return false;
            }
            None if self.has_leftovers => {
                store.forget(scene, (id, key));
                self.arrived.insert(id.upper());
                // That may have taken long, so the message meets its lease again.
                store.ready.set(id, true);
                return false;
            }
            None => {}
        }
        true
    }

    /// Takes a packet from one of the giver's shards. After an error the import must fail.
    pub fn receive(
        &mut self,
        scene: &mut ShardScene,
        store: &mut Store,
        (name, packet): (LinkName, &Packet),
    ) -> Result<(), DropReason> {
        let place = self.sources.iter().position(|source| source.link.name == name);
        let place = place.expect("it has the link");
        let stream = &mut self.sources[place].link.stream;
        stream.receive(scene.now, packet)?;
        let mut inbox = std::mem::take(&mut stream.inbox);
        while let Some(frame) = inbox.next_frame()? {
            self.read(scene, store, place, frame)?;
        }
        self.sources[place].link.stream.inbox = inbox;
        if self.sources[place].has_ended {
            let link = self.sources.remove(place).link;
            hang_up(scene, link.name, link.address, kind::TAKER_GONE);
            self.fetching.clear();
            store.ready = Lanes::ALL;
        }
        Ok(())
    }

    fn read(
        &mut self,
        scene: &mut ShardScene,
        store: &mut Store,
        place: usize,
        frame: Frame,
    ) -> Result<(), DropReason> {
        let (source, mut fields) = (&mut self.sources[place], Fields(frame.body));
        match frame.kind {
            kind::STATE | kind::NOTHING => {
                let key = fields.bytes(frame.small.into())?;
                let state = (frame.kind == kind::STATE).then_some(fields.0);
                source.spent += state.map_or(0, |_| frame.body.len() + 1);
                self.take(scene, store, key, state);
            }
            kind::LOST => {
                let ranges = std::iter::from_fn(|| fields.range().ok());
                store.losses.note(scene, &self.keys.intersection(&ranges.collect()));
            }
            kind::READY => source.is_ready = true,
            kind::END if self.stage == ImportStage::Streaming => source.has_ended = true,
            _ => return Err(DropReason::Malformed),
        }
        Ok(())
    }

    fn take(
        &mut self,
        scene: &mut ShardScene,
        store: &mut Store,
        key: &[u8],
        state: Option<&[u8]>,
    ) {
        let id = Id::of_key(key);
        let was_fetched = self.fetching.remove(&id.upper());
        if !self.keys.contains(id) {
            return;
        }
        if let Some(state) = state {
            store.restore(scene, (id, key), state);
            self.moved.add(state);
            scene.counters.state.taken.add(state);
        } else if was_fetched && self.has_leftovers {
            store.forget(scene, (id, key));
        }
        if was_fetched {
            if self.arrived.len() >= ARRIVED_MAX && !self.has_leftovers {
                self.arrived.clear();
                // These are older than any that will wait for their state again.
                scene.waiting.release(Wait::Handler);
            }
            self.arrived.insert(id.upper());
            store.ready.set(id, true);
        }
    }

    /// Gives up on what has not come.
    pub fn fail(&mut self, scene: &mut ShardScene, store: &mut Store) {
        store.losses.report(scene, &self.keys, StateLoss::GiverSilent);
        self.close(scene, store);
    }

    pub fn close(&mut self, scene: &mut ShardScene, store: &mut Store) {
        for Source { link, .. } in self.sources.drain(..) {
            hang_up(scene, link.name, link.address, kind::TAKER_GONE);
        }
        (self.giver, store.ready) = (None, Lanes::ALL);
    }

    pub fn is_silent(&self, now: Time) -> bool {
        self.sources.iter().any(|source| source.link.is_silent(now, GIVER_SILENCE))
    }

    pub fn is_giver_ready(&self) -> bool {
        self.sources.iter().all(|source| source.is_ready)
    }

    /// Whether nothing more will come, which is then reported.
    pub fn finish(&self, scene: &mut ShardScene) -> bool {
        let is_over = self.stage == ImportStage::Streaming && self.sources.is_empty();
        if let Some(giver) = self.giver.filter(|_| is_over) {
            let (from, took) = (Party::Node(giver.shard(0).1), scene.now - self.began);
            scene.host.state_event(StateEvent::Taken(from, self.moved, took));
        }
        is_over
    }

    /// Sends what is due, and says when to come again.
    pub fn send(&mut self, scene: &mut ShardScene, store: &Store) -> Time {
        if let Some(giver) = self.giver.filter(|_| store.expected_until.is_none())
            && !std::mem::replace(&mut self.is_announced, true)
        {
            scene.host.state_event(StateEvent::Taking(Party::Node(giver.shard(0).1)));
        }
        let wants_more = self.stage == ImportStage::Streaming && store.has_room(scene);
        let send = |source: &mut Source| {
            if wants_more && source.spent >= CREDIT_BYTES / 4 {
                let credit = std::mem::take(&mut source.spent) as u64;
                source.link.stream.write(kind::MORE, 0, &[&credit.to_le_bytes()]);
            }
            source.link.send(scene, kind::TO_GIVER)
        };
        self.sources.iter_mut().map(send).fold(Time::NEVER, Time::min)
    }
}

/// A shard's imports, oldest first. A key that comes, goes and comes again may be in several.
#[derive(Default)]
pub(super) struct Imports {
    pub open: Vec<Import>,
    numbered: u64,
}

impl Imports {
    /// Names a transfer.
    pub fn next_number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }

    /// The keys for which state from an earlier epoch may still be here.
    pub fn mixed_keys(&self) -> Keys {
        let mixed = self.open.iter().filter(|import| import.has_leftovers);
        mixed.fold(Keys::default(), |all, import| all.union(&import.keys))
    }

    /// Whether a key has the state here that it has under `epoch`. If not, that is sent for.
    pub fn has_arrived(
        &mut self,
        scene: &mut ShardScene,
        store: &mut Store,
        epoch: Epoch,
        (id, key): (Id, &[u8]),
    ) -> bool {
        let latest = self.open.iter_mut().rfind(|it| it.epoch <= epoch && it.keys.contains(id));
        latest.is_none_or(|import| import.has_arrived(scene, store, (id, key)))
    }

    /// Whether the state that is here for a key has come after `epoch`.
    pub fn has_superseded(&self, epoch: Epoch, id: Id) -> bool {
        self.open.iter().any(|import| import.epoch > epoch && import.has_brought(id))
    }

    /// Whether any state of `keys` under `epoch` is still to come.
    pub fn is_awaiting(&self, epoch: Epoch, keys: &Keys) -> bool {
        self.open.iter().any(|it| it.epoch <= epoch && !it.keys.intersection(keys).is_empty())
    }
}
