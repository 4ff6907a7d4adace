//! Sending and requesting, through a node in this process or a client port. The decisions are the
//! core's [`Connection`]; this gives it a socket, a clock, and callers on any thread.

mod backlog;
mod batch;
mod hub;
mod link;
mod outcome;
mod pending;
mod pushes;
mod replies;
mod rota;
mod slots;
pub(crate) mod socket;
pub(crate) mod targets;
mod way;

use std::{cell::Cell, fmt, future::ready, io, net::SocketAddr, sync::Arc, time::Duration};

use ringway_proto::{
    client::{Call, CallKind, Connection},
    limits::client::TIMEOUT_DEFAULT,
};

pub(crate) use self::hub::flush_handlers_calls;
use self::{
    batch::Feeder,
    hub::Hub,
    link::{Ends, Tag},
    pending::Ticket,
    slots::{Content, Outcome},
    socket::ClientSocket,
    way::Way,
};
pub use self::{
    outcome::{Reply, RequestError},
    pending::Pending,
    pushes::{Push, PushError, Pushes},
    replies::{Replies, ReplyRef},
};
use crate::{
    Caller, Cipher, ClusterId, Failure, Keyring,
    mailbox::{Mailbox, Post},
    worker::on_shard_thread,
};

/// How to talk to a client port. It may gain fields, so end a literal with `..Default::default()`.
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    /// Client keys or cluster keys, which seal all traffic and let the client go straight to each
    /// key's owner. A client port that is not bound to loopback demands them.
    pub keys: Option<Keyring>,
    /// Refuses any other cluster, such as one founded anew at the same address.
    pub cluster: Option<ClusterId>,
    /// How long the greeting may take, and each call after it. The default is 5 s.
    pub timeout: Option<Duration>,
    /// What the keys seal with.
    pub cipher: Cipher,
    /// Sends everything through the node that it has greeted, and never to an owner's data port.
    pub through_home: bool,
}

/// Sends messages into a cluster. It is cheap to clone, and any thread may use it. Calls that are
/// ready together share datagrams and system calls, so a program should share one client.
///
/// Lost datagrams are sent again, and no handler runs twice for one call. After an error for which
/// [`RequestError::may_have_been_handled`] holds, the caller decides.
///
/// Dropping the last clone waits, for at most 5 s, until its one-way messages are confirmed.
#[derive(Clone)]
pub struct Client {
    handle: Arc<Handle>,
    timeout: Duration,
}

/// The clones' hold on their hub, which calls in progress may outlast.
struct Handle(Arc<Hub>);

impl Drop for Handle {
    fn drop(&mut self) {
        _ = self.0.confirm_sends(TIMEOUT_DEFAULT);
        self.0.linger();
    }
}

impl Client {
    fn new(way: Way, connection: Connection<Tag>, timeout: Duration) -> io::Result<Client> {
        Ok(Client { handle: Arc::new(Handle(Hub::new(way, connection)?)), timeout })
    }

    pub(crate) fn in_process(shards: &[Arc<Mailbox>], post: Arc<Post>) -> io::Result<Client> {
        let (way, connection) = Way::in_process(shards, post);
        Client::new(way, connection, TIMEOUT_DEFAULT)
    }

    /// Greets the node at a client port on loopback. The client outlives restarts of that node.
    pub fn connect(address: SocketAddr) -> Result<Client, RequestError> {
        Client::connect_with(address, ClientOptions::default())
    }

    /// As [`Client::connect`], with keys or other options.
    pub fn connect_with(
        address: SocketAddr,
        options: ClientOptions,
    ) -> Result<Client, RequestError> {
        Client::connect_any([address], options)
    }

    /// Greets the first node that answers among up to 64 client ports, and turns to another when
    /// that falls silent. Each is an address, `HOST:PORT`, or either without a port for 7410.
    /// Names are looked up again whenever no node answers.
    pub fn connect_any(
        addresses: impl IntoIterator<Item = impl ToString>,
        options: ClientOptions,
    ) -> Result<Client, RequestError> {
        Client::greet(ClientSocket::open(addresses, &options)?, &options)
    }

