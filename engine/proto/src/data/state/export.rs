//! The state of some keys that have gone, on its way to one shard of their next owner.

use std::{collections::VecDeque, net::SocketAddr};

use super::{
    import::Imports,
    link::{Channel, LinkName, hang_up},
    listing::Scan,
    report::{Moved, Party, StateEvent, StateLoss},
    store::Store,
};
use crate::{
    DropReason, Epoch, Id, Keys, Range, Time,
    data::{message::shard_of, scene::ShardScene},
    flow::Packet,
    limits::{
        shard::HANDLER_SLICE,
        state::{
            BUSY_RETRY, BUSY_TIME_MAX, SLICE_KEYS, TAKER_SILENCE, TRANSFERS_MAX, UNSENT_BYTES_MAX,
        },
    },
    wire::{
        frame::{Fields, range_bytes},
        state::transfer as kind,
    },
};

/// What a taker asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Want {
    pub range: Range,
    pub epoch: Epoch,
    /// How many shards the taker has.
    pub shards: u8,
}

/// A key that could not be given at once.
struct Giving {
    id: Id,
    key: Box<[u8]>,
    is_fetched: bool,
    /// Since when the handler has been asked for it.
    asked: Option<Time>,
}

/// What an export works with.
pub(super) struct Supply<'a, 'b> {
    pub scene: &'a mut ShardScene<'b>,
    pub store: &'a mut Store,
    pub imports: &'a mut Imports,
}

/// The sending of keys, one at a time.
struct Outflow {
    link: Channel,
    epoch: Epoch,
    /// The wanted keys that this shard answers for, and the others.
    keys: Keys,
    missing: Keys,
    /// The count of the shard's losses that the taker has heard of.
    losses_told: Option<u64>,
    credit: i64,
    moved: Moved,
}

impl Outflow {
    /// Sends a key's state if it has any, and returns whether that is settled.
    fn give(
        &mut self,
        Supply { scene, store, imports }: &mut Supply,
        (id, key): (Id, &[u8]),
        (is_fetched, asked): (bool, &mut Option<Time>),
    ) -> bool {
        if self.keys.contains(id) && !imports.has_superseded(self.epoch, id) {
            if !imports.has_arrived(scene, store, self.epoch, (id, key)) {
                return false;
            }
            match store.give(scene, (id, key)) {
                Some(Some(state)) => {
                    self.link.stream.write(kind::STATE, key.len() as u8, &[key, state]);
                    self.credit -= (key.len() + state.len() + 1) as i64;
                    self.moved.add(state);
                    scene.counters.state.given.add(state);
                    return true;
                }
                Some(None) => {}
                None if scene.now < *asked.get_or_insert(scene.now) + BUSY_TIME_MAX => {
                    return false;
                }
                None => {
                    store.forget(scene, (id, key));
                    store.losses.report_key(scene, key, StateLoss::Busy);
                }
            }
        }
        if is_fetched {
            self.tell_losses(store);
            self.link.stream.write(kind::NOTHING, key.len() as u8, &[key]);
        }
        true
    }

    fn tell_losses(&mut self, store: &Store) {
        if self.losses_told.replace(store.losses.changes()) != Some(store.losses.changes()) {
            let lost = store.losses.keys().intersection(&self.keys).union(&self.missing);
            let ranges: Vec<_> = lost.ranges().flat_map(range_bytes).collect();
            self.link.stream.write(kind::LOST, 0, &[ranges.as_flattened()]);
        }
    }

