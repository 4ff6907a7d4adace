//! Work that may block, which the control thread hands to threads of their own: looking names up,
//! saving hints and logging events.

use std::{
    io,
    sync::Arc,
    thread::{
        JoinHandle, {self},
    },
};

use crossbeam::channel::{
    Receiver, Sender, {self},
};
use ringway_proto::{
    Time,
    control::{Event, Node},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{Handle, log::log};
use crate::{
    limits::{CHORE_INTERVAL, EVENTS_MAX, REFRESH_INTERVAL},
    resolver::Resolver,
    store::Store,
};

pub(crate) struct Chores {
    /// When [`Chores::run`] next has something to do.
    pub due: Time,
    refresh_due: Time,
    members_changed: bool,
    /// A leaver's view shrinks, and what it saved before is the better hint.
    leaving: bool,
    lookups: Sender<()>,
    hints: Sender<Vec<u8>>,
    events: Sender<Event>,
    /// After the senders, whose end ends these threads.
    _joined: [Joined; 2],
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(format!("ringway-{name}")).spawn(work)
}

impl Chores {
    pub(crate) fn start(
        store: Arc<Store>,
        mut resolver: Resolver,
        control: Handle,
    ) -> io::Result<Chores> {
        let (lookups, wanted) = channel::bounded(1);
        let (hints, unsaved) = channel::bounded(2);
        let (events, unlogged) = channel::bounded::<Event>(EVENTS_MAX);
        if resolver.has_names() {
            // Nobody waits for this thread to end, since a lookup cannot be interrupted.
            spawn("resolve", move || {
                for () in wanted {
                    resolver.refresh(|seeds| {
                        control.tell(|control, now| control.node.set_seeds(now, seeds))
                    });
                    let names = resolver.unresolved();
                    control.tell(|control, now| control.node.set_unresolved(now, names));
                }
            })?;
        }
        let saver = spawn("hints", move || save(&store, unsaved))?;
        let logger = spawn("log", move || unlogged.iter().for_each(|event| log(&event)))?;
        Ok(Chores {
            due: Time::ZERO,
            refresh_due: Time::ZERO,
            members_changed: false,
            leaving: false,
            lookups,
            hints,
            events,
            _joined: [saver, logger].map(|thread| Joined(Some(thread))),
        })
    }

    pub(super) fn note(&mut self, event: &Event) {
        self.members_changed |= matches!(event, Event::MemberJoined(_) | Event::MemberLeft(_));
        _ = self.events.try_send(event.clone());
    }

    /// Starts what is due, and says whether anything was.
    pub(super) fn run(&mut self, now: Time, node: &Node) -> bool {
        if now < self.due {
            return false;
        }
        self.due = now + CHORE_INTERVAL;
        let refresh = now >= self.refresh_due;
        if refresh {
            self.refresh_due = now + REFRESH_INTERVAL;
        }
        let status = node.status(now);
        // A node that is alone may be one of several that have yet to find each other.
        if refresh || status.unready.is_some() || status.leaves.is_empty() {
            _ = self.lookups.try_send(());
        }
        // Outside the ring a node knows less than it last saved.
        if (refresh || self.members_changed) && status.intent.is_some() && !self.leaving {
            self.members_changed = self.hints.try_send(node.save_hints()).is_err();
        }
        true
    }

    pub(super) fn save_last_hints(&mut self, node: &Node) {
        if !std::mem::replace(&mut self.leaving, true) {
            _ = self.hints.try_send(node.save_hints());
        }
    }
}

fn save(store: &Store, unsaved: Receiver<Vec<u8>>) {
    let (mut saved, mut failing) = (None, false);
    for hints in unsaved {
        let digest = Some(xxh3_64(&hints));
        if digest == saved {
            continue;
        }
        match store.save_hints(&hints) {
            Ok(()) => (saved, failing) = (digest, false),
            Err(error) if !std::mem::replace(&mut failing, true) => {
                tracing::warn!(
                    "cannot save the routing table in {:?}, so a restart may take longer: {error}",
                    store.path
                );
            }
            Err(_) => {}
        }
    }
}
