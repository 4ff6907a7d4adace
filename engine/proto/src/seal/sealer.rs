//! Seals and opens the datagrams of one socket, in place.

use zerocopy::{FromBytes, IntoBytes};

use super::{
    Cipher, HEADER_BYTES, Keyring, OVERHEAD_BYTES, Role, TAG_BYTES, Versions,
    cipher::{Path, PathKey, Suite},
    guest::{Holder, TICKET_BYTES, Ticket},
    header::{Header, kind, receiver_hint},
    inbound::{Claim, Inbound, Rejected},
    outbound::Outbound,
};
use crate::{
    DropReason, Endpoint, Occupancy, Session, Time,
    limits::seal::{DATAGRAM_BYTES_MAX, KEY_IDLE, READY_KEYS_MAX, RETIRED_SENDERS_MAX},
};

/// A datagram's sender and decrypted body, or `None` if it only served the seal itself.
pub type Opened<'a> = Option<(Endpoint, &'a mut [u8])>;

type Unsealed<'a> = (Header, Endpoint, &'a mut [u8]);

/// Room for the longest answer, which is a client's `Welcome`.
const ANSWER_BYTES_MAX: usize = 64;

/// Which way a guest's ticket travels, after the header.
enum Tickets {
    Unused,
    Sent(Ticket),
    Taken,
}

/// Seals and opens the datagrams of one shard's data socket. Between endpoints that have met, it
/// allocates only when a key has used up its budget.
pub struct Sealer {
    channel: u8,
    me: Endpoint,
    /// On the control socket, the advertised port, which takes the place of the shard numbers.
    port: Option<u16>,
    versions: Versions,
    keys: Keyring,
    cipher: Cipher,
    tickets: Tickets,
    inbound: Inbound,
    outbound: Outbound,
    answer: [u8; ANSWER_BYTES_MAX],
    answer_len: usize,
    next_sweep: Time,
}

impl Sealer {
    /// The sealer of shard `me`. Make only one for an endpoint: a second would repeat its nonces.
    pub fn new(me: Endpoint, keys: &Keyring) -> Sealer {
        Sealer::on_channel(kind::DATA, me, keys)
    }

    fn on_channel(channel: u8, me: Endpoint, keys: &Keyring) -> Sealer {
        Sealer {
            channel,
            me,
            port: None,
            versions: if channel == kind::CLIENT { Versions::CLIENT } else { Versions::CURRENT },
            keys: keys.clone(),
            cipher: Cipher::default(),
            tickets: Tickets::Unused,
            inbound: Inbound::new(),
            outbound: Outbound::new(),
            answer: [0; ANSWER_BYTES_MAX],
            answer_len: 0,
            next_sweep: Time::ZERO,
        }
    }

    pub(super) fn for_port(role: Role, me: Endpoint, keys: &Keyring) -> Sealer {
        let tickets = if role == Role::Guest { Tickets::Taken } else { Tickets::Unused };
        Sealer { tickets, ..Sealer::on_channel(kind::CLIENT, me, keys) }
    }

    pub(super) fn for_client(session: Session, keys: &Keyring) -> Sealer {
        let ticket = keys.holder().map(|holder| Ticket { holder, salt: session.0.to_le_bytes() });
        let me = ticket.map_or(Endpoint { session, shard: 0 }, |ticket| ticket.endpoint());
        let tickets = ticket.map_or(Tickets::Unused, Tickets::Sent);
        Sealer { tickets, ..Sealer::on_channel(kind::CLIENT, me, keys) }
    }

    pub(super) fn for_control(session: Session, port: u16, keys: &Keyring) -> Sealer {
        let me = Endpoint { session, shard: 0 };
        Sealer { port: Some(port), ..Sealer::on_channel(kind::CONTROL, me, keys) }
    }

    /// Speaks other versions than this release's, as a neighbouring release would.
    pub fn with_versions(self, versions: Versions) -> Sealer {
        Sealer { versions, ..self }
    }

    /// Seals with `cipher`. It opens both, so that a cluster can change over one node at a time.
    pub fn with_cipher(self, cipher: Cipher) -> Sealer {
        Sealer { cipher, ..self }
    }

    /// Replaces the cluster keys. It costs one comparison if they are the same.
    pub fn set_keys(&mut self, keys: &Keyring) {
        if self.keys != *keys {
            self.outbound.forget_keys();
            self.inbound.retain_keys(|id| self.keys.find(id) == keys.find(id));
            self.keys = keys.clone();
        }
    }