    fn has_room(&self) -> bool {
        let unsent = self.link.stream.written() - self.link.stream.sent();
        unsent < UNSENT_BYTES_MAX as u64
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ExportStage {
    /// It is not known yet which keys are wanted, or which of them are here.
    Asked,
    /// Some of the state is still on its way here.
    Awaiting,
    Ready,
    /// The taker wants the keys that it has not fetched, too.
    Streaming,
    Ended,
}

pub(super) struct Export {
    pub want: Option<Want>,
    pub began: Time,
    out: Outflow,
    stage: ExportStage,
    listing: Scan,
    pending: Vec<Giving>,
}

impl Export {
    fn new(now: Time, link: Channel) -> Export {
        let (keys, missing, moved, listing, pending) = Default::default();
        let out =
            Outflow { link, epoch: Epoch(0), keys, missing, losses_told: None, credit: 0, moved };
        Export { want: None, began: now, out, stage: ExportStage::Asked, listing, pending }
    }

    pub fn epoch(&self) -> Epoch {
        self.out.epoch
    }

    pub fn keys(&self) -> &Keys {
        &self.out.keys
    }

    /// What is wanted, until [`Export::begin`].
    pub fn open_question(&self) -> Option<Want> {
        self.want.filter(|_| self.stage == ExportStage::Asked)
    }

    /// This shard has the state of these of the wanted keys, as of its `epoch`.
    pub fn begin(&mut self, range: Range, epoch: Epoch, keys: Keys) {
        self.out.missing = Keys::from(range).without(&keys);
        (self.out.epoch, self.out.keys, self.stage) = (epoch, keys, ExportStage::Awaiting);
    }

    pub fn has_ended(&self) -> bool {
        self.stage == ExportStage::Ended
    }

    fn receive(&mut self, now: Time, packet: &Packet) -> Result<(), DropReason> {
        let (stream, taker) = (&mut self.out.link.stream, self.out.link.name.0);
        stream.receive(now, packet)?;
        while let Some(frame) = stream.inbox.next_frame()? {
            let mut fields = Fields(frame.body);
            match (frame.kind, self.stage) {
                (kind::WANT, _) if self.want.is_none() => {
                    let (epoch, range) = (Epoch(fields.u64()?), fields.range()?);
                    let shards = Some(fields.u8()?).filter(|&shards| taker.shard < shards);
                    self.want =
                        Some(Want { range, epoch, shards: shards.ok_or(DropReason::Malformed)? });
                }
                (kind::FETCH | kind::MORE, ExportStage::Ended) => {}
                (kind::FETCH, _) if u8::try_from(frame.body.len()).is_ok() => {
                    let (id, key) = (Id::of_key(frame.body), frame.body.into());
                    self.pending.push(Giving { id, key, is_fetched: true, asked: None });
                }
                (kind::MORE, ExportStage::Ready | ExportStage::Streaming) => {
                    self.out.credit = self.out.credit.saturating_add_unsigned(fields.u64()?);
                    self.stage = ExportStage::Streaming;
                }
                _ => return Err(DropReason::Malformed),
            }
        }
        Ok(())
    }

    /// Stops answering for `keys`, whose state is about to be dropped.
    pub fn renounce(&mut self, Supply { scene, store, imports }: &mut Supply, keys: &Keys) {
        let renounced = self.out.keys.intersection(keys);
        for pending in self.pending.iter().filter(|pending| renounced.contains(pending.id)) {
            // An application may have given it up already, and then no listing shows it.
            if !imports.has_superseded(self.out.epoch, pending.id) {
                store.forget(scene, (pending.id, &pending.key));
            }
        }
        self.out.keys = self.out.keys.without(keys);
        (self.out.missing, self.out.losses_told) = (self.out.missing.union(&renounced), None);
    }

    /// Gives and sends what it can, and says when to come again.
    pub fn advance(&mut self, supply: &mut Supply) -> Time {
        let mut due = Time::NEVER;
        if !matches!(self.stage, ExportStage::Asked | ExportStage::Ended) {
            self.pending.retain_mut(|Giving { id, key, is_fetched, asked }| {
                !self.out.has_room() || !self.out.give(supply, (*id, key), (*is_fetched, asked))
            });
            if self.stage == ExportStage::Awaiting
                && !supply.imports.is_awaiting(self.out.epoch, &self.out.keys)
            {
                self.out.link.stream.write(kind::READY, 0, &[]);
                self.stage = ExportStage::Ready;
            }
            if self.stage == ExportStage::Streaming {
                due = self.stream(supply);
            }
            if !self.pending.is_empty() && !supply.store.calls_back() {
                due = due.min(supply.scene.now + BUSY_RETRY);
            }
        }
        let was_full = !self.out.has_room();
        due = due.min(self.out.link.send(supply.scene, kind::TO_TAKER));
        if was_full && self.out.has_room() { supply.scene.now } else { due }
    }

    /// Gives a slice of the keys that nobody has asked for.
    fn stream(&mut self, supply: &mut Supply) -> Time {
        let (shard, shards) = (self.out.link.name.0.shard, self.want.map_or(1, |it| it.shards));
        let (mut looked_at, slice_end) = (0, supply.scene.now + HANDLER_SLICE);
        while self.out.credit > 0
            && self.out.has_room()
            && self.pending.len() < supply.store.window()
        {
            if looked_at >= SLICE_KEYS
                || looked_at % 16 == 15 && supply.scene.host.now() >= slice_end
            {
                return supply.scene.now;
            } else if self.listing.needs_page() {
                let wanted = |id| shard_of(id, shards) == shard && self.out.keys.contains(id);
                let Some(seen) = supply.store.list(supply.scene, &mut self.listing, wanted) else {
                    break;
                };
                // Looking costs far less than giving.
                looked_at += 1 + seen / 16;
            } else if let Some(key) = self.listing.next_key() {
                let (id, mut asked) = (Id::of_key(key), None);
                if !self.out.give(supply, (id, key), (false, &mut asked)) {
                    self.pending.push(Giving { id, key: key.into(), is_fetched: false, asked });
                }
                looked_at += 1;
            } else {
                break;
            }
        }
        if self.listing.is_done() && self.pending.is_empty() {
            self.out.tell_losses(supply.store);
            self.out.link.stream.write(kind::END, 0, &[]);
            self.stage = ExportStage::Ended;
        }
        Time::NEVER
    }

    pub fn report(&self, scene: &mut ShardScene) {
        let (to, took) = (Party::Node(self.out.link.address), scene.now - self.began);
        scene.host.state_event(StateEvent::Given(to, self.out.moved, took));
    }
}

#[derive(Default)]
pub(super) struct Exports {
    pub open: Vec<Export>,
    /// The last to have ended, whose late packets must not start them again.
    ended: VecDeque<LinkName>,
}

impl Exports {
    pub fn find(&self, name: LinkName) -> Option<&Export> {
        self.open.iter().find(|export| export.out.link.name == name)
    }

    /// What other transfers than the one at `place` give. The shards of one taker share theirs.
    pub fn promised_beside(&self, place: usize) -> Vec<(Keys, Epoch)> {
        let (own, taker) = (&self.open[place], self.open[place].out.link.name.0);
        let is_other = |it: &&Export| {
            let name @ (endpoint, _) = it.out.link.name;
            endpoint.session != taker.session || endpoint == taker && name != own.out.link.name
        };
        self.open.iter().filter(is_other).map(|it| (it.keys().clone(), it.epoch())).collect()
    }

    pub fn silent(&self, now: Time) -> Option<LinkName> {
        let mut links = self.open.iter().map(|export| &export.out.link);
        links.find(|link| link.is_silent(now, TAKER_SILENCE)).map(|link| link.name)
    }

    /// Takes a taker's packet, which may be its first. After an error that export must end.
    pub fn receive(
        &mut self,
        scene: &mut ShardScene,
        (name, address): (LinkName, SocketAddr),
        packet: &Packet,
    ) -> Result<(), DropReason> {
        if let Some(export) = self.open.iter_mut().find(|export| export.out.link.name == name) {
            export.receive(scene.now, packet)
        } else if packet.ack > 0 || self.ended.contains(&name) {
            hang_up(scene, name, address, kind::GIVER_GONE);
            Ok(())
        } else if self.open.len() < TRANSFERS_MAX {
            self.open.push(Export::new(scene.now, Channel::new(name, address)));
            self.receive(scene, (name, address), packet)
        } else {
            Err(DropReason::Overloaded)
        }
    }

    pub fn remove(&mut self, name: LinkName) {
        self.open.retain(|export| export.out.link.name != name);
        if self.ended.len() == TRANSFERS_MAX {
            self.ended.pop_front();
        }
        self.ended.push_back(name);
    }
}
