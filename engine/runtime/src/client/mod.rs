//! Sending and requesting, through a node in this process or a client port.

pub(crate) mod calls;
mod outcome;
mod remote;

use std::{
    fmt,
    future::{Future, ready},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_executor::block_on;
use ringway_proto::{
    client::{Attempts, CallError, check_size},
    data::shard_of,
    limits::client::TIMEOUT_DEFAULT,
};

pub use self::outcome::{Reply, RequestError};
use self::{calls::Caller, remote::Remote};
use crate::{
    ClusterId, Failure, Id, Keyring,
    io::clock,
    mailbox::{Letter, Shared},
    timer,
    worker::on_shard_thread,
};

/// How to talk to a client port. It may gain fields, so end a literal with `..Default::default()`.
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    /// Seals all traffic. A client port that is not bound to loopback demands it.
    pub keys: Option<Keyring>,
    /// Refuses any other cluster, such as one founded anew at the same address.
    pub cluster: Option<ClusterId>,
    /// How long the greeting may take, and each call after it. The default is 5 s.
    pub timeout: Option<Duration>,
}

#[derive(Clone)]
enum Transport {
    Local(Arc<Shared>),
    Remote(Arc<Remote>),
}

/// Sends messages into a cluster. It is cheap to clone, and any thread may use it.
///
/// Delivery is at most once. A request is sent again only when the cluster has said that it was
/// not handled, so after a [`RequestError::Timeout`] the caller decides.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    timeout: Duration,
}

impl Client {
    pub(crate) fn local(shared: Arc<Shared>) -> Client {
        Client { transport: Transport::Local(shared), timeout: TIMEOUT_DEFAULT }
    }

    /// Greets the node at a client port on loopback. The client outlives restarts of that node.
    pub fn connect(address: SocketAddr) -> Result<Client, RequestError> {
        Client::connect_with(address, ClientOptions::default())
    }

    /// As [`Client::connect`], with keys or a pinned cluster.
    pub fn connect_with(
        address: SocketAddr,
        options: ClientOptions,
    ) -> Result<Client, RequestError> {
        let timeout = options.timeout.unwrap_or(TIMEOUT_DEFAULT);
        let remote = Remote::connect(address, options, clock::now() + timeout)?;
        Ok(Client { transport: Transport::Remote(Arc::new(remote)), timeout })
    }

    /// How long a call may take, retries included. The default is 5 s. A request that
    /// is still queued shortly before then fails with `Busy`, and is never handled.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Client {
        Client { timeout, ..self }
    }

    /// Replaces the keys of a sealed client and all its clones, for a key rotation.
    pub fn set_keys(&self, keys: &Keyring) {
        if let Transport::Remote(remote) = &self.transport {
            remote.set_keys(keys);
        }
    }

    /// Sends a message that gets no reply. `Ok` means that it has left, not that it has arrived.
    /// It blocks only while the node has no room; in a handler it then fails with `Busy` instead.
    pub fn send(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<(), RequestError> {
        let (key, payload) = (key.as_ref(), payload.as_ref());
        match self.transport.submit(key, payload, None) {
            Err(error) if error.is_transient() && !on_shard_thread() => {
                self.send_async(key, payload).wait()
            }
            result => Ok(result?),
        }
    }

    /// Sends a request and blocks until its reply. A handler must not call this.
    pub fn request(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Result<Reply, RequestError> {
        if on_shard_thread() {
            return Err(RequestError::WouldDeadlock);
        }
        self.request_async(key, payload).wait()
    }

    /// [`Client::send`] as a future. Where order matters, wait for each before starting the next.
    pub fn send_async(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Pending<()> {
        self.call(key.as_ref(), payload.as_ref(), |transport, key, payload, _| {
            ready(transport.submit(key, payload, None))
        })
    }

    /// [`Client::request`] as a future. The request leaves at once, so many can be in flight
    /// before the first is awaited.
    pub fn request_async(
        &self,
        key: impl AsRef<[u8]>,
        payload: impl AsRef<[u8]>,
    ) -> Pending<Reply> {
        self.call(key.as_ref(), payload.as_ref(), |transport, key, payload, attempts| {
            let (caller, outcome) = Caller::new(attempts.start_by());
            let sent = transport.submit(key, payload, Some(caller));
            async move {
                sent?;
                let outcome = timer::before(attempts.give_up(), outcome).await;
                outcome.ok_or(CallError::Timeout)?.unwrap_or(Err(CallError::Stopped))
            }
        })
    }

    /// Makes the first attempt now, and more for as long as they prove that nothing was handled.
    fn call<T, F>(
        &self,
        key: &[u8],
        payload: &[u8],
        attempt: fn(&Transport, &[u8], &[u8], Attempts) -> F,
    ) -> Pending<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, CallError>> + Send + 'static,
    {
        if let Err(error) = check_size(key, payload) {
            return Pending(Box::pin(ready(Err(error.into()))));
        }
        let transport = self.transport.clone();
        let mut attempts = Attempts::new(clock::now(), self.timeout);
        let mut current = attempt(&transport, key, payload, attempts);
        let (key, payload) = (key.to_vec(), payload.to_vec());
        Pending(Box::pin(async move {
            loop {
                match current.await {
                    Ok(value) => return Ok(value),
                    Err(error) => timer::until(attempts.retry(clock::now(), error)?).await,
                }
                current = attempt(&transport, &key, &payload, attempts);
            }
        }))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

impl Transport {
    /// Hands one message over, without waiting.
    fn submit(&self, key: &[u8], payload: &[u8], caller: Option<Caller>) -> Result<(), CallError> {
        let shared = match self {
            Transport::Remote(remote) => return remote.submit(key, payload, caller),
            Transport::Local(shared) => shared,
        };
        check_size(key, payload)?;
        let shard = shard_of(Id::of_key(key), shared.shards.len() as u8);
        let mailbox = &shared.shards[usize::from(shard)];
        let open = || if mailbox.closed.get().is_none() { Ok(()) } else { Err(CallError::Stopped) };
        open()?;
        let letter = Letter { key: key.into(), payload: payload.into(), caller };
        mailbox.letters.push(letter).map_err(|_| Failure::Busy)?;
        mailbox.bell.ring();
        open()
    }
}

/// A call in progress, to await under any executor. Dropping it gives up the answer, but does not
/// take the call back.
#[must_use = "a call is retried, and its outcome seen, only while it is awaited"]
pub struct Pending<T, E = RequestError>(
    pub(crate) Pin<Box<dyn Future<Output = Result<T, E>> + Send>>,
);

impl<T> Pending<T> {
    /// Blocks until the call has ended. A handler must not call this.
    pub fn wait(mut self) -> Result<T, RequestError> {
        if !on_shard_thread() {
            return block_on(self);
        }
        match self.0.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(RequestError::WouldDeadlock),
        }
    }
}

impl<T, E> Future for Pending<T, E> {
    type Output = Result<T, E>;
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(context)
    }
}

impl<T, E> fmt::Debug for Pending<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
