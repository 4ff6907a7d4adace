//! The control socket: sealed messages of any size, to a process or just to an address.

mod directory;
mod refusals;

use std::{borrow::Cow, collections::VecDeque, net::SocketAddr};

use zerocopy::IntoBytes;

use self::{directory::AddressBook, refusals::Refusals};
use super::{
    Cipher, HEADER_BYTES, Keyring, OVERHEAD_BYTES, Refusal, Sealer, TAG_BYTES, Versions,
    handshake::{GREETING_BYTES, Greeting, Rebuff, first_byte},
    header::kind,
};
use crate::{
    Contact, DropCounts, DropReason, Endpoint, Name, Occupancy, Session, Time,
    limits::{
        NAME_BYTES_MAX,
        seal::{
            ADDRESSES_MAX, CONTROL_MESSAGE_BYTES_MAX, DATAGRAM_BYTES_MAX, DATAGRAM_BYTES_MIN,
            PARTIAL_MESSAGE_LIFE, PARTIAL_MESSAGES_MAX, REFUSALS_REPORTED_MAX, TRANSMITS_MAX,
            WAITING_MESSAGES_MAX,
        },
    },
    support::reassembly::{self, Reassembly},
};

/// The name is padded, so that a `Welcome` is never larger than the `Hello` it answers.
const PEER_GREETING_BYTES: usize = GREETING_BYTES + NAME_BYTES_MAX;

/// A control message and who sent it.
type Received<'a> = Option<(Contact, Cow<'a, [u8]>)>;

/// What a [`Link`] needs to know.
#[derive(Clone, Debug)]
pub struct LinkConfig {
    /// This process. Make only one link for a session: a second would repeat its nonces.
    pub session: Session,
    /// The advertised control port.
    pub port: u16,
    /// A handshake with a node of another name fails.
    pub cluster_name: Name,
    /// The cluster keys.
    pub keys: Keyring,
    /// The largest datagram to send, from [`DATAGRAM_BYTES_MIN`] to [`DATAGRAM_BYTES_MAX`].
    pub datagram_bytes: usize,
    /// [`Versions::CURRENT`], except to stand in for another release.
    pub versions: Versions,
}

/// Seals, splits and addresses control messages. It never repeats one to the same process.
pub struct Link {
    sealer: Sealer,
    cluster_name: Name,
    datagram_bytes: usize,
    directory: AddressBook,
    reassembly: Reassembly,
    refusals: Refusals,
    split_messages: u32,
    transmits: VecDeque<ControlTransmit>,
    drops: DropCounts,
}

impl Link {
    /// A link that knows nobody yet.
    pub fn new(config: LinkConfig) -> Link {
        Link {
            sealer: Sealer::for_control(config.session, config.port, &config.keys)
                .with_versions(config.versions),
            cluster_name: config.cluster_name,
            datagram_bytes: config.datagram_bytes.clamp(DATAGRAM_BYTES_MIN, DATAGRAM_BYTES_MAX),
            directory: AddressBook::new(config.session),
            reassembly: Reassembly::new(
                PARTIAL_MESSAGES_MAX,
                CONTROL_MESSAGE_BYTES_MAX,
                PARTIAL_MESSAGE_LIFE,
            ),
            refusals: Refusals::default(),
            split_messages: 0,
            transmits: VecDeque::new(),
            drops: DropCounts::default(),
        }
    }

    /// As [`Sealer::with_cipher`].
    pub fn with_cipher(self, cipher: Cipher) -> Link {
        Link { sealer: self.sealer.with_cipher(cipher), ..self }
    }

    /// Replaces the cluster keys.
    pub fn set_keys(&mut self, keys: &Keyring) {
        self.sealer.set_keys(keys);
    }

    /// Sends a message of up to [`CONTROL_MESSAGE_BYTES_MAX`] bytes, or counts it as dropped.
    pub fn send(&mut self, now: Time, to: Contact, message: &[u8], layer: Layer) {
        self.sealer.retire_idle(now);
        if message.len() > CONTROL_MESSAGE_BYTES_MAX {
            return self.drops.add(DropReason::TooLarge, 1);
        }
        let (session, hello) = match to.session {
            Some(session) => (Some(session), None),
            None => {
                self.directory.send(now, canonical(to.address), message, layer, &mut self.drops)
            }
        };
        if let Some(session) = session {
            self.send_sealed(to.address, session, message, layer);
        }
        if let Some(challenge) = hello {
            self.send_hello(to.address, challenge);
        }
    }

