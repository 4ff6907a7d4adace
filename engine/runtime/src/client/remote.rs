//! The socket and the reading thread that drive a [`Connection`].

use std::{
    io,
    net::{Shutdown, SocketAddr, UdpSocket},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    task::Poll,
    thread,
    time::Duration,
};

use ringway_proto::{
    Session, Time,
    client::{CallError, Connection, ConnectionConfig, Socket},
};
use socket2::SockRef;

use super::calls::{Caller, owned};
use crate::{
    ClientOptions, Keyring,
    io::{clock, hop_limit, socket},
    keys::random,
    limits::{SOCKET_BUFFER_BYTES, UDP_BYTES_MAX},
    timer,
};

/// Ends the reading thread when the last clone of a client goes.
pub(super) struct Remote(Arc<Link>);

struct Link {
    socket: UdpSocket,
    address: SocketAddr,
    connection: Mutex<Connection<Caller>>,
    closed: AtomicBool,
}

impl Remote {
    pub(super) fn connect(
        address: SocketAddr,
        options: ClientOptions,
        deadline: Time,
    ) -> Result<Remote, CallError> {
        let address = socket::canonical(address);
        let connection = Connection::new(ConnectionConfig {
            address,
            keys: options.keys,
            pin: options.cluster,
            session: Session(u64::from_ne_bytes(random())),
            random: u64::from_ne_bytes(random()),
        })?;
        let remote = Remote::open(address, connection)
            .map_err(|error| CallError::Unreachable(address, error.to_string()))?;
        loop {
            let greeted =
                remote.0.connection().poll_connect(clock::now(), deadline, &mut &*remote.0);
            match greeted {
                Poll::Ready(result) => return result.map(|()| remote),
                Poll::Pending => thread::sleep(Duration::from_micros(500)),
            }
        }
    }

    fn open(address: SocketAddr, connection: Connection<Caller>) -> io::Result<Remote> {
        let socket = UdpSocket::bind(socket::local_for(address))?;
        socket.connect(address)?;
        SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        let (connection, closed) = (connection.into(), false.into());
        let link = Arc::new(Link { socket, address, connection, closed });
        let remote = Remote(link.clone());
        timer::start()?;
        thread::Builder::new().name("ringway-client".into()).spawn(move || link.read())?;
        Ok(remote)
    }

    pub(super) fn set_keys(&self, keys: &Keyring) {
        self.0.connection().set_keys(keys);
    }

    pub(super) fn submit(
        &self,
        key: &[u8],
        payload: &[u8],
        caller: Option<Caller>,
    ) -> Result<(), CallError> {
        self.0.connection().submit(clock::now(), key, payload, caller, &mut &*self.0)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.0.closed.store(true, Ordering::Release);
        _ = SockRef::from(&self.0.socket).shutdown(Shutdown::Read);
    }
}

impl Socket for &Link {
    fn send(&mut self, shard: u8, datagram: &[u8]) -> io::Result<()> {
        if !self.address.ip().is_loopback() {
            // As between nodes, this keeps a network card from joining different shards' datagrams.
            let socket = SockRef::from(&self.socket);
            _ = match self.address {
                SocketAddr::V4(_) => socket.set_ttl_v4(hop_limit(shard)),
                SocketAddr::V6(_) => socket.set_unicast_hops_v6(hop_limit(shard)),
            };
        }
        self.socket.send(datagram).map(drop)
    }
}

impl Link {
    fn connection(&self) -> MutexGuard<'_, Connection<Caller>> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self) {
        let mut buffer = vec![0; UDP_BYTES_MAX];
        let mut ended = Vec::new();
        loop {
            match self.socket.recv(&mut buffer) {
                _ if self.closed.load(Ordering::Acquire) => return,
                Ok(len) => self.connection().receive(
                    clock::now(),
                    &mut buffer[..len],
                    &mut &*self,
                    |caller, result| ended.push((caller, owned(result))),
                ),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.connection().receive_error(&error),
            }
            // Only now that the lock is free: waking a caller may run code that calls this client.
            ended.drain(..).for_each(|(caller, outcome)| caller.tell(outcome));
        }
    }
}
