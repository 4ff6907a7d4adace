#![allow(clippy::todo, unused_variables, missing_docs, dead_code)]
use std::{future::Future, net::SocketAddr, path::{Path, PathBuf}, pin::Pin, str::FromStr, task::{Context, Poll}, time::Duration};
use crate::*;

/// A gateway, written as `statsd=IP:PORT` or `bytes:OFFSET:LEN=IP:PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gateway {
    Statsd(SocketAddr),
    Bytes { offset: usize, len: usize, address: SocketAddr },
}
impl FromStr for Gateway {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Gateway, &'static str> { todo!() }
}
/// `$XDG_STATE_HOME/ringway`, or `~/.local/state/ringway`.
pub fn default_data_dir() -> Result<PathBuf, Error> { todo!() }
/// Reads a key file; failures are `Error::Setting` naming `key-file`.
pub fn read_keys(path: impl AsRef<Path>) -> Result<Keyring, Error> { todo!() }
/// Has the node that runs on `data_dir` recover its cluster, and waits for the end.
pub fn recover(data_dir: impl AsRef<Path>, generation: Option<u16>) -> Result<(), Error> { todo!() }
/// One finding of [`check_host`]. It is fine if `advice` is `None`.
#[derive(Clone, Debug)]
pub struct Check { pub name: &'static str, pub finding: String, pub advice: Option<String> }
/// Tries io_uring, offloads, buffers and limits on loopback.
pub fn check_host() -> Vec<Check> { todo!() }

pub trait Handler: 'static {
    fn handle(&mut self, message: Message<'_>);
    fn range_gained(&mut self, range: Range, epoch: Epoch) {}
    fn range_lost(&mut self, range: Range) {}
}
impl<F: FnMut(Message<'_>) + 'static> Handler for F {
    fn handle(&mut self, message: Message<'_>) { self(message) }
}
pub struct Message<'a>(&'a [u8]);
impl<'a> Message<'a> {
    pub fn key(&self) -> &'a [u8] { todo!() }
    pub fn payload(&self) -> &'a [u8] { todo!() }
    pub fn epoch(&self) -> Epoch { todo!() }
    pub fn is_request(&self) -> bool { todo!() }
    pub fn reply(self, payload: impl AsRef<[u8]>) { todo!() }
    pub fn reply_later(self) -> Responder { todo!() }
}
pub struct Responder;
impl Responder {
    pub fn reply(self, payload: impl Into<Vec<u8>>) { todo!() }
}

/// Send + Sync. Dropping it leaves gracefully and waits.
pub struct Node;
impl Node {
    pub fn builder() -> Builder { Builder::new() }
    pub fn addresses(&self) -> &Addresses { todo!() }
    /// The back end in use.
    pub fn io(&self) -> Io { todo!() }
    /// Blocks until the node serves the keys at its ID.
    pub fn wait_ready(&self, timeout: Duration) -> Result<(), Error> { todo!() }
    /// Fails only with `Error::Stopped`, as do the next four.
    pub fn status(&self) -> Result<Status, Error> { todo!() }
    pub fn members(&self) -> Result<Vec<Member>, Error> { todo!() }
    pub fn owner(&self, key: impl AsRef<[u8]>) -> Result<Option<Member>, Error> { todo!() }
    pub fn metrics(&self) -> Result<Metrics, Error> { todo!() }
    /// Starts with a `RangeGained` for each range served now.
    pub fn events(&self) -> Result<Events, Error> { todo!() }
    pub fn is_live(&self) -> bool { todo!() }
    pub fn set_keys(&self, keys: Keyring) -> Result<(), Error> { todo!() }
    /// Reads the key file again. On an error the old keys stay.
    pub fn reload_keys(&self) -> Result<(), Error> { todo!() }
    pub fn recover(&self, generation: Option<u16>) -> Result<(), Error> { todo!() }
    /// A cloneable in-process client.
    pub fn client(&self) -> Client { todo!() }
    pub fn send(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Result<(), RequestError> { todo!() }
    pub fn request(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Result<Reply, RequestError> { todo!() }
    /// Starts a graceful leave and returns at once.
    pub fn start_leaving(&self) { todo!() }
    /// Leaves gracefully and waits for the end.
    pub fn leave(&self) -> Result<(), Error> { todo!() }
    /// Stops at once, as a crash would.
    pub fn abort(&self) { todo!() }
    /// Blocks until the node has stopped.
    pub fn wait(&self) -> Result<(), Error> { todo!() }
    /// How the node ended, or `None` if it still runs after `timeout` (which may be zero).
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<(), Error>> { todo!() }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply { pub payload: Vec<u8>, pub owner: Name, pub epoch: Epoch, pub hops: u8 }
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    #[error("no reply came in time")]
    Timeout,
}
impl RequestError {
    /// A short snake_case name.
    pub fn name(&self) -> &'static str { todo!() }
}
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    /// Needed for a client port that is not on loopback.
    pub keys: Option<Keyring>,
    /// Refuse any other cluster.
    pub cluster: Option<ClusterId>,
}
#[derive(Clone)]
pub struct Client;
impl Client {
    pub fn connect(address: SocketAddr) -> Result<Client, Error> { todo!() }
    pub fn connect_with(address: SocketAddr, options: ClientOptions) -> Result<Client, Error> { todo!() }
    /// The default is 5 s.
    pub fn with_timeout(self, timeout: Duration) -> Client { todo!() }
    pub fn send(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Result<(), RequestError> { todo!() }
    pub fn request(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Result<Reply, RequestError> { todo!() }
    pub fn send_async(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Pending<()> { todo!() }
    /// The request leaves at once, so many can be in flight without an executor.
    pub fn request_async(&self, key: impl AsRef<[u8]>, payload: impl AsRef<[u8]>) -> Pending<Reply> { todo!() }
}
/// A `Send + 'static` future that can also be waited for.
pub struct Pending<T>(std::marker::PhantomData<T>);
impl<T> Pending<T> {
    pub fn wait(self) -> Result<T, RequestError> { todo!() }
}
impl<T> Future for Pending<T> {
    type Output = Result<T, RequestError>;
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> { todo!() }
}
pub(crate) fn start(builder: Builder) -> Result<Node, Error> { todo!() }
