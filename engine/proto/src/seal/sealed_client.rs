//! The sealed form of the client port, for both of its ends.

use zerocopy::IntoBytes;

use super::{
    Keyring, Opened, Refusal, Sealer, Versions,
    handshake::{GREETING_BYTES, Greeting, Rebuff, first_byte},
    header::kind,
};
use crate::{DropReason, Endpoint, Occupancy, Session, Time};

/// The size of a client's `Hello`, and of the `Welcome` that answers it.
pub const CLIENT_HELLO_BYTES: usize = GREETING_BYTES;

/// A new client counts on from the node's clock in steps of 64 ns. Nobody sends faster, so it
/// starts above every forgotten client, on every shard.
const CLOCK_TO_COUNTER_SHIFT: u32 = 6;

/// Whether a datagram on the client port is for [`ClientPort::open`], and not a plain one.
#[inline]
pub fn is_sealed_client(datagram: &[u8]) -> bool {
    datagram.first().is_some_and(|&first| {
        first == first_byte::CLIENT_HELLO || matches!(first & 0xf, kind::CLIENT | kind::RESUME)
    })
}

/// One shard's end of the sealed client port. It keeps nothing for a client until a datagram of
/// that client has opened.
pub struct ClientPort {
    sealer: Sealer,
    shards: u8,
}

impl ClientPort {
    /// The port of shard `me`, in a node of `shards`. Make only one for an endpoint.
    pub fn new(me: Endpoint, shards: u8, keys: &Keyring) -> ClientPort {
        ClientPort { sealer: Sealer::for_client_port(me, keys), shards }
    }

    /// As [`Sealer::set_keys`].
    pub fn set_keys(&mut self, keys: &Keyring) {
        self.sealer.set_keys(keys);
    }

    /// As [`Sealer::seal`]. Any shard may seal for any client of the node.
    #[inline]
    pub fn seal(&mut self, client: Endpoint, datagram: &mut [u8]) {
        self.sealer.seal(client, datagram);
    }

    /// As [`Sealer::open`], and also answers a `Hello`.
    #[inline]
    pub fn open<'a>(
        &mut self,
        now: Time,
        datagram: &'a mut [u8],
    ) -> Result<Opened<'a>, DropReason> {
        self.sealer.set_answer(&[]);
        let Some(&first) = datagram.first() else { return Err(DropReason::Empty) };
        if !is_sealed_client(datagram) {
            return Err(DropReason::Unsealed);
        }
        let start = datagram.first_chunk::<{ super::OVERHEAD_BYTES }>().copied();
        let opened = match first {
            first_byte::CLIENT_HELLO => self.welcome(now, datagram).map(|()| None),
            _ => self.sealer.open(datagram),
        };
        if let Err(reason) = opened
            && let Some(notice) = start.and_then(|s| Rebuff::about(&s, reason, Versions::CLIENT))
        {
            self.sealer.set_answer(notice.as_bytes());
        }
        opened
    }

    #[cold]
    fn welcome(&mut self, now: Time, datagram: &[u8]) -> Result<(), DropReason> {
        let (hello, _) = Greeting::read::<CLIENT_HELLO_BYTES>(self.sealer.keys(), datagram)?;
        let counter = self.sealer.floor().max(now.as_nanos() >> CLOCK_TO_COUNTER_SHIFT);
        let welcome = hello.welcome(&self.sealer, self.shards, counter);
        self.sealer.set_answer(&welcome.write::<CLIENT_HELLO_BYTES>(self.sealer.keys(), &[]));
        Ok(())
    }

    /// As [`Sealer::take_answer`].
    #[inline]
    pub fn take_answer(&mut self) -> Option<&[u8]> {
        self.sealer.take_answer()
    }

    /// As [`Sealer::retire_idle`].
    #[inline]
    pub fn retire_idle(&mut self, now: Time) {
        self.sealer.retire_idle(now);
    }

    /// Every table with its bound.
    pub fn occupancy(&self) -> [Occupancy; 3] {
        self.sealer.occupancy()
    }
}

/// What a datagram from the node was.
#[derive(Debug, PartialEq, Eq)]
pub enum FromNode<'a> {
    /// A plain client datagram.
    Body(&'a mut [u8]),
    /// The handshake is done, so [`ClientSeal::seal`] works.
    Welcome,
    /// The node has restarted, or lost track of this client: send [`ClientSeal::hello`] again.
    HelloAgain,
    /// The node cannot work with this client.
    Refused(Refusal),
}

/// A client's end of the sealed client port. Send [`ClientSeal::hello`] until
/// [`FromNode::Welcome`] comes.
pub struct ClientSeal {
    sealer: Sealer,
    node: Option<(Session, u8)>,
    /// Changes with each `Welcome`, so that an old one cannot be replayed.
    challenge: u64,
}

impl ClientSeal {
    /// A client under `session`, which must be fresh from the system's random generator.
    pub fn new(session: Session, keys: &Keyring) -> ClientSeal {
        let sealer = Sealer::on_channel(kind::CLIENT, Endpoint { session, shard: 0 }, keys);
        ClientSeal { sealer, node: None, challenge: session.0 }
    }

    /// As [`Sealer::set_keys`].
    pub fn set_keys(&mut self, keys: &Keyring) {
        self.sealer.set_keys(keys);
    }

    /// The datagram that asks which process runs at the node's address.
    pub fn hello(&self) -> [u8; CLIENT_HELLO_BYTES] {
        Greeting::hello(first_byte::CLIENT_HELLO, &self.sealer, self.challenge)
            .write(self.sealer.keys(), &[])
    }

    /// How many shards the node has, once it has answered.
    pub fn shards(&self) -> Option<u8> {
        self.node.map(|(_, shards)| shards)
    }

    /// As [`Sealer::seal`], for shard `shard` modulo the node's shards. It fails with
    /// [`DropReason::NoSession`] before the first `Welcome`.
    #[inline]
    pub fn seal(&mut self, shard: u8, datagram: &mut [u8]) -> Result<(), DropReason> {
        let (session, shards) = self.node.ok_or(DropReason::NoSession)?;
        self.sealer.seal(Endpoint { session, shard: shard % shards }, datagram);
        Ok(())
    }

    /// Opens a datagram from the node.
    #[inline]
    pub fn open<'a>(&mut self, datagram: &'a mut [u8]) -> Result<FromNode<'a>, DropReason> {
        match datagram.first() {
            Some(&first_byte::CLIENT_WELCOME) => self.handle_welcome(datagram),
            Some(&first_byte::NOTICE) => Ok(Rebuff::read(datagram, &self.sealer)?
                .map_or(FromNode::HelloAgain, FromNode::Refused)),
            _ => {
                let opened = self.sealer.open(datagram)?;
                Ok(opened.map_or(FromNode::HelloAgain, |(_, body)| FromNode::Body(body)))
            }
        }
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
        let session = welcome.session();
        self.node = Some((session, welcome.shards));
        for shard in 0..welcome.shards {
            self.sealer.skip_past(Endpoint { session, shard }, welcome.counter.get());
        }
        Ok(FromNode::Welcome)
    }
}
