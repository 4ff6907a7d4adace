//! An entity of any kind with its timers, and the envelope in which both move and are stored.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    task::Poll,
    time::Duration,
};

use super::{Entity, Result, Row, Turn, store::Boxed, timers::Timers};
use crate::Epoch;

/// An envelope's first byte.
pub(super) mod form {
    /// The timers follow, and then what the entity saved.
    pub const WHOLE: u8 = 1;
    /// A store holds the entity. The time of its earliest timer follows.
    pub const STORED: u8 = 2;
}

/// What a turn is for.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Message(&'a [u8]),
    Timer(&'a str),
}

/// Any [`Entity`].
pub(super) trait Object: Send {
    fn take<'a>(&'a mut self, input: Input<'a>, turn: &'a mut Turn) -> Boxed<'a, Vec<u8>>;
    fn save(&self) -> Vec<u8>;
    fn restore(&mut self, state: &[u8]) -> Result;
    fn expires_after(&self) -> Option<Duration>;
}

impl<E: Entity> Object for E {
    fn take<'a>(&'a mut self, input: Input<'a>, turn: &'a mut Turn) -> Boxed<'a, Vec<u8>> {
        Box::pin(catch_async(async move {
            match input {
                Input::Message(payload) => self.handle(payload, turn).await,
                Input::Timer(name) => self.on_timer(name, turn).await.map(|()| Vec::new()),
            }
        }))
    }

    fn save(&self) -> Vec<u8> {
        Entity::save(self)
    }

    fn restore(&mut self, state: &[u8]) -> Result {
        Entity::restore(self, state)
    }

    fn expires_after(&self) -> Option<Duration> {
        Entity::expires_after(self)
    }
}

/// Makes the entities of one kind.
pub(super) type Make = dyn Fn() -> Box<dyn Object> + Send + Sync;

pub(super) struct Instance {
    pub object: Box<dyn Object>,
    pub timers: Timers,
    /// What the store holds, and under which epoch, once it has been loaded.
    pub stored: Option<(Epoch, Row)>,
}

impl Instance {
    /// A new entity, or the one in `envelope`.
    pub fn new(make: &Make, envelope: Option<&[u8]>) -> Result<Box<Instance>> {
        let mut object = catch(make)?;
        let timers = match envelope {
            None => Timers::default(),
            Some(envelope) => {
                let parts = envelope.strip_prefix(&[form::WHOLE]).and_then(Timers::decode);
                let (timers, state) = parts.ok_or("its state is not that of an entity")?;
                catch(|| object.restore(state))??;
                timers
            }
        };
        Ok(Box::new(Instance { object, timers, stored: None }))
    }

    /// Appends the envelope.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result {
        let state = catch(|| self.object.save())?;
        out.push(form::WHOLE);
        self.timers.encode(out);
        out.extend(state);
        Ok(())
    }
}

/// Turns a panic in a user's code into an error. The panic hook has shown its message.
pub(super) fn catch<T>(code: impl FnOnce() -> T) -> Result<T> {
    Ok(catch_unwind(AssertUnwindSafe(code)).or(Err("it panicked"))?)
}

pub(super) async fn catch_async<T>(code: impl Future<Output = Result<T>>) -> Result<T> {
    let mut code = pin!(code);
    poll_fn(|context| {
        catch(|| code.as_mut().poll(context)).unwrap_or_else(|error| Poll::Ready(Err(error)))
    })
    .await
}
