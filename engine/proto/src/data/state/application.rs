//! The state that one attached application has, and the questions that it has yet to answer.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    listing::Scan,
    report::{Moved, StateLoss},
};
use crate::{
    DropReason, Id, Time,
    data::scene::ShardScene,
    limits::{
        shard::DISPLACED_SILENCE,
        state::{BUSY_TIME_MAX, CREDIT_BYTES, GIVES_MAX, STATE_BYTES_MAX},
    },
    wire::{
        frame::{Fields, Frame},
        state::application::{self as kind, status},
    },
};

/// A key's state, if it has any and that is not lost.
pub(super) type Answer<T> = Result<Option<T>, StateLoss>;

/// A key, and what the application has said of its state.
type Answered<K, S> = (K, Answer<S>);

/// What a key's state was asked for.
pub(super) enum Reason {
    /// For the application that has taken over. Something may wait for it.
    Successor { is_awaited: bool },
    /// For another node, which takes the answer when it next looks.
    Node(Option<Answer<Vec<u8>>>),
}

pub(super) struct Ask {
    pub purpose: Reason,
    pub key: Box<[u8]>,
    tag: u64,
    at: Time,
}

/// The move of all that a displaced application has.
#[derive(Default)]
pub(super) struct Emptying {
    pub listing: Scan,
    /// Keys that it is known to have no state for.
    pub cleared: BTreeSet<u128>,
    pub moved: Moved,
    pub began: Time,
}

pub(super) struct KeepingApplication {
    /// Its flow.
    pub ticket: u64,
    pub heard: Time,
    pub is_attached: bool,
    pub asks: BTreeMap<u128, Ask>,
    pub drain: Emptying,
    /// The pages that it has been asked for, when, and each once it has come.
    pages: BTreeMap<u64, (Time, Option<Vec<u8>>)>,
    tags: u64,
    /// About the largest state that it has given lately.
    state_bytes: usize,
    /// What it was last told.
    says_lost: bool,
    live: Vec<u8>,
}

impl KeepingApplication {
    pub fn new(scene: &mut ShardScene, ticket: u64) -> KeepingApplication {
        let (asks, drain, pages, live) = Default::default();
        let (heard, state_bytes) = (scene.now, CREDIT_BYTES / 8);
        let (is_attached, says_lost) = (true, false);
        let new = KeepingApplication {
            ticket,
            heard,
            is_attached,
            asks,
            drain,
            pages,
            tags: 0,
            state_bytes,
            says_lost,
            live,
        };
        new.tell(scene, kind::RESET, 0, &[]);
        new
    }

    /// A flow that takes nothing more is closed, which [`KeepingApplication::is_gone`] sees.
    pub fn tell(&self, scene: &mut ShardScene, kind: u8, small: u8, parts: &[&[u8]]) {
        scene.scratch.clear();
        parts.iter().for_each(|part| scene.scratch.extend_from_slice(part));
        _ = scene.flows.tell(self.ticket, Frame { kind, small, body: scene.scratch });
    }

    pub fn set_lost(&mut self, scene: &mut ShardScene, is_lost: bool) {
        if std::mem::replace(&mut self.says_lost, is_lost) != is_lost {
            self.tell(scene, kind::LOST, is_lost.into(), &[]);
        }
    }

    pub fn set_live(&mut self, scene: &mut ShardScene, entries: impl Iterator<Item = u8> + Clone) {
        if !entries.clone().eq(self.live.iter().copied()) {
            self.live = entries.collect();
            self.tell(scene, kind::LIVE, 0, &[&self.live]);
        }
    }

    /// How many keys may be asked for at once, so that their states fit a bound.
    pub fn window(&self) -> usize {
        (CREDIT_BYTES / self.state_bytes.max(1)).clamp(1, GIVES_MAX)
    }

    /// Whether it has taken most of what it was sent.
    pub fn has_room(&self, scene: &ShardScene) -> bool {
        scene.flows.get(self.ticket).is_none_or(|flow| flow.stream.backlog() < CREDIT_BYTES)
    }

    pub fn ask(&mut self, scene: &mut ShardScene, (id, key): (Id, &[u8]), purpose: Reason) {
        self.tags += 1;
        self.tell(scene, kind::GIVE, key.len() as u8, &[&self.tags.to_le_bytes(), key]);
        self.asks
            .insert(id.upper(), Ask { purpose, key: key.into(), tag: self.tags, at: scene.now });
    }

