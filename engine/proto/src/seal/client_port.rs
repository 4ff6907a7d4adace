//! A node's end of its clients' seals.

use zerocopy::{FromBytes, IntoBytes};

use super::{
    CLIENT_HELLO_BYTES, Cipher, Keyring, OVERHEAD_BYTES, Role, Sealer, Versions,
    guest::{TICKET_BYTES, Ticket},
    handshake::{Greeting, Rebuff, first_byte},
    header::{Header, kind},
};
use crate::{DropReason, Endpoint, Occupancy, Session, Time};

/// A new client counts on from the node's clock in steps of 64 ns. Nobody sends faster, so it
/// starts above every forgotten client, on every shard.
const CLOCK_TO_COUNTER_SHIFT: u32 = 6;

/// Whether a datagram is for [`ClientPort::open`]: neither a plain one nor another node's.
#[inline]
pub fn is_sealed_client(datagram: &[u8]) -> bool {
    const { assert!(first_byte::CLIENT_HELLO & kind::MASK == kind::CLIENT) };
    datagram.first().is_some_and(|first| first & kind::MASK == kind::CLIENT)
}

/// A client, its role and the decrypted body, or `None` if the datagram was a `Hello`.
pub type FromClient<'a> = Option<(Endpoint, Role, &'a mut [u8])>;

/// One shard's end of its clients' seals, on whichever socket they come. It keeps nothing for a
/// client until a datagram of that client has opened.
pub struct ClientPort {
    /// One for each [`Role`], so that guests cannot fill the tables of members.
    sealers: [Sealer; 2],
    shards: u8,
    takes_aegis: bool,
    /// The sealer that holds the answer to the last datagram.
    answering: Role,
}

impl ClientPort {
    /// The port of shard `me`, in a node of `shards`. Make only one for an endpoint.
    pub fn new(me: Endpoint, shards: u8, keys: &Keyring) -> ClientPort {
        let sealers = [Role::Member, Role::Guest].map(|role| Sealer::for_port(role, me, keys));
        ClientPort { sealers, shards, takes_aegis: true, answering: Role::Member }
    }

    /// With [`Cipher::AesGcm`] it refuses AEGIS. Otherwise it takes both.
    pub fn with_cipher(self, cipher: Cipher) -> ClientPort {
        ClientPort { takes_aegis: cipher == Cipher::Aegis, ..self }
    }

    /// As [`Sealer::set_keys`].
    pub fn set_keys(&mut self, keys: &Keyring) {
        self.sealers.iter_mut().for_each(|sealer| sealer.set_keys(keys));
    }

    /// As [`Sealer::seal`], in the key and cipher that `client` last used with this shard.
    ///
    /// A member that the shard does not know gets the first key and AES-GCM. A guest's key is then
    /// unknown, so the datagram is wiped, and the error is [`DropReason::NoSession`].
    #[inline]
    pub fn seal(&mut self, client: Endpoint, datagram: &mut [u8]) -> Result<(), DropReason> {
        let role = Role::of(client);
        let sealer = &mut self.sealers[role as usize];
        let suite = match (sealer.suite_of(client), role) {
            (Some(suite), _) => suite,
            (None, Role::Member) => sealer.suite(Cipher::AesGcm),
            (None, Role::Guest) => {
                datagram.fill(0);
                return Err(DropReason::NoSession);
            }
        };
        sealer.seal_as(kind::CLIENT, suite, client, datagram);
        Ok(())
    }

    /// As [`Sealer::open`], and also answers a `Hello`.
    #[inline]
    pub fn open<'a>(
        &mut self,
        now: Time,
        datagram: &'a mut [u8],
    ) -> Result<FromClient<'a>, DropReason> {
        let shard = datagram.get(2).copied().unwrap_or(0);
        let role = match datagram.first() {
            Some(&first_byte::CLIENT_HELLO) if datagram.len() > CLIENT_HELLO_BYTES => Role::Guest,
            Some(&first_byte::CLIENT_HELLO) => Role::Member,
            _ => Role::of(Endpoint { session: Session(0), shard }),
        };
        self.answering = role;
        let sealer = &mut self.sealers[role as usize];
        sealer.set_answer(&[]);
        let Some(&first) = datagram.first() else { return Err(DropReason::Empty) };
        if !is_sealed_client(datagram) {
            return Err(DropReason::Unsealed);
        }
        let start = datagram.first_chunk::<OVERHEAD_BYTES>().copied();
        let opened = match first {
            first_byte::CLIENT_HELLO => {
                welcome(sealer, role, self.shards, now, datagram).map(|()| None)
            }
            _ if !self.takes_aegis && Header::cipher_of(first) == Cipher::Aegis => {
                Err(DropReason::WrongCipher)
            }
            _ => sealer.open(datagram),
        };
        if let Err(reason) = opened
            && let Some(notice) = start.and_then(|s| Rebuff::about(&s, reason, Versions::CLIENT))
        {
            sealer.set_answer(notice.as_bytes());
        }
        Ok(opened?.map(|(client, body)| (client, role, body)))
    }

    /// As [`Sealer::take_answer`].
    #[inline]
    pub fn take_answer(&mut self) -> Option<&[u8]> {
        self.sealers[self.answering as usize].take_answer()
    }

    /// As [`Sealer::retire_idle`].
    #[inline]
    pub fn retire_idle(&mut self, now: Time) {
        self.sealers.iter_mut().for_each(|sealer| sealer.retire_idle(now));
    }

    /// Every table with its bound, those of members and guests added up.
    pub fn occupancy(&self) -> [Occupancy; 3] {
        let [mut tables, guests] = self.sealers.each_ref().map(Sealer::occupancy);
        for (table, guests) in tables.iter_mut().zip(guests) {
            table.len += guests.len;
            table.bound += guests.bound;
        }
        tables
    }
}

#[cold]
fn welcome(
    sealer: &mut Sealer,
    role: Role,
    shards: u8,
    now: Time,
    datagram: &[u8],
) -> Result<(), DropReason> {
    let tail_bytes = if role == Role::Guest { TICKET_BYTES } else { 0 };
    let (hello, tail) = Greeting::parse(datagram, tail_bytes)?;
    let holder = Ticket::ref_from_bytes(tail).ok().map(|ticket| ticket.holder);
    let key = sealer.keys().find(hello.key).ok_or(DropReason::WrongKey)?;
    let key = holder.map_or_else(|| key.clone(), |holder| key.for_holder(holder));
    Greeting::verify(&key, datagram)?;
    let counter = sealer.floor(holder).max(now.as_nanos() >> CLOCK_TO_COUNTER_SHIFT);
    let welcome = hello.welcome(sealer, shards, counter);
    sealer.set_answer(&welcome.write::<CLIENT_HELLO_BYTES>(&key, &[]));
    Ok(())
}