    fn send_sealed(&mut self, address: SocketAddr, session: Session, message: &[u8], layer: Layer) {
        let room = self.datagram_bytes - OVERHEAD_BYTES;
        let number = self.split_messages;
        let split = message.len() > room;
        self.split_messages = number.wrapping_add(split.into());
        let mut seal = |kind, head: &[u8], bytes: &[u8]| {
            let mut datagram = [&[0; HEADER_BYTES], head, bytes, &[0; TAG_BYTES]].concat();
            self.sealer.seal_kind(kind, Endpoint { session, shard: 0 }, &mut datagram);
            self.transmit(address, datagram, layer);
        };
        if split {
            let step = room - reassembly::HEAD_BYTES;
            for (index, piece) in message.chunks(step).enumerate() {
                seal(kind::PART, &reassembly::head(number, message.len(), index * step), piece);
            }
        } else {
            seal(kind::CONTROL, &[], message);
        }
    }

    fn send_hello(&mut self, to: SocketAddr, challenge: u64) {
        self.send_greeting(to, Greeting::hello(first_byte::PEER_HELLO, &self.sealer, challenge));
    }

    fn send_greeting(&mut self, to: SocketAddr, greeting: Greeting) {
        let name = self.cluster_name.as_str().as_bytes();
        let key = self.sealer.keys().find(greeting.key).expect("it names a key of the ring");
        let datagram = greeting.write::<PEER_GREETING_BYTES>(key, name);
        self.transmit(to, datagram.to_vec(), Layer::Ring);
    }

    fn transmit(&mut self, to: SocketAddr, datagram: Vec<u8>, layer: Layer) {
        if self.transmits.len() < TRANSMITS_MAX {
            self.transmits.push_back(ControlTransmit { to, datagram, layer });
        } else {
            self.drops.add(DropReason::ControlQueueFull, 1);
        }
    }