    /// Seals a datagram that holds [`HEADER_BYTES`] of room, the body, and
    /// [`TAG_BYTES`] of room.
    ///
    /// # Panics
    /// If it is shorter than [`OVERHEAD_BYTES`].
    #[inline]
    pub fn seal(&mut self, to: Endpoint, datagram: &mut [u8]) {
        self.seal_kind(self.channel, to, datagram);
    }

    #[inline]
    pub(super) fn seal_kind(&mut self, kind: u8, to: Endpoint, datagram: &mut [u8]) {
        self.seal_as(kind, self.suite(self.cipher), to, datagram);
    }

    /// Seals in `suite`, but under the first key if its key has been removed.
    #[inline]
    pub(super) fn seal_as(&mut self, kind: u8, suite: Suite, to: Endpoint, datagram: &mut [u8]) {
        let key = self.keys.find(suite.key).unwrap_or(self.keys.first());
        let suite = Suite { key: key.id, ..suite };
        let mut header = self.header(kind, suite, to);
        let path = Path { channel: self.channel, from: self.me, to };
        let mut head_bytes = HEADER_BYTES;
        if let Tickets::Sent(ticket) = &self.tickets {
            head_bytes += TICKET_BYTES;
            datagram[HEADER_BYTES..head_bytes].copy_from_slice(ticket.as_bytes());
        }
        let (head, rest) = datagram.split_at_mut(head_bytes);
        self.outbound.next(key, suite, path, |counter, key| {
            header.set_counter(counter);
            head[..HEADER_BYTES].copy_from_slice(header.as_bytes());
            key.seal(head, rest);
        });
    }

    #[inline]
    fn header(&self, kind: u8, suite: Suite, to: Endpoint) -> Header {
        Header {
            first_byte: Header::first_byte(self.versions.sends, suite.cipher, kind),
            lane: self.port.map_or([to.shard, self.me.shard], u16::to_le_bytes),
            key: suite.key,
            receiver: receiver_hint(to.session),
            sender: self.me.session.0.into(),
            counter: [0; 7],
        }
    }

