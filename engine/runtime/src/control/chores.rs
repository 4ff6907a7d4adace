//! Work that may block, which the control thread hands to threads of their own: looking names up,
//! saving the state and the hints, and logging events.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
};

use crossbeam::channel::{self, Receiver, Sender};
use ringway_proto::control::{Actions, Hints};

use super::{Handle, log::log};
use crate::{Event, limits::EVENTS_MAX, resolver::Resolver, store::Store};

pub(crate) struct Chores {
    lookups: Sender<()>,
    states: Sender<Vec<u8>>,
    hints: Sender<Hints>,
    unsaved: Receiver<Hints>,
    events: Sender<Event>,
    /// After the senders, whose end ends these threads.
    _joined: [Joined; 3],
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
        let (hints, unsaved) = channel::bounded(1);
        let (events, unlogged) = channel::bounded::<Event>(EVENTS_MAX);
        let (states, unstored) = channel::bounded(1);
        let (disk, told) = (store.clone(), control.clone());
        let keeper = spawn("state", move || keep(&disk, unstored, &told))?;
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
        let to_save = unsaved.clone();
        let saver = spawn("hints", move || save(&store, to_save))?;
        let logger = spawn("log", move || unlogged.iter().for_each(|event| log(&event)))?;
        let _joined = [keeper, saver, logger].map(|thread| Joined(Some(thread)));
        Ok(Chores { lookups, states, hints, unsaved, events, _joined })
    }

    /// Has `event` logged, unless the log has fallen far behind.
    pub(super) fn log(&self, event: Event) {
        _ = self.events.try_send(event);
    }

    /// Passes on what `actions` has for these threads, and waits for none of them.
    pub(super) fn take_on(&self, actions: &mut Actions) {
        if actions.look_up_seeds {
            _ = self.lookups.try_send(());
        }
        if let Some(state) = actions.state.take() {
            // There is room, since the node asks for one write at a time.
            _ = self.states.send(state);
        }
        if let Some(hints) = actions.hints.take() {
            // Older ones that still wait for the disk make way.
            _ = self.unsaved.try_recv();
            _ = self.hints.try_send(hints);
        }
    }
}

fn keep(store: &Store, unstored: Receiver<Vec<u8>>, control: &Handle) {
    let mut was_stored = true;
    for state in unstored {
        let outcome = store.sync_state(&state);
        match (std::mem::replace(&mut was_stored, outcome.is_ok()), &outcome) {
            (true, Err(error)) => tracing::warn!("{error}; the node has no vote until it can"),
            (false, Ok(())) => tracing::info!("the node's state can be saved again"),
            _ => {}
        }
        control.tell(move |control, now| {
            control.node.handle_stored(now, outcome.is_ok());
            // A node that serves goes on, and one that never could says why.
            if let Some(error) = outcome.err().filter(|_| control.node.awaits_store()) {
                _ = control.shared.failure.set(error);
            }
        });
    }
}

fn save(store: &Store, unsaved: Receiver<Hints>) {
    let (mut saved, mut failing) = (None, false);
    for hints in unsaved {
        let digest = hints.write_to(io::sink()).ok();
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