    /// Takes a datagram, and returns the message that it completes, if any. The sender's contact
    /// has its session, its source IP address and its advertised port. An error is already
    /// counted in [`Link::drops`].
    pub fn handle_datagram<'a>(
        &mut self,
        now: Time,
        from: SocketAddr,
        datagram: &'a mut [u8],
    ) -> Result<Received<'a>, DropReason> {
        self.sealer.retire_idle(now);
        let from = canonical(from);
        let start = datagram.first_chunk::<OVERHEAD_BYTES>().copied();
        let received = match datagram.first() {
            Some(&first_byte::PEER_HELLO) => self.handle_hello(now, from, datagram).map(|()| None),
            Some(&first_byte::PEER_WELCOME) => self.handle_welcome(now, datagram).map(|()| None),
            Some(&first_byte::NOTICE) => self.handle_notice(now, from, datagram).map(|()| None),
            _ => self.handle_sealed(now, from, datagram),
        };
        if let Err(reason) = received {
            self.drops.add(reason, 1);
            let notice = start.and_then(|s| Rebuff::about(&s, reason, self.sealer.versions()));
            let answer = self.sealer.take_answer().or(notice.as_ref().map(Rebuff::as_bytes));
            if let Some(answer) = answer.map(<[u8]>::to_vec)
                && self.refusals.may_answer(now)
            {
                self.transmit(from, answer, Layer::Ring);
            }
        }
        received
    }

    fn handle_sealed<'a>(
        &mut self,
        now: Time,
        mut from: SocketAddr,
        datagram: &'a mut [u8],
    ) -> Result<Received<'a>, DropReason> {
        let Some((header, sender @ Endpoint { session, .. }, body)) =
            self.sealer.open_with_header(datagram)?
        else {
            return Ok(None);
        };
        from.set_port(u16::from_le_bytes(header.lane));
        self.learn(now, from, session);
        let message = match header.kind() {
            kind::PART => self.reassembly.add(now, sender, body, &mut self.drops)?.map(Cow::Owned),
            _ => Some(Cow::Borrowed(&*body)),
        };
        Ok(message.map(|message| (Contact { address: from, session: Some(session) }, message)))
    }

    fn learn(&mut self, now: Time, address: SocketAddr, session: Session) {
        for waiting in self.directory.learn(now, address, session) {
            self.send_sealed(address, session, &waiting.message, waiting.layer);
        }
    }

    /// Authenticates a greeting, and says whether its sender can work with this node.
    fn read_greeting(&self, datagram: &[u8]) -> Result<(Greeting, Option<Refusal>), DropReason> {
        let (greeting, name) = Greeting::read::<PEER_GREETING_BYTES>(self.sealer.keys(), datagram)?;
        let theirs: Option<Name> = str::from_utf8(name).ok().and_then(|name| name.parse().ok());
        let theirs = theirs.ok_or(DropReason::Malformed)?;
        let refusal = if theirs == self.cluster_name {
            greeting.check_versions(self.sealer.versions()).err()
        } else {
            Some(Refusal::OtherCluster { theirs, ours: self.cluster_name.clone() })
        };
        Ok((greeting, refusal))
    }

    fn handle_hello(
        &mut self,
        now: Time,
        from: SocketAddr,
        bytes: &[u8],
    ) -> Result<(), DropReason> {
        let (hello, refusal) = self.read_greeting(bytes)?;
        // Even a node that does not fit is answered, so that it can name the difference.
        self.send_greeting(from, hello.welcome(&self.sealer, 0, self.sealer.floor(None)));
        if let Some(refusal) = refusal {
            self.drops.add(drop_reason(&refusal), 1);
            self.refusals.report(now, from, refusal);
        }
        Ok(())
    }

    fn handle_welcome(&mut self, now: Time, datagram: &[u8]) -> Result<(), DropReason> {
        let (welcome, refusal) = self.read_greeting(datagram)?;
        // A repeated `Hello` may be answered twice, and the second answer is no loss.
        let Some(address) = self.directory.asked_with(welcome.challenge.get()) else {
            return Ok(());
        };
        if let Some(refusal) = refusal {
            self.drops.add(drop_reason(&refusal), self.directory.forget(address));
            self.refusals.report(now, address, refusal);
        } else {
            let session = welcome.session();
            self.sealer.skip_past(Endpoint { session, shard: 0 }, welcome.counter.get());
            self.learn(now, address, session);
        }
        Ok(())
    }

    fn handle_notice(
        &mut self,
        now: Time,
        from: SocketAddr,
        bytes: &[u8],
    ) -> Result<(), DropReason> {
        match Rebuff::read(bytes, &self.sealer)? {
            Some(refusal) => self.refusals.report(now, from, refusal),
            None => {
                if let Some(challenge) = self.directory.doubt(now, from) {
                    self.send_hello(from, challenge);
                }
            }
        }
        Ok(())
    }

    /// Does what is due. Calling it early is harmless.
    pub fn handle_timeout(&mut self, now: Time) {
        self.reassembly.expire(now, &mut self.drops);
        for (address, challenge) in self.directory.handle_timeout(now, &mut self.drops) {
            self.send_hello(address, challenge);
        }
    }

    /// When [`Link::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Time {
        self.directory.next_timeout().min(self.reassembly.due())
    }

    /// The next datagram for the control socket.
    pub fn poll_transmit(&mut self) -> Option<ControlTransmit> {
        self.transmits.pop_front()
    }

    /// A node that this one cannot work with. An address is reported only once in a while.
    pub fn poll_refusal(&mut self) -> Option<(SocketAddr, Refusal)> {
        self.refusals.poll()
    }

    /// Datagrams and messages dropped so far.
    pub fn drops(&self) -> &DropCounts {
        &self.drops
    }

    /// The same counts, for the layers above to add theirs.
    pub fn drops_mut(&mut self) -> &mut DropCounts {
        &mut self.drops
    }

    /// Every queue and table with its bound.
    pub fn occupancy(&self) -> Vec<Occupancy> {
        let (addresses, waiting) = self.directory.lens();
        let own = [
            ("control_addresses", addresses, ADDRESSES_MAX),
            ("control_waiting", waiting, ADDRESSES_MAX * WAITING_MESSAGES_MAX),
            ("control_partial", self.reassembly.len(), PARTIAL_MESSAGES_MAX),
            ("control_refused", self.refusals.len(), REFUSALS_REPORTED_MAX),
            ("control_transmits", self.transmits.len(), TRANSMITS_MAX),
        ];
        let own = own.map(|(name, len, bound)| Occupancy { name, len, bound });
        own.into_iter().chain(self.sealer.occupancy()).collect()
    }
}

fn drop_reason(refusal: &Refusal) -> DropReason {
    match refusal {
        Refusal::OtherCluster { .. } => DropReason::WrongCluster,
        Refusal::Version { .. } => DropReason::WrongVersion,
        Refusal::WrongKey | Refusal::WrongClientKey => DropReason::WrongKey,
        Refusal::WrongCipher => DropReason::WrongCipher,
    }
}

/// An IPv6 socket shows IPv4 peers as mapped addresses.
fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Which layer a control datagram serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// Membership, monitoring and handshakes.
    Ring,
    /// Claims, grants and rosters.
    Lease,
    /// Routing tables.
    Table,
}

/// A control datagram to send.
#[derive(Clone, Debug)]
pub struct ControlTransmit {
    /// The receiver's control address.
    pub to: SocketAddr,
    /// The sealed bytes.
    pub datagram: Vec<u8>,
    /// What it is for.
    pub layer: Layer,
}
