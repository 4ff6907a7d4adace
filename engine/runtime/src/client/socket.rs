//! A [`Connection`]'s way to the network.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use ringway_proto::{
    Time,
    client::{Connection, ConnectionConfig, Listener},
};

use super::targets::Targets;
use crate::{
    ClientOptions, RequestError,
    io::{Outgoing, caller_socket::CallerSocket, clock, hop_limit_of_lane, poller, socket},
    keys::random,
    resolver,
    timer::Descriptor,
};

/// The socket and the name lookups of one [`Connection`].
///
/// A turn is [`ClientSocket::receive`], any submits, [`Connection::flush`], [`ClientSocket::send`],
/// and [`ClientSocket::wait`] until [`Connection::due`].
pub struct ClientSocket {
    socket: CallerSocket,
    targets: Targets,
}

impl ClientSocket {
    /// Takes addresses as [`Client::connect_any`](crate::Client::connect_any) does, and blocks
    /// while it looks names up. It sends nothing.
    pub fn open<T>(
        addresses: impl IntoIterator<Item = impl ToString>,
        options: &ClientOptions,
    ) -> Result<(ClientSocket, Connection<T>), RequestError> {
        let texts = addresses.into_iter().map(|address| address.to_string());
        ClientSocket::towards(Targets::new(texts, Arc::new(resolver::ask_system))?, options)
    }

    pub(crate) fn towards<T>(
        targets: Targets,
        options: &ClientOptions,
    ) -> Result<(ClientSocket, Connection<T>), RequestError> {
        let connection = Connection::new(ConnectionConfig {
            addresses: targets.addresses(),
            keys: options.keys.clone(),
            cipher: options.cipher,
            pin: options.cluster,
            entropy: random(),
            is_direct: !options.through_home,
        })?;
        let is_sealed = options.keys.is_some();
        let socket = CallerSocket::bind(targets.local_address(is_sealed), !is_sealed)
            .map_err(|error| RequestError::no_socket(targets.addresses()[0], &error))?;
        Ok((ClientSocket { socket, targets }, connection))
    }

    /// Blocks until a node has answered.
    pub fn greet<T>(
        &mut self,
        connection: &mut Connection<T>,
        timeout: Duration,
        listener: &mut impl Listener<T>,
    ) -> Result<(), RequestError> {
        let deadline = clock::now() + timeout;
        loop {
            let now = clock::now();
            self.receive(now, connection, listener);
            if let Poll::Ready(greeted) = connection.poll_connect(now, deadline) {
                return Ok(greeted?);
            }
            connection.flush(now, listener);
            self.send(connection);
            self.wait(connection.due().min(deadline) - now);
        }
    }

    /// Sends what [`Connection::flush`] has prepared.
    pub fn send<T>(&mut self, connection: &mut Connection<T>) {
        if !connection.sendings().is_empty() {
            self.socket.send(connection.sendings().iter().map(|sending| Outgoing {
                segment: sending.segment_bytes,
                hop_limit: hop_limit_of_lane(sending.shard),
                ..Outgoing::single(0, sending.to, &sending.bytes)
            }));
            connection.clear_sendings();
            self.socket.refusals().for_each(|to| connection.receive_refusal(to));
        }
        if let Some(addresses) = self.targets.take_change() {
            connection.set_addresses(addresses);
        }
        if connection.take_wish_to_resolve() {
            self.targets.look_up();
        }
    }

    /// Reads one batch without blocking, and counts its datagrams. If more wait, the descriptor
    /// stays readable.
    pub fn receive<T>(
        &mut self,
        now: Time,
        connection: &mut Connection<T>,
        listener: &mut impl Listener<T>,
    ) -> usize {
        let count = self.socket.read(|from, bytes| connection.receive(now, from, bytes, listener));
        self.socket.refusals().for_each(|to| connection.receive_refusal(to));
        count
    }

    /// Waits until there is something to read. False after `timeout` or a signal.
    pub fn wait(&self, timeout: Duration) -> bool {
        poller::wait_readable(self.as_fd(), timeout)
    }

    /// How many reads the receive buffer has had no room for.
    pub fn kernel_drops(&self) -> u64 {
        socket::total_drops(self.socket.socket())
    }

    /// The receive buffer that the kernel granted.
    pub fn buffer_bytes(&self) -> usize {
        self.socket.socket().recv_buffer_size().unwrap_or(0) / 2
    }

    /// Whether to use segmentation offload, where the kernel has it. It is on by default.
    pub fn set_gso(&mut self, on: bool) {
        self.socket.set_gso(on);
    }

    pub(super) fn descriptor(&self) -> Descriptor {
        self.socket.socket().clone()
    }
}

impl AsFd for ClientSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.socket().as_fd()
    }
}

impl AsRawFd for ClientSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
