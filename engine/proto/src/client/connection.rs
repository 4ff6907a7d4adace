//! A client's end of a node's client port, plain or sealed.

use std::{io, net::SocketAddr, task::Poll, time::Duration};

use super::{CallError, Calls, Requester, check_size};
use crate::{
    ClusterId, Id, Session, Time,
    data::shard_of,
    limits::client::{GREETING_INTERVAL, QUIET_TIME},
    seal::{Cipher, ClientSeal, FromNode, Keyring, TAG_BYTES},
    support::{Backoff, Retry},
    wire::client::{self, Command, Failure, Notice, Reply},
};

/// The way to one client port.
pub trait Socket {
    /// Sends a datagram that is meant for `shard`. An error means that it has not left.
    fn send(&mut self, shard: u8, datagram: &[u8]) -> io::Result<()>;
}

/// What a [`Connection`] starts from.
pub struct ConnectionConfig {
    /// The client port.
    pub address: SocketAddr,
    /// Seals all traffic.
    pub keys: Option<Keyring>,
    /// Refuses any other cluster.
    pub pin: Option<ClusterId>,
    /// Fresh from the system's random generator.
    pub session: Session,
    /// As in [`Calls::new`].
    pub random: u64,
}

/// Talks to one client port, through restarts of its node. It has no timer: it greets only when
/// it is asked to send.
pub struct Connection<C> {
    address: SocketAddr,
    pin: Option<ClusterId>,
    seal: Option<ClientSeal>,
    calls: Calls<C>,
    /// The node's shards and cluster, as it last gave them.
    info: Option<(u8, Option<ClusterId>)>,
    /// When the node was last heard, unless it must be greeted before anything more is sent.
    heard: Option<Time>,
    greetings: Retry,
    /// What the last greeting met with in place of an answer.
    trouble: Option<CallError>,
    datagram: Vec<u8>,
}

impl<C: Requester> Connection<C> {
    /// Refuses to talk in the clear to another host.
    pub fn new(config: ConnectionConfig) -> Result<Connection<C>, CallError> {
        let ConnectionConfig { address, keys, pin, session, random } = config;
        if keys.is_none() && !address.ip().is_loopback() {
            let why = "a client port that is not on loopback needs the cluster key";
            return Err(CallError::Refused(address, why.into()));
        }
        Ok(Connection {
            address,
            pin,
            seal: keys.map(|keys| ClientSeal::new(session, &keys, Cipher::default())),
            calls: Calls::new(random),
            info: None,
            heard: None,
            greetings: Retry::new(Time::ZERO, Backoff::steady(GREETING_INTERVAL)),
            trouble: None,
            datagram: Vec::new(),
        })
    }

    /// Greets the node until it has answered for the first time, or `deadline` has come. Call it
    /// again after each datagram, and after [`GREETING_INTERVAL`].
    pub fn poll_connect(
        &mut self,
        now: Time,
        deadline: Time,
        socket: &mut impl Socket,
    ) -> Poll<Result<(), CallError>> {
        Poll::Ready(match (self.info, self.trouble.take()) {
            (Some((_, Some(cluster))), _) if self.pin.is_some_and(|pin| pin != cluster) => {
                Err(Failure::WrongCluster.into())
            }
            (Some(_), _) => Ok(()),
            (None, Some(trouble)) => Err(trouble),
            (None, None) if now >= deadline => Err(self.silence()),
            (None, None) => {
                self.greet(now, socket);
                return Poll::Pending;
            }
        })
    }

    /// Replaces the keys, if the connection is sealed.
    pub fn set_keys(&mut self, keys: &Keyring) {
        if let Some(seal) = &mut self.seal {
            seal.set_keys(keys);
        }
    }

    /// Makes one attempt: a request if there is a `caller`, and otherwise a message that gets no
    /// reply. After an error it has not left.
    pub fn submit(
        &mut self,
        now: Time,
        key: &[u8],
        payload: &[u8],
        caller: Option<C>,
        socket: &mut impl Socket,
    ) -> Result<(), CallError> {
        check_size(key, payload)?;
        let quiet = match self.heard {
            Some(heard) if self.seal.is_some() => now - heard,
            Some(_) => Duration::ZERO,
            None => Duration::MAX,
        };
        if quiet >= QUIET_TIME {
            self.greet(now, socket);
        }
        if quiet >= 2 * QUIET_TIME {
            return Err(self.trouble.take().unwrap_or_else(|| self.silence()));
        }
        let [within, message] = match caller {
            None => [None, Some(Command::Send { key, payload })],
            Some(caller) => self.calls.request(now, caller, key, payload).or(Err(Failure::Busy))?,
        };
        let shard = shard_of(Id::of_key(key), self.info.map_or(1, |(shards, _)| shards));
        self.transmit(shard, &[self.pin.map(Command::Pin), within, message], socket)
    }

