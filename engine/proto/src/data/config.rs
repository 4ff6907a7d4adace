//! What a shard is told when it starts.

use std::{net::SocketAddr, time::Duration};

use crate::{
    data::gateway::Gateway,
    limits::{DATAGRAM_BYTES_DEFAULT, shard::*},
    seal::{Cipher, Versions},
};

/// Who handles the messages that a node owns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Handling {
    /// An application that attaches on the client port. Until one does, there is no handler.
    #[default]
    Attached,
    /// [`Host::handle`](super::Host::handle).
    InProcess,
}

/// The settings of one shard. Sizes are bounds: memory is taken only when it is needed.
#[derive(Clone, Debug)]
pub struct ShardConfig {
    /// Which of the node's shards this is. The snapshot says how many there are.
    pub index: u8,
    /// Who handles messages.
    pub handling: Handling,
    /// Whether keys may be moved for balance alone. By default that depends on the handler.
    pub is_movable: Option<bool>,
    /// The largest UDP payload between nodes, and the size that sealed clients' are packed to.
    pub datagram_bytes: usize,
    /// Those of the data port: [`Versions::CURRENT`], except to stand in for another release.
    pub versions: Versions,
    /// What it seals with for other nodes. With AES-GCM, clients must use that too.
    pub cipher: Cipher,
    /// Whether the client port takes unsealed datagrams. Only for a port bound to loopback.
    pub plain_clients: bool,
    /// The gateways, as [`Port::Gateway`](super::Port::Gateway) numbers them.
    pub gateways: Vec<Gateway>,
    /// Where the gateway traffic that this node owns leaves. With an unspecified IP it waits for
    /// [`Shard::set_server_address`](super::Shard::set_server_address).
    pub forward_to: Option<SocketAddr>,
    /// The least time between two sends of StatsD lines.
    pub linger: Duration,
    /// The longest that StatsD gateways may go unread, given the size of their sockets' buffers.
    pub nap_max: Duration,
    /// For how long after its last input the shard does not sleep.
    pub busy_poll: Duration,
    /// Bytes that may wait for an owner or for the handler.
    pub queue_bytes: usize,
    /// Messages that the handler may leave unanswered, up to [`UNANSWERED_MAX`].
    pub unanswered: usize,
    /// Sessions of `bytes` gateways, up to 65,536.
    pub sessions: usize,
    /// Sends between two flushes.
    pub send_buffers: usize,
    /// What tokens, tickets and proofs of address are drawn from. Outside tests it must come
    /// from the system's random generator.
    pub secret: [u8; 32],
}

impl Default for ShardConfig {
    fn default() -> ShardConfig {
        ShardConfig {
            index: 0,
            handling: Handling::default(),
            is_movable: None,
            datagram_bytes: DATAGRAM_BYTES_DEFAULT,
            versions: Versions::CURRENT,
            cipher: Cipher::default(),
            plain_clients: false,
            gateways: Vec::new(),
            forward_to: None,
            linger: LINGER,
            nap_max: LINGER,
            busy_poll: Duration::ZERO,
            queue_bytes: QUEUE_BYTES_MAX,
            unanswered: UNANSWERED_MAX,
            sessions: SESSIONS_MAX,
            send_buffers: SEND_BUFFERS_MAX,
            secret: [0; _],
        }
    }
}
