//! What carries a client's datagrams: a socket, or the queues of a node in this process.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use ringway_proto::{
    Time,
    client::{Connection, ConnectionConfig, Listener},
    wire::client::HEADER_BYTES,
};

use super::socket::ClientSocket;
use crate::{
    keys::random,
    limits::RECEIVE_BATCH,
    mailbox::{Mailbox, Post},
    timer::Descriptor,
};

/// What the connection knows a node in this process by. Nothing is ever sent there.
pub(super) const IN_PROCESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

pub(super) enum Way {
    Socket(ClientSocket),
    Queues { shards: Box<[Arc<Mailbox>]>, post: Arc<Post> },
}

impl Way {
    pub(super) fn in_process<T>(shards: &[Arc<Mailbox>], post: Arc<Post>) -> (Way, Connection<T>) {
        let connection = Connection::new(ConnectionConfig {
            addresses: vec![IN_PROCESS],
            keys: None,
            cipher: Default::default(),
            pin: None,
            entropy: random(),
            is_direct: false,
        });
        (Way::Queues { shards: shards.into(), post }, connection.expect("loopback needs no key"))
    }

    /// It is readable while [`Way::receive`] has something to do.
    pub(super) fn descriptor(&self) -> Descriptor {
        match self {
            Way::Socket(socket) => socket.descriptor(),
            Way::Queues { post, .. } => post.clone(),
        }
    }

    /// False once the node in this process has begun to stop.
    #[inline]
    pub(super) fn takes_calls(&self) -> bool {
        match self {
            Way::Socket(_) => true,
            Way::Queues { shards, .. } => shards[0].closed.get().is_none(),
        }
    }

    pub(super) fn send<T>(&mut self, connection: &mut Connection<T>) {
        // A stopping node stays while packets pass, and confirmations of pushes may never cease.
        if !self.takes_calls() && connection.open_calls() == 0 {
            return connection.clear_sendings();
        }
        let (shards, post) = match self {
            Way::Socket(socket) => return socket.send(connection),
            Way::Queues { shards, post } => (shards, post),
        };
        for sending in connection.sendings() {
            let mailbox = &shards[usize::from(sending.shard) % shards.len()];
            for datagram in sending.bytes.chunks(sending.segment_bytes) {
                let mut letter = post.buffer();
                letter.extend_from_slice(&datagram[HEADER_BYTES..]);
                // The connection repairs the loss.
                _ = mailbox.letters.push(letter);
            }
            mailbox.bell.ring();
        }
        connection.clear_sendings();
    }

    /// Takes one batch of what has arrived, and says whether any more can come.
    pub(super) fn receive<T>(
        &mut self,
        now: Time,
        connection: &mut Connection<T>,
        listener: &mut impl Listener<T>,
    ) -> bool {
        match self {
            Way::Socket(socket) => {
                socket.receive(now, connection, listener);
                true
            }
            Way::Queues { post, .. } => post.collect(RECEIVE_BATCH, |datagram| {
                connection.receive(now, IN_PROCESS, datagram, listener);
            }),
        }
    }
}
