//! A client's end of a node's client port, plain or sealed.

use std::{
    io,
    net::{Shutdown, SocketAddr, UdpSocket},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use ringway_proto::{
    Session, Time,
    data::shard_of,
    seal::{ClientSeal, FromNode, HEADER_BYTES, TAG_BYTES},
    wire::client::{
        Command, Notice, {self},
    },
};
use socket2::SockRef;

use super::calls::{Caller, Calls};
use crate::{
    ClientOptions, ClusterId, Failure, Id, Keyring, RequestError,
    io::{clock, hop_limit, socket},
    keys::random,
    limits::{GREETING_INTERVAL, QUIET_TIME, SOCKET_BUFFER_BYTES, UDP_BYTES_MAX},
    timer,
};

/// Ends the reading thread when the last clone of a client goes.
pub(super) struct Remote(Arc<Link>);

struct Link {
    socket: UdpSocket,
    address: SocketAddr,
    pin: Option<ClusterId>,
    state: Mutex<State>,
}

struct State {
    seal: Option<ClientSeal>,
    calls: Calls,
    /// The node's shards and cluster, as it last gave them.
    info: Option<(u8, Option<ClusterId>)>,
    /// When the node was last heard, unless it must be greeted before anything more is sent.
    heard: Option<Time>,
    greeted: Time,
    /// What the last greeting met with in place of an answer.
    trouble: Option<RequestError>,
    datagram: Vec<u8>,
    closed: bool,
}

impl Remote {
    pub(super) fn connect(
        address: SocketAddr,
        options: ClientOptions,
        deadline: Time,
    ) -> Result<Remote, RequestError> {
        let address = socket::canonical(address);
        if options.keys.is_none() && !address.ip().is_loopback() {
            let why = "a client port that is not on loopback needs the cluster key".into();
            return Err(RequestError::Refused { address, why });
        }
        let remote =
            Remote::open(address, options).map_err(|error| unreachable(address, &error))?;
        let link = &remote.0;
        loop {
            let (mut state, now) = (link.state(), clock::now());
            match (state.info, state.trouble.take()) {
                (Some((_, Some(cluster))), _) if link.pin.is_some_and(|pin| pin != cluster) => {
                    return Err(Failure::WrongCluster.into());
                }
                (Some(_), _) => break,
                (None, Some(trouble)) => return Err(trouble),
                (None, None) if now >= deadline => return Err(link.silence(&state)),
                (None, None) => link.greet(&mut state, now),
            }
            drop(state);
            thread::sleep(Duration::from_micros(500));
        }
        Ok(remote)
    }

    fn open(address: SocketAddr, options: ClientOptions) -> io::Result<Remote> {
        let socket = UdpSocket::bind(socket::local_for(address))?;
        socket.connect(address)?;
        SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        let session = Session(u64::from_ne_bytes(random()));
        let state = Mutex::new(State {
            seal: options.keys.map(|keys| ClientSeal::new(session, &keys)),
            calls: Calls::new(),
            info: None,
            heard: None,
            greeted: Time::ZERO,
            trouble: None,
            datagram: Vec::new(),
            closed: false,
        });
        let link = Arc::new(Link { socket, address, pin: options.cluster, state });
        let remote = Remote(link.clone());
        timer::start()?;
        thread::Builder::new().name("ringway-client".into()).spawn(move || link.read())?;
        Ok(remote)
    }

    pub(super) fn set_keys(&self, keys: &Keyring) {
        if let Some(seal) = &mut self.0.state().seal {
            seal.set_keys(keys);
        }
    }

    pub(super) fn submit(
        &self,
        key: &[u8],
        payload: &[u8],
        caller: Option<Caller>,
    ) -> Result<(), RequestError> {
        let link = &*self.0;
        let (state, now) = (&mut *link.state(), clock::now());
        let quiet = match state.heard {
            Some(heard) if state.seal.is_some() => now - heard,
            Some(_) => Duration::ZERO,
            None => Duration::MAX,
        };
        if quiet >= QUIET_TIME {
            link.greet(state, now);
        }
        if quiet >= 2 * QUIET_TIME {
            return Err(state.trouble.take().unwrap_or_else(|| link.silence(state)));
        }
        let [within, message] = match caller {
            None => [None, Some(Command::Send { key, payload })],
            Some(caller) => state.calls.request(now, caller, key, payload).ok_or(Failure::Busy)?,
        };
        let shard = shard_of(Id::of_key(key), state.info.map_or(1, |(shards, _)| shards));
        link.transmit(
            state,
            shard,
            [link.pin.map(Command::Pin), within, message].into_iter().flatten(),
        )
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.0.state().closed = true;
        _ = SockRef::from(&self.0.socket).shutdown(Shutdown::Read);
    }
}

fn unreachable(address: SocketAddr, error: &io::Error) -> RequestError {
    let why = match error.kind() {
        io::ErrorKind::ConnectionRefused => "nothing listens on that port".into(),
        _ => error.to_string(),
    };
    RequestError::Unreachable { address, why }
}

impl Link {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn silence(&self, state: &State) -> RequestError {
        let why = match state.seal {
            Some(_) => "it is down, or that is not its client port, or its keys differ",
            None => "it is down, or that is not its client port, or the port needs the cluster key",
        };
        RequestError::Unreachable { address: self.address, why: why.into() }
    }

    fn greet(&self, state: &mut State, now: Time) {
        if now - state.greeted < GREETING_INTERVAL {
            return;
        }
        state.greeted = now;
        let sent = match &state.seal {
            Some(seal) => {
                self.socket.send(&seal.hello()).map(drop).map_err(|e| self.lost(state, &e))
            }
            None => self.transmit(state, 0, [Command::Hello]),
        };
        state.trouble = sent.err().or(state.trouble.take());
    }

    /// The kernel reports that an earlier datagram found nobody. That proves nothing about the
    /// requests in flight, so they wait on; new ones wait until the node answers a greeting.
    fn lost(&self, state: &mut State, error: &io::Error) -> RequestError {
        state.heard = None;
        unreachable(self.address, error)
    }

    fn transmit<'a>(
        &self,
        state: &mut State,
        shard: u8,
        commands: impl IntoIterator<Item = Command<'a>>,
    ) -> Result<(), RequestError> {
        if !self.address.ip().is_loopback() {
            // As between nodes, this keeps a network card from joining different shards' datagrams.
            let socket = SockRef::from(&self.socket);
            _ = match self.address {
                SocketAddr::V4(_) => socket.set_ttl_v4(hop_limit(shard)),
                SocketAddr::V6(_) => socket.set_unicast_hops_v6(hop_limit(shard)),
            };
        }
        let State { seal, datagram, .. } = state;
        datagram.clear();
        datagram.resize(if seal.is_some() { HEADER_BYTES } else { 0 }, 0);
        datagram.extend(client::header(shard));
        commands.into_iter().try_for_each(|command| command.encode(datagram))?;
        if let Some(seal) = seal {
            datagram.extend([0; TAG_BYTES]);
            seal.seal(shard, datagram).map_err(|_| Failure::Retry)?;
        }
        self.socket.send(&state.datagram).map(drop).map_err(|error| self.lost(state, &error))
    }

    fn read(&self) {
        let mut buffer = vec![0; UDP_BYTES_MAX];
        let mut ended = Vec::new();
        loop {
            let received = self.socket.recv(&mut buffer);
            let mut state = self.state();
            let body = match received {
                _ if state.closed => return,
                Ok(len) => self.open(&mut state, &mut buffer[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => {
                    state.trouble = Some(self.lost(&mut state, &error));
                    continue;
                }
            };
            for notice in body.into_iter().flat_map(client::notices).flatten() {
                (state.heard, state.trouble) = (Some(clock::now()), None);
                match notice {
                    Notice::Info(info) => state.info = Some((info.shards.max(1), info.cluster)),
                    Notice::Reply(client::Reply { id, .. }) | Notice::Failed { id, .. } => {
                        ended.push(state.calls.remove(id));
                    }
                    _ => {}
                }
            }
            // Waking a caller may run its code, which may call this client again.
            drop(state);
            let results =
                body.into_iter().flat_map(client::notices).filter_map(|notice| match notice {
                    Ok(Notice::Reply(reply)) => Some(Ok(reply)),
                    Ok(Notice::Failed { failure, .. }) => Some(Err(failure)),
                    _ => None,
                });
            for (caller, result) in ended.drain(..).zip(results) {
                if let Some(caller) = caller {
                    caller.complete(result);
                }
            }
        }
    }

    /// The plain form of a datagram, if it is not part of the handshake.
    fn open<'a>(&self, state: &mut State, datagram: &'a mut [u8]) -> Option<&'a [u8]> {
        let Some(seal) = &mut state.seal else { return Some(datagram) };
        match seal.open(datagram).ok()? {
            FromNode::Body(body) => return Some(body),
            FromNode::Welcome => state.trouble = self.transmit(state, 0, [Command::Hello]).err(),
            FromNode::HelloAgain => {
                state.heard = None;
                self.greet(state, clock::now());
            }
            FromNode::Refused(refusal) => {
                let (address, why) = (self.address, refusal.to_string());
                (state.heard, state.trouble) = (None, Some(RequestError::Refused { address, why }));
            }
        }
        None
    }
}
