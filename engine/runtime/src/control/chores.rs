//! Work that may block, which the control thread hands to threads of their own: looking names up,
//! saving hints and logging events.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
};

use crossbeam::channel::{self, Receiver, Sender};
use ringway_proto::control::{Actions, Event};
use xxhash_rust::xxh3::xxh3_64;

use super::{Handle, log::log};
use crate::{limits::EVENTS_MAX, resolver::Resolver, store::Store};

pub(crate) struct Chores {
    lookups: Sender<()>,
    hints: Sender<Vec<u8>>,
    unsaved: Receiver<Vec<u8>>,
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
        let (hints, unsaved) = channel::bounded(1);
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
        let to_save = unsaved.clone();
        let saver = spawn("hints", move || save(&store, to_save))?;
        let logger = spawn("log", move || unlogged.iter().for_each(|event| log(&event)))?;
        let _joined = [saver, logger].map(|thread| Joined(Some(thread)));
        Ok(Chores { lookups, hints, unsaved, events, _joined })
    }

    /// Passes on what `actions` has for these threads, and waits for none of them.
    pub(super) fn take_on(&self, actions: &mut Actions) {
        actions.events.iter().for_each(|event| _ = self.events.try_send(event.clone()));
        if actions.look_up_seeds {
            _ = self.lookups.try_send(());
        }
        if let Some(hints) = actions.hints.take() {
            // Older ones that still wait for the disk make way.
            _ = self.unsaved.try_recv();
            _ = self.hints.try_send(hints);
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
