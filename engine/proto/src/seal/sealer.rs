//! Seals and opens the datagrams of one socket, in place.

use zerocopy::FromBytes;

use super::{
    Keyring, OVERHEAD_BYTES, TAG_BYTES, Versions,
    cipher::{Cipher, Path},
    header::{Header, kind, receiver_hint},
    inbound::{Inbound, Rejected},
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

/// Seals and opens the datagrams of one shard's data socket. Between endpoints that have met, it
/// allocates only when a key has used up its budget.
pub struct Sealer {
    channel: u8,
    me: Endpoint,
    /// On the control socket, the advertised port, which takes the place of the shard numbers.
    port: Option<u16>,
    versions: Versions,
    keys: Keyring,
    /// Seals under the key that the receiver last used. If both ends did, neither would move on.
    answers_in_kind: bool,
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

    pub(super) fn on_channel(channel: u8, me: Endpoint, keys: &Keyring) -> Sealer {
        Sealer {
            channel,
            me,
            port: None,
            versions: if channel == kind::CLIENT { Versions::CLIENT } else { Versions::CURRENT },
            keys: keys.clone(),
            answers_in_kind: false,
            inbound: Inbound::new(),
            outbound: Outbound::new(),
            answer: [0; ANSWER_BYTES_MAX],
            answer_len: 0,
            next_sweep: Time::ZERO,
        }
    }

    pub(super) fn for_client_port(me: Endpoint, keys: &Keyring) -> Sealer {
        Sealer { answers_in_kind: true, ..Sealer::on_channel(kind::CLIENT, me, keys) }
    }

    pub(super) fn for_control(session: Session, port: u16, keys: &Keyring) -> Sealer {
        let me = Endpoint { session, shard: 0 };
        Sealer { port: Some(port), ..Sealer::on_channel(kind::CONTROL, me, keys) }
    }

    /// Speaks other versions than this release's, as a neighbouring release would.
    pub fn with_versions(self, versions: Versions) -> Sealer {
        Sealer { versions, ..self }
    }

    /// Replaces the cluster keys. It costs one comparison if they are the same.
    pub fn set_keys(&mut self, keys: &Keyring) {
        if self.keys != *keys {
            self.outbound.forget_keys();
            self.inbound.retain_keys(|id| self.keys.find(id) == keys.find(id));
            self.keys = keys.clone();
        }
    }

    /// Seals a datagram that holds [`HEADER_BYTES`](super::HEADER_BYTES) of room, the body, and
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
        // A client may hold just one of the keys, so it is answered under the one it used.
        let theirs = (self.answers_in_kind && self.keys.count() > 1)
            .then(|| self.keys.find(self.inbound.key_of(to)?));
        let key = theirs.flatten().unwrap_or(self.keys.first());
        let header = Header {
            version_and_kind: self.versions.sends << 4 | kind,
            lane: self.port.map_or([to.shard, self.me.shard], u16::to_le_bytes),
            key: key.id,
            receiver: receiver_hint(to.session),
            sender: self.me.session.0.into(),
            counter: [0; 7],
        };
        let path = Path { channel: self.channel, from: self.me, to };
        self.outbound.seal(key, path, header, datagram);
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
        let (header, rest) = self.split(datagram)?;
        let key = self.keys.find(header.key).ok_or(DropReason::WrongKey)?;
        if header.receiver != receiver_hint(self.me.session) {
            return Err(DropReason::StaleSession);
        }
        let shard = if self.port.is_some() { 0 } else { header.lane[1] };
        let from = Endpoint { session: Session(header.sender.get()), shard };
        let path = Path { channel: self.channel, from, to: self.me };
        if header.kind() == kind::RESUME {
            // It needs no replay window, since a second copy changes nothing.
            Cipher::derive(key, path, header.counter()).open(&header, rest)?;
            self.outbound.skip_past(from, header.counter());
            return Ok(None);
        }
        match self.inbound.open(key, path, &header, rest) {
            Ok(body) => Ok(Some((header, from, body))),
            Err(Rejected::Dropped(reason)) => Err(reason),
            Err(Rejected::BelowFloor) => {
                self.ask_to_resume(from);
                Err(DropReason::Replayed)
            }
        }
    }

    /// Makes every check that needs no key.
    #[inline]
    fn split<'a>(&self, datagram: &'a mut [u8]) -> Result<(Header, &'a mut [u8]), DropReason> {
        let first = *datagram.first().ok_or(DropReason::Empty)?;
        if datagram.len() > DATAGRAM_BYTES_MAX && self.channel != kind::CLIENT {
            return Err(DropReason::TooLarge);
        }
        if !self.versions.opens(first >> 4) {
            return Err(DropReason::WrongVersion);
        }
        let (header, rest) =
            Header::mut_from_prefix(datagram).map_err(|_| DropReason::Truncated)?;
        if rest.len() < TAG_BYTES {
            return Err(DropReason::Truncated);
        }
        match header.kind() {
            kind if kind == self.channel || kind == kind::RESUME => Ok((*header, rest)),
            kind::PART if self.channel == kind::CONTROL => Ok((*header, rest)),
            _ => Err(DropReason::Malformed),
        }
    }

    #[cold]
    fn ask_to_resume(&mut self, sender: Endpoint) {
        let mut resume = [0; OVERHEAD_BYTES];
        self.outbound.skip_past(sender, self.inbound.floor());
        self.seal_kind(kind::RESUME, sender, &mut resume);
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
    pub(super) fn floor(&self) -> u64 {
        self.inbound.floor()
    }

    pub(super) fn skip_past(&mut self, to: Endpoint, counter: u64) {
        self.outbound.skip_past(to, counter);
    }
}