    pub(crate) fn greet(
        (mut socket, mut connection): (ClientSocket, Connection<Tag>),
        options: &ClientOptions,
    ) -> Result<Client, RequestError> {
        let timeout = options.timeout.unwrap_or(TIMEOUT_DEFAULT);
        socket.greet(&mut connection, timeout, &mut Ends::default())?;
        let home = connection.home().expect("a node has answered").address;
        Client::new(Way::Socket(socket), connection, timeout)
            .map_err(|error| RequestError::no_socket(home, &error))
    }

    /// How long a call may take, retries included. The default is 5 s. A request that
    /// is still queued shortly before then fails with `Busy`, and is never handled.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Client {
        Client { timeout, ..self }
    }

    /// Replaces the keys of a sealed client and all its clones, for a key rotation.
    pub fn set_keys(&self, keys: &Keyring) {
        let mut state = self.hub().lock();
        state.link.set_keys(keys);
        state.serve();
    }

    /// Sends a message that gets no reply. `Ok` means that it has left, not that it has arrived;
    /// the client goes on to repair its loss. In a handler it never blocks: `Ok` then means that
    /// the message is queued, and it fails with `Busy` if there is no room.
    pub fn send(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), RequestError> {
        self.tell(self.call(CallKind::Send, key.as_ref(), payload.as_ref()), Content::Abandoned(1))
    }

    /// Sends a request and blocks until its reply. A handler must not call this.
    pub fn request(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<Reply, RequestError> {
        self.block(self.call(CallKind::Request, key.as_ref(), payload.as_ref()))
    }

    /// [`Client::send`] as a future.
    pub fn send_async(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Pending<()> {
        if on_shard_thread() {
            return Pending::new(ready(self.send(key, payload)));
        }
        self.start(self.call(CallKind::Send, key.as_ref(), payload.as_ref()), without_reply)
    }

    /// [`Client::request`] as a future. The request leaves whether or not it is awaited, so many
    /// can be in flight before the first is.
    #[inline]
    pub fn request_async(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Pending<Reply> {
        self.start(self.call(CallKind::Request, key.as_ref(), payload.as_ref()), |outcome| outcome)
    }

    /// Makes a request for each key and payload, and blocks until all have ended. It allocates
    /// nothing for each, and keeps thousands in flight. Each has the whole timeout from when it is
    /// drawn. In a handler they all fail with [`RequestError::WouldDeadlock`].
    pub fn request_many(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Replies {
        if on_shard_thread() {
            return Replies::all_failed(pairs.into_iter().count(), RequestError::WouldDeadlock);
        }
        Feeder::new(self.hub(), self.timeout, pairs.into_iter()).wait()
    }

    /// [`Client::request_many`] as a future. It draws the pairs only while it is awaited.
    pub fn request_many_async<I, K, P>(
        &self,
        pairs: I,
    ) -> impl Future<Output = Replies> + use<I, K, P>
    where
        I: IntoIterator<Item = (K, P)>,
        K: AsRef<[u8]>,
        P: AsRef<[u8]>,
    {
        Feeder::new(self.hub(), self.timeout, pairs.into_iter()).run()
    }

    /// Blocks until every one-way message of this client and its clones has reached its owner, for
    /// at most the timeout. It fails with [`RequestError::SendsLost`] if some have not since the
    /// last call.
    pub fn confirm_sends(&self) -> Result<(), RequestError> {
        self.hub().confirm_sends(self.timeout)?;
        match self.hub().lock().link.take_lost_sends() {
            0 => Ok(()),
            lost => Err(RequestError::SendsLost(lost)),
        }
    }

    /// Gives a message to the handler of every shard of every node, and blocks until all have
    /// handled it. A client key does not allow it. In a handler it returns once the message is queued.
    pub fn broadcast(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), RequestError> {
        let call = self.call(CallKind::Broadcast, key.as_ref(), payload.as_ref());
        self.tell(call, Content::Abandoned(1))
    }

    /// [`Client::broadcast`] as a future.
    pub fn broadcast_async(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Pending<()> {
        self.start(self.call(CallKind::Broadcast, key.as_ref(), payload.as_ref()), without_reply)
    }

    /// The pushes that reach this client from now on, so call it before the request that
    /// subscribes. Each stream gets every push.
    pub fn pushes(&self) -> Pushes {
        Pushes::new(self.hub().clone())
    }

    /// Pushes to a [`Message::caller`](crate::Message::caller), and blocks until the push is on its
    /// last leg. It fails with [`Failure::NoListener`] if that client has gone, or takes no pushes.
    ///
    /// In a handler it returns once the push is queued. If that push finds nobody, the next one to
    /// the same caller fails.
    pub fn push(
        &self,
        to: Caller,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), RequestError> {
        self.as_push(to, key.as_ref(), payload.as_ref(), |call| {
            self.tell(call, Content::UnheededPush(to))
        })?
    }

    /// [`Client::push`] as a future.
    pub fn push_async(
        &self,
        to: Caller,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Pending<()> {
        self.as_push(to, key.as_ref(), payload.as_ref(), |call| self.start(call, without_reply))
            .unwrap_or_else(|failure| Pending::new(ready(Err(failure.into()))))
    }

    #[inline]
    fn hub(&self) -> &Arc<Hub> {
        &self.handle.0
    }

    #[inline]
    fn call<'a>(&self, kind: CallKind, key: &'a [u8], payload: &'a [u8]) -> Call<'a> {
        Call { kind, key, payload, timeout: self.timeout }
    }

    /// Gives `make` the call that carries a push.
    fn as_push<T>(
        &self,
        to: Caller,
        key: &[u8],
        payload: &[u8],
        make: impl FnOnce(Call<'_>) -> T,
    ) -> Result<T, Failure> {
        thread_local! {
            static BODY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
        }
        ringway_proto::client::check_size(key, payload)?;
        let mut body = BODY.try_with(Cell::take).unwrap_or_default();
        body.clear();
        body.push(key.len() as u8);
        body.extend_from_slice(key);
        body.extend_from_slice(payload);
        let made = make(self.call(CallKind::Push, &to.to_bytes(), &body));
        _ = BODY.try_with(|kept| kept.set(body));
        Ok(made)
    }

    #[inline]
    fn start<T>(
        &self,
        call: Call<'_>,
        finish: fn(Outcome) -> Result<T, RequestError>,
    ) -> Pending<T> {
        let hub = self.hub();
        let slot = hub.start(&mut hub.lock(), call, Content::Open(None));
        Pending::of_call(Ticket::new(hub.clone(), slot), finish)
    }

    fn block(&self, call: Call<'_>) -> Outcome {
        if on_shard_thread() {
            return Err(RequestError::WouldDeadlock);
        }
        let mut state = self.hub().lock();
        let slot = state.link.ends.slots.open(Content::Open(None));
        state.link.submit(call, slot, 0);
        self.hub().wait(state, slot).link.ends.slots.take(slot).outcome()
    }

    /// Blocks until the call has ended. A handler only queues it, and leaves its end to `unheeded`.
    fn tell(&self, call: Call<'_>, unheeded: Content) -> Result<(), RequestError> {
        if !on_shard_thread() {
            return without_reply(self.block(call));
        }
        let mut state = self.hub().lock();
        state.link.check_unheeded(&call, &unheeded)?;
        self.hub().start(&mut state, call, unheeded);
        Ok(())
    }
}

fn without_reply(outcome: Outcome) -> Result<(), RequestError> {
    outcome.map(drop)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
