//! A client's end of its seals with nodes.

use zerocopy::IntoBytes;

use super::{
    Cipher, HEADER_BYTES, Keyring, Refusal, Sealer, TAG_BYTES,
    guest::TICKET_BYTES,
    handshake::{GREETING_BYTES, Greeting, Rebuff, first_byte},
};
use crate::{DropReason, Endpoint, Session, Time};

/// The size of a `Welcome` to a client, and of a `Hello` under the cluster key.
pub const CLIENT_HELLO_BYTES: usize = GREETING_BYTES;

/// What a datagram from a node was.
#[derive(Debug, PartialEq, Eq)]
pub enum FromNode<'a> {
    /// A plain client datagram, and the shard that sealed it.
    Body(Endpoint, &'a mut [u8]),
    /// The handshake is done, and [`ClientSeal::node`] says who answered.
    Welcome,
    /// A shard had lost track of this client, and dropped a datagram. It will take the next.
    Resumed,
    /// The node has restarted, or wants another key: send [`ClientSeal::hello`] again.
    HelloAgain,
    /// The node cannot work with this client.
    Refused(Refusal),
}

/// A client's end of its seals. To learn who runs at an address, send [`ClientSeal::hello`] until
/// [`FromNode::Welcome`] comes.
pub struct ClientSeal {
    sealer: Sealer,
    session: Session,
    cipher: Cipher,
    node: Option<(Session, u8)>,
    /// Changes with each `Welcome`, so that an old one cannot be replayed.
    challenge: u64,
    /// `Hello`s of a guest that met an unknown key. Each makes it try its next line.
    refusals: usize,
    is_asking: bool,
}

impl ClientSeal {
    /// A client under `session`, which must be fresh from the system's random generator.
    pub fn new(session: Session, keys: &Keyring, cipher: Cipher) -> ClientSeal {
        ClientSeal {
            sealer: Sealer::for_client(session, keys).with_cipher(cipher),
            session,
            cipher,
            node: None,
            challenge: session.0,
            refusals: 0,
            is_asking: false,
        }
    }

    /// The name that nodes know this client by.
    pub fn endpoint(&self) -> Endpoint {
        self.sealer.me()
    }

    /// Whether `keys` are another holder's. With those, nodes take this for a new client, and
    /// what they still send to the old one does not open.
    pub fn is_renamed_by(&self, keys: &Keyring) -> bool {
        keys.holder() != self.sealer.keys().holder()
    }

    /// As [`Sealer::set_keys`]. See also [`ClientSeal::is_renamed_by`].
    pub fn set_keys(&mut self, keys: &Keyring) {
        if self.is_renamed_by(keys) {
            // A name that came back would repeat its nonces.
            self.session.0 = self.session.0.wrapping_add(1);
            self.sealer = Sealer::for_client(self.session, keys).with_cipher(self.cipher);
        }
        self.sealer.set_keys(keys);
        self.refusals = 0;
    }

    /// The room to leave before a body and after it.
    #[inline]
    pub fn overhead(&self) -> (usize, usize) {
        (HEADER_BYTES + self.sealer.ticket().map_or(0, |_| TICKET_BYTES), TAG_BYTES)
    }

    /// The datagram that asks which process runs at the node's address.
    pub fn hello(&mut self) -> Vec<u8> {
        self.is_asking = true;
        let key = self.sealer.keys().cycle(self.refusals);
        let hello = Greeting::hello(first_byte::CLIENT_HELLO, &self.sealer, self.challenge);
        let hello = Greeting { key: key.id, ..hello };
        match self.sealer.ticket() {
            None => hello.write::<GREETING_BYTES>(key, &[]).into(),
            Some(ticket) => {
                hello.write::<{ GREETING_BYTES + TICKET_BYTES }>(key, ticket.as_bytes()).into()
            }
        }
    }

    /// The session and the number of shards of the node that last sent a `Welcome`.
    pub fn node(&self) -> Option<(Session, u8)> {
        self.node
    }

    /// Seals a body with [`ClientSeal::overhead`] around it for any shard of any node, with no
    /// handshake.
    #[inline]
    pub fn seal_for(&mut self, to: Endpoint, datagram: &mut [u8]) {
        self.sealer.seal(to, datagram);
    }

    /// As [`Sealer::retire_idle`].
    #[inline]
    pub fn retire_idle(&mut self, now: Time) {
        self.sealer.retire_idle(now);
    }

    /// Opens a datagram from a node.
    #[inline]
    pub fn open<'a>(&mut self, datagram: &'a mut [u8]) -> Result<FromNode<'a>, DropReason> {
        match datagram.first() {
            Some(&first_byte::CLIENT_WELCOME) => self.handle_welcome(datagram),
            Some(&first_byte::NOTICE) => self.handle_notice(datagram),
            _ => {
                let opened = self.sealer.open(datagram)?;
                Ok(opened.map_or(FromNode::Resumed, |(from, body)| FromNode::Body(from, body)))
            }
        }
    }

    fn handle_notice(&mut self, datagram: &[u8]) -> Result<FromNode<'static>, DropReason> {
        let keys = self.sealer.keys();
        Ok(match Rebuff::read(datagram, &self.sealer)? {
            None => FromNode::HelloAgain,
            Some(Refusal::WrongKey) if keys.is_client() => {
                self.refusals += usize::from(std::mem::take(&mut self.is_asking));
                if self.refusals < keys.count() {
                    FromNode::HelloAgain
                } else {
                    FromNode::Refused(Refusal::WrongClientKey)
                }
            }
            Some(refusal) => FromNode::Refused(refusal),
        })
    }

    fn handle_welcome(&mut self, datagram: &[u8]) -> Result<FromNode<'static>, DropReason> {
        let (welcome, _) = Greeting::read::<CLIENT_HELLO_BYTES>(self.sealer.keys(), datagram)?;
        if welcome.challenge.get() != self.challenge {
            return Err(DropReason::Replayed);
        }
        if let Err(refusal) = welcome.check_versions(self.sealer.versions()) {
            return Ok(FromNode::Refused(refusal));
        }
        if welcome.shards == 0 {
            return Err(DropReason::Malformed);
        }
        self.challenge = self.challenge.wrapping_add(1);
        (self.refusals, self.is_asking) = (0, false);
        if self.sealer.keys().is_client() {
            self.sealer.set_keys(&self.sealer.keys().led_by(welcome.key));
        }
        let session = welcome.session();
        self.node = Some((session, welcome.shards));
        for shard in 0..welcome.shards {
            self.sealer.skip_past(Endpoint { session, shard }, welcome.counter.get());
        }
        Ok(FromNode::Welcome)
    }
}
