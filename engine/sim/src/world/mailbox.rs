//! The back end of a simulated shard: its sockets' buffers and its queues.

use std::{collections::VecDeque, convert::Infallible, marker::PhantomData};

use ringway_proto::{
    Time, Vitals,
    data::{Arrival, Backend, LateAnswer, Parcel, Port, Read, ShardEvent, Token, Transmit, Word},
};

use super::{Cargo, Packet, handler::Witness};

/// What the daemon gets for each socket, in the kernel's accounting.
pub const SOCKET_BYTES_DEFAULT: usize = 8 << 20;

/// What the kernel charges for a datagram besides its bytes.
pub(super) const DATAGRAM_OVERHEAD_BYTES: usize = 768;

struct Socket {
    port: Port,
    packets: VecDeque<Packet>,
    bytes: usize,
    is_watched: bool,
    /// It is read until it is empty, although it is not watched.
    is_wanted: bool,
}

/// What waits for a shard.
pub(super) struct Mailbox {
    pub words: VecDeque<Word>,
    pub parcels: VecDeque<Parcel>,
    /// Each with the number of its message.
    pub answers: VecDeque<(Token, usize)>,
    /// Frames from the client in this process.
    pub letters: VecDeque<Vec<u8>>,
    /// The size of each socket's buffer.
    pub socket_bytes: usize,
    /// The one that is read next comes first.
    sockets: VecDeque<Socket>,
}

impl Mailbox {
    pub fn new() -> Mailbox {
        let (words, parcels, answers, letters, sockets) = Default::default();
        Mailbox { words, parcels, answers, letters, sockets, socket_bytes: SOCKET_BYTES_DEFAULT }
    }

    fn socket(&mut self, port: Port) -> &mut Socket {
        let index = self.sockets.iter().position(|socket| socket.port == port);
        let index = index.unwrap_or_else(|| {
            let packets = VecDeque::new();
            let socket = Socket { port, packets, bytes: 0, is_watched: true, is_wanted: false };
            self.sockets.push_back(socket);
            self.sockets.len() - 1
        });
        &mut self.sockets[index]
    }

    /// Says whether the packet wakes the shard, or gives its cargo back if its socket is full.
    pub fn receive(&mut self, packet: Packet) -> Result<bool, Cargo> {
        let port = packet.port().expect("it is for a shard");
        let (bound, socket) = (self.socket_bytes, self.socket(port));
        if socket.bytes >= bound {
            return Err(packet.cargo);
        }
        socket.bytes += packet.bytes.len() + DATAGRAM_OVERHEAD_BYTES;
        socket.packets.push_back(packet);
        Ok(socket.is_watched)
    }

    fn readable(&self) -> Option<usize> {
        let is_readable = |it: &Socket| (it.is_watched || it.is_wanted) && !it.packets.is_empty();
        self.sockets.iter().position(is_readable)
    }

    fn has_mail(&self) -> bool {
        !(self.parcels.is_empty() && self.answers.is_empty() && self.letters.is_empty())
    }

    /// Whether a sleep would end at once.
    pub fn has_work(&self) -> bool {
        self.has_mail() || !self.words.is_empty() || self.readable().is_some()
    }

    /// Empties the sockets, and takes the letters and answers away. The parcels stay.
    pub fn take_unread(&mut self) -> impl Iterator<Item = Cargo> {
        self.answers.clear();
        self.letters.clear();
        let packets = self.sockets.drain(..).flat_map(|socket| socket.packets);
        packets.map(|packet| packet.cargo)
    }
}

/// What a turn has handed over.
#[derive(Default)]
pub(super) struct Output {
    pub parcels: Vec<Parcel>,
    pub events: Vec<ShardEvent>,
    pub transmits: Vec<Transmit>,
    pub vitals: Option<Vitals>,
    /// `None` if the next turn follows at once.
    pub wake: Option<Time>,
}

/// A mailbox for the length of half a turn.
pub(super) struct Wired<'m, 'w> {
    mailbox: &'m mut Mailbox,
    /// The datagram or the letter that the shard is reading.
    buffer: Vec<u8>,
    pub output: Output,
    witness: PhantomData<Witness<'w>>,
}

impl<'m> Wired<'m, '_> {
    pub fn new(mailbox: &'m mut Mailbox) -> Self {
        Wired { mailbox, buffer: Vec::new(), output: Output::default(), witness: PhantomData }
    }
}

impl<'w> Backend for Wired<'_, 'w> {
    type Host = Witness<'w>;
    type Error = Infallible;

    fn word(&mut self) -> Option<Word> {
        self.mailbox.words.pop_front()
    }

    fn has_mail(&self) -> bool {
        self.mailbox.has_mail()
    }

    fn parcel(&mut self) -> Option<Parcel> {
        self.mailbox.parcels.pop_front()
    }

    fn answer(&mut self, witness: &mut Witness<'w>) -> Option<LateAnswer> {
        let (token, number) = self.mailbox.answers.pop_front()?;
        Some((token, Ok(witness.finish(number))))
    }

    fn letter(&mut self, _: &mut Witness<'w>) -> Option<&[u8]> {
        self.buffer = self.mailbox.letters.pop_front()?;
        Some(&self.buffer)
    }

    fn read(&mut self, witness: &mut Witness<'w>) -> Option<Read<'_>> {
        let index = self.mailbox.readable()?;
        self.mailbox.sockets.rotate_left(index + 1);
        let socket = self.mailbox.sockets.back_mut()?;
        let Packet { from, bytes, cargo, .. } = socket.packets.pop_front()?;
        socket.bytes -= bytes.len() + DATAGRAM_OVERHEAD_BYTES;
        socket.is_wanted &= !socket.packets.is_empty();
        self.buffer = bytes;
        witness.read(cargo);
        let arrival = Arrival { port: socket.port, from, local: None };
        Some(Read { arrival, bytes: &mut self.buffer, segment_bytes: 0, passes: 0, truncated: 0 })
    }

    fn has_backlog(&self) -> bool {
        self.mailbox.readable().is_some()
    }

    fn watch(&mut self, port: Port, on: bool) -> Result<(), Infallible> {
        self.mailbox.socket(port).is_watched = on;
        Ok(())
    }

    fn read_soon(&mut self, port: Port) {
        let socket = self.mailbox.socket(port);
        socket.is_wanted = !socket.packets.is_empty();
    }

    fn pass_on(&mut self, parcel: Parcel) {
        self.output.parcels.push(parcel);
    }

    fn act_on(&mut self, event: ShardEvent) -> Result<(), Infallible> {
        self.output.events.push(event);
        Ok(())
    }

    fn exchange(
        &mut self,
        _: Time,
        all: &[Transmit],
        wake: Option<Time>,
    ) -> Result<(), Infallible> {
        self.output.transmits = all.to_vec();
        self.output.wake = wake.filter(|_| !self.mailbox.has_work());
        Ok(())
    }

    fn report(&mut self, vitals: Vitals) {
        self.output.vitals = Some(vitals);
    }
}
