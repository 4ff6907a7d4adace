//! A shard's sessions with other nodes and with clients.

use super::{Port, ShardConfig, egress::Destination, scene::ShardScene};
use crate::{
    DropReason, Endpoint, Occupancy, Time,
    seal::{ClientPort, Keyring, Opened, Sealer},
    snapshot::Snapshot,
    wire::frame::Remote,
};

pub(super) struct Seals {
    peers: Sealer,
    clients: ClientPort,
}

impl Seals {
    pub fn new(config: &ShardConfig, Snapshot { me, keys, .. }: &Snapshot) -> Seals {
        let endpoint = Endpoint { session: me.session, shard: config.index };
        let peers = Sealer::new(endpoint, keys).with_versions(config.versions);
        Seals { peers, clients: ClientPort::new(endpoint, me.shards, keys) }
    }

    pub fn set_keys(&mut self, keys: &Keyring) {
        self.peers.set_keys(keys);
        self.clients.set_keys(keys);
    }

    /// Opens a datagram, or answers it if it is part of a handshake.
    #[inline]
    pub fn open<'a>(
        &mut self,
        scene: &mut ShardScene,
        (port, remote): (Port, Remote),
        datagram: &'a mut [u8],
    ) -> Result<Opened<'a>, DropReason> {
        let (opened, answer) = match port {
            Port::Data => (self.peers.open(datagram), self.peers.take_answer()),
            _ => (self.clients.open(scene.now, datagram), self.clients.take_answer()),
        };
        if let Some(answer) = answer {
            scene.egress.outbox.push_datagram(Destination::Plain(port, remote), answer)?;
        }
        opened
    }

    #[inline]
    pub fn seal(&mut self, port: Port, to: Endpoint, datagram: &mut [u8]) {
        match port {
            Port::Data => self.peers.seal(to, datagram),
            _ => self.clients.seal(to, datagram),
        }
    }

    pub fn retire_idle(&mut self, now: Time) {
        self.peers.retire_idle(now);
        self.clients.retire_idle(now);
    }

    pub fn occupancy(&self) -> [[Occupancy; 3]; 2] {
        [self.peers.occupancy(), self.clients.occupancy()]
    }
}