    /// Reads a key's state, unless nobody wants it any more.
    pub fn read_state<'a>(
        &mut self,
        frame: Frame<'a>,
    ) -> Result<Option<Answered<Id, &'a [u8]>>, DropReason> {
        let mut fields = Fields(frame.body);
        let (tag, status) = (fields.u64()?, fields.u8()?);
        let (id, state) = (Id::of_key(fields.bytes(frame.small.into())?), fields.0);
        self.state_bytes = state.len().max(self.state_bytes - self.state_bytes / 16);
        let answer = match status {
            status::NOTHING => Ok(None),
            status::GIVEN if state.len() <= STATE_BYTES_MAX => Ok(Some(state)),
            status::GIVEN | status::TOO_LARGE => Err(StateLoss::TooLarge),
            status::FAILED => Err(StateLoss::Unsaved),
            _ => return Err(DropReason::Malformed),
        };
        Ok(self.asks.get(&id.upper()).filter(|ask| ask.tag == tag).map(|_| (id, answer)))
    }

    pub fn read_keys(&mut self, frame: Frame) -> Result<(), DropReason> {
        let mut fields = Fields(frame.body);
        let (tag, page) = (fields.u64()?, fields.0);
        read_page(page, &mut |_| {})?;
        self.pages.get_mut(&tag).into_iter().for_each(|asked| asked.1 = Some(page.into()));
        Ok(())
    }

    /// Turns the page if the next has come, and otherwise sees that it is asked for. Returns how
    /// many keys that had.
    pub fn list(
        &mut self,
        scene: &mut ShardScene,
        listing: &mut Scan,
        wanted: impl Fn(Id) -> bool,
    ) -> Option<usize> {
        let Some(tag) = listing.asked.filter(|tag| self.pages.contains_key(tag)) else {
            self.tags += 1;
            let words = [self.tags, listing.cursor()].map(u64::to_le_bytes);
            self.tell(scene, kind::LIST, 0, &[words.as_flattened()]);
            self.pages.insert(self.tags, (scene.now, None));
            listing.asked = Some(self.tags);
            return None;
        };
        let page = self.pages.get_mut(&tag)?.1.take()?;
        self.pages.remove(&tag);
        Some(listing.turn_page(wanted, |visit| read_page(&page, visit).expect("it was checked")))
    }

    /// Starts to move its state to a successor. Returns what it has answered for other nodes, which
    /// ask the successor now.
    pub fn displace(&mut self, now: Time) -> Vec<Answered<Box<[u8]>, Vec<u8>>> {
        (self.is_attached, self.drain) = (false, Emptying { began: now, ..Emptying::default() });
        let mut answers = Vec::new();
        self.asks.retain(|_, ask| {
            let purpose =
                std::mem::replace(&mut ask.purpose, Reason::Successor { is_awaited: true });
            let Reason::Node(Some(answer)) = purpose else { return true };
            answers.push((std::mem::take(&mut ask.key), answer));
            false
        });
        answers
    }

    /// Asks for more of its keys, and says whether it has given all.
    pub fn advance_drain(&mut self, scene: &mut ShardScene) -> bool {
        let mut listing = std::mem::take(&mut self.drain.listing);
        while self.asks.len() < self.window() {
            if let Some(key) = listing.next_key() {
                let id = Id::of_key(key);
                if !self.asks.contains_key(&id.upper()) {
                    self.ask(scene, (id, key), Reason::Successor { is_awaited: false });
                }
            } else if listing.is_done() || self.list(scene, &mut listing, |_| true).is_none() {
                break;
            }
        }
        self.drain.listing = listing;
        self.drain.listing.is_done() && self.asks.is_empty()
    }

    /// Whether it has been asked for state that is to go to whichever application is the handler.
    pub fn is_moving(&self) -> bool {
        self.asks.values().any(|ask| matches!(ask.purpose, Reason::Successor { .. }))
    }

    pub fn owes_answers(&self) -> bool {
        !self.asks.is_empty() || self.pages.values().any(|(_, page)| page.is_none())
    }

    /// Whether its state is past getting.
    pub fn is_gone(&mut self, scene: &ShardScene) -> bool {
        let is_old = |at: Time| scene.now >= at + BUSY_TIME_MAX;
        self.pages.retain(|_, (at, page)| page.is_none() || !is_old(*at));
        scene.flows.get(self.ticket).is_none()
            || self.owes_answers() && scene.now >= self.heard + DISPLACED_SILENCE
            || self.pages.values().any(|&(at, _)| is_old(at))
    }

    /// The keys that it has failed to give its successor in time.
    pub fn overdue(&self, now: Time) -> impl Iterator<Item = Box<[u8]>> {
        let asks = self.asks.values().filter(|ask| matches!(ask.purpose, Reason::Successor { .. }));
        asks.filter(move |ask| now >= ask.at + BUSY_TIME_MAX).map(|ask| ask.key.clone())
    }
}

/// Shows the keys of a page, and returns its cursor.
fn read_page(page: &[u8], visit: &mut dyn FnMut(&[u8])) -> Result<u64, DropReason> {
    let mut fields = Fields(page);
    let cursor = fields.u64()?;
    while let Ok(length) = fields.u8() {
        visit(fields.bytes(length.into())?);
    }
    Ok(cursor)
}