    /// Opens a datagram for this shard; pass on one whose byte 1 names another shard first.
    /// Unless a body comes out, call [`Sealer::take_answer`].
    #[inline]
    pub fn open<'a>(&mut self, datagram: &'a mut [u8]) -> Result<Opened<'a>, DropReason> {
        Ok(self.open_with_header(datagram)?.map(|(_, from, body)| (from, body)))
    }

    #[inline]
    pub(super) fn open_with_header<'a>(
        &mut self,
        datagram: &'a mut [u8],
    ) -> Result<Option<Unsealed<'a>>, DropReason> {
        self.answer_len = 0;
        let (header, head, rest) = self.split(datagram)?;
        let key = self.keys.find(header.key).ok_or(DropReason::WrongKey)?;
        if header.receiver != receiver_hint(self.me.session) {
            return Err(DropReason::StaleSession);
        }
        let shard = if self.port.is_some() { 0 } else { header.lane[1] };
        let from = Endpoint { session: Session(header.sender.get()), shard };
        let path = Path { channel: self.channel, from, to: self.me };
        let ticket = Ticket::ref_from_bytes(&head[HEADER_BYTES..]).ok();
        let holder = ticket.map(|ticket| ticket.holder);
        let suite = Suite { key: key.id, cipher: Header::cipher_of(header.first_byte), holder };
        let counter = header.counter();
        if header.kind() == kind::RESUME {
            let channel = if self.ticket().is_some() { kind::RESUME } else { self.channel };
            // It needs no replay window, since a second copy changes nothing.
            PathKey::derive(key, suite, Path { channel, ..path }, counter).open(head, rest)?;
            self.outbound.skip_past(from, counter);
            return Ok(None);
        }
        match self.inbound.open(key, &Claim { suite, path, counter, ticket, head }, rest) {
            Ok(body) => Ok(Some((header, from, body))),
            Err(Rejected::Dropped(reason)) => Err(reason),
            Err(Rejected::BelowFloor) => {
                self.ask_to_resume(suite, from);
                Err(DropReason::Replayed)
            }
        }
    }

    /// Makes every check that needs no key, and parts the associated data from the rest.
    #[inline]
    fn split<'a>(
        &self,
        datagram: &'a mut [u8],
    ) -> Result<(Header, &'a [u8], &'a mut [u8]), DropReason> {
        let first = *datagram.first().ok_or(DropReason::Empty)?;
        if datagram.len() > DATAGRAM_BYTES_MAX && self.channel != kind::CLIENT {
            return Err(DropReason::TooLarge);
        }
        if !self.versions.opens(first >> 4) {
            return Err(DropReason::WrongVersion);
        }
        let ticket_bytes = if matches!(self.tickets, Tickets::Taken) { TICKET_BYTES } else { 0 };
        if datagram.len() < HEADER_BYTES + ticket_bytes + TAG_BYTES {
            return Err(DropReason::Truncated);
        }
        let (head, rest) = datagram.split_at_mut(HEADER_BYTES + ticket_bytes);
        let (header, _) = Header::read_from_prefix(head).map_err(|_| DropReason::Truncated)?;
        match header.kind() {
            kind if kind == self.channel || kind == kind::RESUME => Ok((header, head, rest)),
            kind::PART if self.channel == kind::CONTROL => Ok((header, head, rest)),
            _ => Err(DropReason::Malformed),
        }
    }

    #[cold]
    fn ask_to_resume(&mut self, theirs: Suite, to: Endpoint) {
        let mut resume = [0; OVERHEAD_BYTES];
        let floor = self.inbound.floor(theirs.holder);
        if theirs.holder.is_some() {
            // A guest's floor must not raise the counters that others get, so this has a key of
            // its own. Under it, equal counters make equal datagrams.
            let mut header = self.header(kind::RESUME, theirs, to);
            header.set_counter(floor);
            let (head, rest) = resume.split_at_mut(HEADER_BYTES);
            head.copy_from_slice(header.as_bytes());
            let key = self.keys.find(theirs.key).expect("it has just opened a datagram");
            let path = Path { channel: kind::RESUME, from: self.me, to };
            PathKey::derive(key, theirs, path, floor).seal(head, rest);
        } else {
            self.outbound.skip_past(to, floor);
            let suite = if self.channel == kind::CLIENT { theirs } else { self.suite(self.cipher) };
            self.seal_as(kind::RESUME, suite, to, &mut resume);
        }
        self.set_answer(&resume);
    }

    /// A datagram to send to the source of the one last opened, and never larger than that one.
    #[inline]
    pub fn take_answer(&mut self) -> Option<&[u8]> {
        let len = std::mem::take(&mut self.answer_len);
        (len > 0).then(|| &self.answer[..len])
    }

    pub(super) fn set_answer(&mut self, answer: &[u8]) {
        self.answer[..answer.len()].copy_from_slice(answer);
        self.answer_len = answer.len();
    }

    /// Frees the keys of endpoints that have gone quiet. Call it whenever convenient: it costs one
    /// comparison, except once every [`KEY_IDLE`].
    #[inline]
    pub fn retire_idle(&mut self, now: Time) {
        if now >= self.next_sweep {
            self.next_sweep = now + KEY_IDLE;
            self.inbound.retire_idle();
            self.outbound.retire_idle();
        }
    }

    /// Every table with its bound.
    pub fn occupancy(&self) -> [Occupancy; 3] {
        let (ready, retired) = self.inbound.lens();
        let [sealing, opening, idle] = match self.channel {
            kind::CONTROL => ["control_sealing_keys", "control_windows", "control_idle_senders"],
            kind::DATA => ["data_sealing_keys", "data_windows", "data_idle_senders"],
            _ => ["client_sealing_keys", "client_windows", "client_idle_senders"],
        };
        [
            Occupancy { name: sealing, len: self.outbound.len(), bound: READY_KEYS_MAX },
            Occupancy { name: opening, len: ready, bound: READY_KEYS_MAX },
            Occupancy { name: idle, len: retired, bound: RETIRED_SENDERS_MAX },
        ]
    }

    pub(super) fn me(&self) -> Endpoint {
        self.me
    }

    pub(super) fn keys(&self) -> &Keyring {
        &self.keys
    }

    pub(super) fn versions(&self) -> Versions {
        self.versions
    }

    /// The counter that an unknown sender must be above.
    pub(super) fn floor(&self, holder: Option<Holder>) -> u64 {
        self.inbound.floor(holder)
    }

    #[inline]
    pub(super) fn ticket(&self) -> Option<&Ticket> {
        if let Tickets::Sent(ticket) = &self.tickets { Some(ticket) } else { None }
    }

    /// The first key, with `cipher`.
    #[inline]
    pub(super) fn suite(&self, cipher: Cipher) -> Suite {
        Suite { key: self.keys.first().id, cipher, holder: None }
    }

    /// As [`Inbound::suite_of`].
    #[inline]
    pub(super) fn suite_of(&self, sender: Endpoint) -> Option<Suite> {
        self.inbound.suite_of(sender)
    }

    pub(super) fn skip_past(&mut self, to: Endpoint, counter: u64) {
        self.outbound.skip_past(to, counter);
    }
}
