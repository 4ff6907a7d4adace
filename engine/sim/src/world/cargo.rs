//! Which messages a datagram holds, so that its loss excuses those and no others.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    rc::Rc,
    time::Duration,
};

use ringway_proto::{
    Endpoint, Session,
    seal::{Keyring, Sealer, Versions},
    wire::{
        client::Command,
        frame::{Frame, Frames, kind},
    },
};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::{Ledger, Loss, Packet};
use crate::check::Breach;

/// A shard waits a second for the parts of a message, by a clock that may be fast.
const PARTS_PATIENCE: Duration = Duration::from_millis(990);

/// What a datagram means to the ledger. Its copies share it.
#[derive(Clone, Default)]
pub(super) enum Cargo {
    #[default]
    None,
    Messages(Rc<Manifest>),
    /// From an application, for a call that it never started.
    HandBack(usize),
    /// From an application, for a call that has ended.
    Answer(usize),
}

#[derive(Default)]
pub(super) struct Manifest {
    whole: Vec<usize>,
    /// Messages of which it holds a part.
    split: Vec<usize>,
    sent_at: Duration,
    /// Copies still under way besides the first.
    spares: Cell<u8>,
    is_read: Cell<bool>,
}

impl Cargo {
    pub fn of(whole: Vec<usize>) -> Cargo {
        match whole.is_empty() {
            true => Cargo::None,
            false => Cargo::Messages(Rc::new(Manifest { whole, ..Manifest::default() })),
        }
    }

    /// The network has made a second copy.
    pub fn note_copy(&self) {
        if let Cargo::Messages(manifest) = self {
            manifest.spares.set(manifest.spares.get() + 1);
        }
    }

    /// One copy will never be read.
    pub fn lose(&self, ledger: &mut Ledger, loss: Loss) {
        match self {
            Cargo::Messages(manifest) => match manifest.spares.get().checked_sub(1) {
                Some(spares) => manifest.spares.set(spares),
                None if manifest.is_read.get() => {}
                None => ledger.lose(manifest.whole.iter().chain(&manifest.split).copied(), loss),
            },
            &Cargo::HandBack(number) => ledger.lose([number], loss),
            Cargo::None | Cargo::Answer(_) => {}
        }
    }

    /// A shard reads one copy, and must account for its messages from now on.
    pub fn note_read(&self, ledger: &mut Ledger, now: Duration) {
        if let Cargo::Messages(manifest) = self
            && !manifest.is_read.replace(true)
            && now - manifest.sent_at >= PARTS_PATIENCE
        {
            ledger.lose(manifest.split.iter().copied(), Loss::LatePart);
        }
    }
}

/// Reads the datagrams between nodes, with the keys of their sender.
#[derive(Default)]
pub(super) struct Wiretap {
    /// The processes that have run at each address, any of which a datagram may be sealed for.
    sessions: HashMap<IpAddr, Vec<Session>, Xxh3DefaultBuilder>,
}

impl Wiretap {
    pub fn note_start(&mut self, address: IpAddr, session: Session) {
        self.sessions.entry(address).or_default().push(session);
    }

    /// Gives their cargo to the datagrams that one shard sends to others in one turn.
    pub fn label(
        &self,
        packets: &mut [Packet],
        (keys, versions): (&Keyring, Versions),
        ledger: &Ledger,
        sent_at: Duration,
    ) -> Result<(), Breach> {
        let mut manifests: Vec<_> =
            packets.iter().map(|_| Manifest { sent_at, ..Manifest::default() }).collect();
        // The parts of a split message leave in order: its bytes, and the datagrams that hold them.
        let mut splits = BTreeMap::<[u8; 4], (Vec<u8>, Vec<usize>)>::new();
        for (index, packet) in packets.iter().enumerate() {
            let mut sessions = self.sessions.get(&packet.to.ip()).into_iter().flatten().rev();
            let body = sessions.find_map(|&session| open(packet, session, keys, versions));
            for frame in Frames(&body.unwrap_or_default()).flatten() {
                match frame.body.split_first_chunk::<8>() {
                    Some((&[a, b, c, d, ..], part)) if frame.kind == kind::FRAGMENT => {
                        let (bytes, carriers) = splits.entry([a, b, c, d]).or_default();
                        bytes.extend(part);
                        carriers.push(index);
                    }
                    _ => manifests[index].whole.extend(number(frame, ledger)?),
                }
            }
        }
        for (bytes, carriers) in splits.values() {
            for frame in Frames(bytes).flatten() {
                let number = number(frame, ledger)?;
                carriers.iter().for_each(|&index| manifests[index].split.extend(number));
            }
        }
        for (packet, manifest) in packets.iter_mut().zip(manifests) {
            if !(manifest.whole.is_empty() && manifest.split.is_empty()) {
                packet.cargo = Cargo::Messages(Rc::new(manifest));
            }
        }
        Ok(())
    }
}

/// The message in a frame between nodes, if it holds one.
fn number(frame: Frame, ledger: &Ledger) -> Result<Option<usize>, Breach> {
    let payload = match Command::decode(frame) {
        Ok(Command::Send { payload, .. } | Command::Request { payload, .. }) => payload,
        _ if frame.kind == kind::LINE => &frame.body[size_of::<u128>()..],
        _ => return Ok(None),
    };
    ledger.identify(payload).map(Some)
}

/// The body of a datagram between nodes, if it is sealed for `session`.
fn open(packet: &Packet, session: Session, keys: &Keyring, versions: Versions) -> Option<Vec<u8>> {
    let (receiver, mut bytes) =
        (Endpoint { session, shard: packet.bytes[1] }, packet.bytes.clone());
    let mut sealer = Sealer::new(receiver, keys).with_versions(versions);
    sealer.open(&mut bytes).ok()?.map(|(_, body)| body.to_vec())
}