    /// Takes a datagram from the node, and gives `ended` each attempt that it answers.
    pub fn receive(
        &mut self,
        now: Time,
        datagram: &mut [u8],
        socket: &mut impl Socket,
        mut ended: impl FnMut(C, Result<Reply<'_>, Failure>),
    ) {
        let Some(body) = self.open(now, datagram, socket) else { return };
        for notice in client::notices(body).flatten() {
            (self.heard, self.trouble) = (Some(now), None);
            let (id, result) = match notice {
                Notice::Reply(reply) => (reply.id, Ok(reply)),
                Notice::Failed { id, failure } => (id, Err(failure)),
                Notice::Info(info) => {
                    self.info = Some((info.shards.max(1), info.cluster));
                    continue;
                }
                _ => continue,
            };
            if let Some(caller) = self.calls.remove(id) {
                ended(caller, result);
            }
        }
    }

    /// Takes the error that the socket gave in place of a datagram.
    pub fn receive_error(&mut self, error: &io::Error) {
        self.trouble = Some(self.lost(error));
    }

    /// The plain form of a datagram, if it is not part of the handshake.
    fn open<'a>(
        &mut self,
        now: Time,
        datagram: &'a mut [u8],
        socket: &mut impl Socket,
    ) -> Option<&'a [u8]> {
        let Some(seal) = &mut self.seal else { return Some(datagram) };
        match seal.open(datagram).ok()? {
            FromNode::Body(_, body) => return Some(body),
            FromNode::Welcome => self.trouble = self.ask_for_info(socket).err(),
            FromNode::HelloAgain | FromNode::Resumed => {
                self.heard = None;
                self.greet(now, socket);
            }
            FromNode::Refused(refusal) => {
                self.heard = None;
                self.trouble = Some(CallError::Refused(self.address, refusal.to_string()));
            }
        }
        None
    }

    fn greet(&mut self, now: Time, socket: &mut impl Socket) {
        if self.greetings.poll(now) {
            let sent = match &mut self.seal {
                Some(seal) => socket.send(0, &seal.hello()).map_err(|error| self.lost(&error)),
                None => self.ask_for_info(socket),
            };
            self.trouble = sent.err().or(self.trouble.take());
        }
    }

    fn ask_for_info(&mut self, socket: &mut impl Socket) -> Result<(), CallError> {
        self.transmit(0, &[Some(Command::Hello)], socket)
    }

    fn transmit(
        &mut self,
        shard: u8,
        commands: &[Option<Command<'_>>],
        socket: &mut impl Socket,
    ) -> Result<(), CallError> {
        let Connection { seal, datagram, .. } = self;
        datagram.clear();
        datagram.resize(seal.as_ref().map_or(0, |seal| seal.overhead().0), 0);
        datagram.extend(client::header(shard));
        commands.iter().flatten().try_for_each(|command| command.encode(datagram))?;
        if let Some(seal) = seal {
            datagram.extend([0; TAG_BYTES]);
            seal.seal(shard, datagram).map_err(|_| Failure::Retry)?;
        }
        socket.send(shard, datagram).map_err(|error| self.lost(&error))
    }

    /// The kernel reports that an earlier datagram found nobody. That proves nothing about the
    /// requests in flight, so they wait on; new ones wait until the node answers a greeting.
    fn lost(&mut self, error: &io::Error) -> CallError {
        self.heard = None;
        let why = match error.kind() {
            io::ErrorKind::ConnectionRefused => "nothing listens on that port".into(),
            _ => error.to_string(),
        };
        CallError::Unreachable(self.address, why)
    }

    fn silence(&self) -> CallError {
        let why = match self.seal {
            Some(_) => "it is down, or that is not its client port, or its keys differ",
            None => "it is down, or that is not its client port, or the port needs the cluster key",
        };
        CallError::Unreachable(self.address, why.into())
    }
}
