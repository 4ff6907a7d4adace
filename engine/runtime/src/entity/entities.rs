//! Which entities a node has.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use tokio::runtime::Handle;

use super::{
    ENTITIES_DEFAULT, Entity, Store,
    handler::EntityHandler,
    instance::{Make, Object},
    shard::{Link, Surroundings},
    store::AnyStore,
};
use crate::{Builder, Consistency, Error, Message, Node};

type OnBroadcast = dyn Fn(Message<'_>) + Send + Sync;

/// The kinds of entity that a node has, and their store. Give every node the same.
#[must_use = "nothing runs before `start`"]
pub struct Entities {
    kinds: Vec<(Box<str>, Box<Make>)>,
    others: Option<Box<Make>>,
    pub(super) store: Option<Box<dyn AnyStore>>,
    pub(super) limit: usize,
    pub(super) on_broadcast: Option<Box<OnBroadcast>>,
}

fn erase<E: Entity>(make: impl Fn() -> E + Send + Sync + 'static) -> Box<Make> {
    Box::new(move || -> Box<dyn Object> { Box::new(make()) })
}

impl Default for Entities {
    fn default() -> Entities {
        let limit = ENTITIES_DEFAULT;
        Entities { kinds: Vec::new(), others: None, store: None, limit, on_broadcast: None }
    }
}

impl Entities {
    /// No kind yet. A key of no kind fails with [`Failure::UnknownKind`](crate::Failure).
    pub fn new() -> Entities {
        Entities::default()
    }

    /// `make` gives the entity of every key that no [`Entities::kind`] takes.
    pub fn of<E: Entity>(make: impl Fn() -> E + Send + Sync + 'static) -> Entities {
        Entities { others: Some(erase(make)), ..Entities::new() }
    }

    /// `make` gives the entity of each key that starts with `name` and a colon.
    pub fn kind<E: Entity>(
        mut self,
        name: &str,
        make: impl Fn() -> E + Send + Sync + 'static,
    ) -> Entities {
        self.kinds.push((name.into(), erase(make)));
        self
    }

    /// Loads each entity before its first turn, and saves it before each reply.
    pub fn store(self, store: impl Store) -> Entities {
        Entities { store: Some(Box::new(store)), ..self }
    }

    /// With this many entities, the node fails new keys with
    /// [`Failure::TooManyEntities`](crate::Failure). It still takes those that move to it.
    pub fn limit(self, limit: usize) -> Entities {
        Entities { limit, ..self }
    }

    /// Takes broadcasts, which belong to no entity. It runs on a shard's thread, like a
    /// [`Handler`](crate::Handler).
    pub fn on_broadcast(self, handle: impl Fn(Message<'_>) + Send + Sync + 'static) -> Entities {
        Entities { on_broadcast: Some(Box::new(handle)), ..self }
    }

    /// Starts `node` with these entities as its handler. They run on the current tokio runtime,
    /// which needs its timers enabled, so stop the node with [`Node::leave_async`].
    pub fn start(self, node: Builder) -> Result<Node, Error> {
        let refuse = |problem: String| Error::setting("entities", problem);
        let runtime = Handle::try_current().map_err(|error| refuse(error.to_string()))?;
        if self.kinds.is_empty() && self.others.is_none() {
            return Err(refuse("there is no kind of entity".into()));
        }
        for (index, (name, _)) in self.kinds.iter().enumerate() {
            if name.contains(':') {
                return Err(refuse(format!("the kind {name:?} has a colon in its name")));
            } else if self.kinds[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(refuse(format!("there are two kinds named {name:?}")));
            }
        }
        if self.store.is_some() && node.consistency == Consistency::Available {
            let problem = "a store of entities needs epochs, which an available cluster lacks";
            return Err(Error::setting("consistency", problem));
        }
        let link = Arc::new(OnceLock::new());
        let surroundings = Arc::new(Surroundings::new(self, runtime, link.clone()));
        let node = node.handler(move |_shard| EntityHandler::new(surroundings.clone())).start()?;
        link.get_or_init(|| Link::to(&node));
        Ok(node)
    }

    pub(super) fn maker(&self, key: &[u8]) -> Option<&Make> {
        let is_of = |name: &str| matches!(key.strip_prefix(name.as_bytes()), Some([b':', ..]));
        let named = self.kinds.iter().find(|(name, _)| is_of(name)).map(|(_, make)| make);
        named.or(self.others.as_ref()).map(|make| &**make)
    }
}

impl fmt::Debug for Entities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds: Vec<_> = self.kinds.iter().map(|(name, _)| name).collect();
        f.debug_struct("Entities").field("kinds", &kinds).finish_non_exhaustive()
    }
}
