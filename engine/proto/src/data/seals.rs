//! A shard's sessions with other nodes and with clients.

use super::{
    Port, ShardConfig,
    egress::{Destination, Recipient},
    scene::ShardScene,
};
use crate::{
    DropReason, Endpoint, Occupancy, Time,
    seal::{ClientPort, FromClient, Keyring, Opened, Sealer},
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
        let clients = ClientPort::new(endpoint, me.shards, keys);
        Seals {
            peers: peers.with_cipher(config.cipher),
            clients: clients.with_cipher(config.cipher),
        }
    }

    pub fn set_keys(&mut self, keys: &Keyring) {
        self.peers.set_keys(keys);
        self.clients.set_keys(keys);
    }

    /// Opens another node's datagram, or asks its sender to resume.
    #[inline]
    pub fn open_peer<'a>(
        &mut self,
        scene: &mut ShardScene,
        remote: Remote,
        datagram: &'a mut [u8],
    ) -> Result<Opened<'a>, DropReason> {
        let opened = self.peers.open(datagram);
        answer(scene, (Port::Data, remote), self.peers.take_answer())?;
        opened
    }

    /// Opens a client's datagram on either port, or answers it if it is part of a handshake.
    #[inline]
    pub fn open_client<'a>(
        &mut self,
        scene: &mut ShardScene,
        source: (Port, Remote),
        datagram: &'a mut [u8],
    ) -> Result<FromClient<'a>, DropReason> {
        let opened = self.clients.open(scene.now, datagram);
        answer(scene, source, self.clients.take_answer())?;
        opened
    }

    /// It fails as [`ClientPort::seal`] does.
    #[inline]
    pub fn seal(&mut self, to: Recipient, datagram: &mut [u8]) -> Result<(), DropReason> {
        match to {
            Recipient::Peer(peer) => self.peers.seal(peer, datagram),
            Recipient::Client(client) => self.clients.seal(client, datagram)?,
        }
        Ok(())
    }

    pub fn retire_idle(&mut self, now: Time) {
        self.peers.retire_idle(now);
        self.clients.retire_idle(now);
    }

    pub fn occupancy(&self) -> [[Occupancy; 3]; 2] {
        [self.peers.occupancy(), self.clients.occupancy()]
    }
}

#[inline]
fn answer(
    scene: &mut ShardScene,
    (port, remote): (Port, Remote),
    answer: Option<&[u8]>,
) -> Result<(), DropReason> {
    let Some(answer) = answer else { return Ok(()) };
    scene.egress.outbox.push_datagram(Destination::Plain(port, remote), answer)
}
