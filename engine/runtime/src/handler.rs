//! The application's side of a node.

use std::{fmt, sync::Arc};

use ringway_proto::{
    Keys,
    data::{Delivery, Outcome, Token},
};

use crate::{Client, Epoch, Failure, Id, Keeper, Range, RequestError, mailbox::Mailbox};

/// Handles the messages that one shard owns. Any `FnMut(Message)` is a handler.
///
/// All messages for a key go to one shard, so a handler keeps per-key state without locks. Give
/// the node that state through [`Handler::keeper`], or use [`stateful`](crate::stateful), and it moves
/// with its keys.
///
/// **If it panics,** that request fails with [`Failure::HandlerFailed`], and the
/// same handler gets the next message, with its state as the panic left it.
///
/// **If it is slow,** the other keys of its shard wait, and so does the traffic that enters or
/// crosses the node through that shard. Leases, membership and the other shards go on. Hand slow
/// work to another thread with [`Message::reply_later`].
pub trait Handler: 'static {
    /// Handles one message. A request that it does not answer gets an empty reply.
    fn handle(&mut self, message: Message<'_>);

    /// The node serves `range` under `epoch` from now on. It comes before the first such message.
    /// If the node served those keys under a lower epoch, another may have served them since.
    fn range_gained(&mut self, _range: Range, _epoch: Epoch) {}

    /// The node no longer serves `range`, so state for its keys is stale, unless the keeper has it.
    /// It comes after the last such message. A key is in the range if
    /// `range.contains(Id::of_key(key))`.
    fn range_lost(&mut self, _range: Range) {}

    /// The state that moves with its keys. A handler has a keeper always or never.
    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        None
    }

    /// Whether it keeps nothing for its keys, or only what it can load again. Keys are moved for
    /// balance only if it says so, or has a keeper. [`stateless`] says so for a closure.
    fn is_stateless(&self) -> bool {
        false
    }
}

/// A handler that keeps nothing for its keys, so that they may be moved for balance.
///
/// ```
/// use ringway::{Message, Node, stateless};
///
/// let builder = Node::builder().handler(|_shard| stateless(|it: Message| it.reply("pong")));
/// ```
pub fn stateless(handle: impl FnMut(Message<'_>) + 'static) -> impl Handler {
    Stateless(handle)
}

struct Stateless<F>(F);

impl<F: FnMut(Message<'_>) + 'static> Handler for Stateless<F> {
    #[inline]
    fn handle(&mut self, message: Message<'_>) {
        (self.0)(message);
    }

    fn is_stateless(&self) -> bool {
        true
    }
}

impl<F: FnMut(Message<'_>) + 'static> Handler for F {
    #[inline]
    fn handle(&mut self, message: Message<'_>) {
        self(message);
    }
}

/// A message at the owner of its key. Its bytes are borrowed from the receive buffer.
pub struct Message<'a> {
    pub(crate) delivery: &'a Delivery<'a>,
    pub(crate) reply: &'a mut Vec<u8>,
    pub(crate) outcome: &'a mut Outcome,
    pub(crate) shard: &'a Surroundings,
}

/// What a handler can reach from its shard.
pub(crate) struct Surroundings {
    pub mailbox: Arc<Mailbox>,
    pub client: Client,
    /// The keys that may have had state which is gone.
    pub lost: Keys,
}

impl<'a> Message<'a> {
    /// The key, of up to 255 bytes.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.delivery.key
    }

    /// The payload, of up to 1 MiB.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.delivery.payload
    }

    /// The key's fencing token, which rises whenever its owner changes. Give it to any store that
    /// must refuse the writes of an earlier owner.
    #[inline]
    pub fn epoch(&self) -> Epoch {
        self.delivery.epoch
    }

    /// For a key that has no state here: whether it may have had some. That is so for every key of
    /// a range whose owner has ever crashed, since nobody knows which of them had any.
    pub fn is_state_lost(&self) -> bool {
        self.shard.lost.contains(Id::of_key(self.key()))
    }

    /// Whether anybody waits for a reply.
    #[inline]
    pub fn is_request(&self) -> bool {
        self.delivery.is_request
    }

    /// Whether every node's handler gets this message, by [`Client::broadcast`]. The node need not
    /// own its key.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        self.delivery.is_broadcast
    }

    /// The client that sent it, to push to, if that has called [`Client::pushes`].
    #[inline]
    pub fn caller(&self) -> Option<Caller> {
        self.delivery.caller.map(Caller)
    }

    /// [`Client::push`] under this message's key. It never blocks.
    pub fn push(&self, to: Caller, payload: impl AsRef<[u8]>) -> Result<(), RequestError> {
        self.client().push(to, self.key(), payload)
    }

    /// The same as [`Node::client`](crate::Node::client).
    #[inline]
    pub fn client(&self) -> &'a Client {
        &self.shard.client
    }

    /// Replies now, with up to 1 MiB. The reply leaves only if the node still holds the key.
    #[inline]
    pub fn reply(self, payload: impl AsRef<[u8]>) {
        if self.delivery.is_request {
            self.reply.extend_from_slice(payload.as_ref());
        }
    }

    /// Puts the reply off. It may come from any thread within 5 s. If the key moves meanwhile, its
    /// next owner starts no call for it until then.
    pub fn reply_later(self) -> Responder {
        *self.outcome = Outcome::Later;
        Responder {
            mailbox: self.shard.mailbox.clone(),
            token: self.delivery.token,
            outcome: (!self.delivery.is_request).then(Vec::new).ok_or(Failure::HandlerFailed),
        }
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.delivery.fmt(f)
    }
}

/// Names a client, for pushes. It is good on every node of the cluster for as long as that client
/// lives, so it can be stored with a key's state and move with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller([u8; 16]);

impl Caller {
    /// The form to store.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// Reads what [`Caller::to_bytes`] gave.
    pub const fn from_bytes(bytes: [u8; 16]) -> Caller {
        Caller(bytes)
    }
}

/// The right to answer one message, from any thread. If it is dropped unused, the request fails
/// with [`Failure::HandlerFailed`].
#[must_use = "dropping it fails the request"]
pub struct Responder {
    mailbox: Arc<Mailbox>,
    token: Token,
    outcome: Result<Vec<u8>, Failure>,
}

impl Responder {
    /// Replies, without blocking. The reply leaves only if the node still holds the key under the
    /// message's epoch.
    pub fn reply(mut self, payload: impl Into<Vec<u8>>) {
        self.outcome = Ok(payload.into());
    }

    /// Fails the message by name, and counts it as `handler_failed`. The name must be true: the
    /// client sends again after [`Failure::Busy`] and [`Failure::Retry`].
    pub fn fail(mut self, failure: Failure) {
        self.outcome = Err(failure);
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.mailbox
            .answers
            .push((self.token, std::mem::replace(&mut self.outcome, Ok(Vec::new()))));
        self.mailbox.bell.ring();
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Responder").field(&self.token).finish()
    }
}
