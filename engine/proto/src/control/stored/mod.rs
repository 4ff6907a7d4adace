//! The two files of a data directory.
//!
//! Each is an 8-byte magic, a little-endian 32-bit format number, a body, and the little-endian
//! XXH3-64 of all that. A released format must open in every later release, so a body may only gain
//! fields at its very end. Any other change to a layout needs a new number and a migration.

mod format1;

use std::{io, net::SocketAddr};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{
    lease::{Arbiter, Ballot, FenceState, Roster, RosterNumber, Seat},
    origin::Past,
    report::Fatal,
    ring::Charter,
    tables::SavedTable,
};
use crate::{
    ClusterId, Id, Name, Range,
    wire::form::{Disk, Form, decode, fields, via},
};

/// What a node must not forget.
#[derive(Clone, Debug)]
pub struct StateFile {
    pub cluster_name: Name,
    pub charter: Charter,
    /// Saved once the node has joined under it.
    pub id: Option<Id>,
    /// Orders this node's announcements across restarts.
    pub start_count: u32,
    pub fence: Option<FenceState>,
    pub past: Past,
    pub is_drained: bool,
}

/// What only makes a restart quicker.
#[derive(Clone, Debug, Default)]
pub struct HintsFile {
    pub cluster: Option<ClusterId>,
    pub neighbours: Vec<SocketAddr>,
    pub range: Option<Range>,
    pub tables: Vec<u8>,
}

/// A hints file that has yet to be encoded, which for a large table is best done in the background.
#[derive(Debug)]
pub struct Hints {
    /// All but the table.
    pub(super) file: HintsFile,
    pub(super) table: SavedTable,
}

impl Hints {
    /// Writes the file, and returns its checksum.
    pub fn write_to(&self, mut out: impl io::Write) -> io::Result<u64> {
        let (mut head, (len, table)) = (self.file.encode(), self.table.pieces());
        // The checksum, and the length of the empty table before it.
        head.truncate(head.len() - size_of::<u64>() - 1);
        Form::<Disk>::put(&len, &mut head);
        let mut checksum = Xxh3::new();
        for piece in [head].into_iter().chain(table) {
            checksum.update(&piece);
            out.write_all(&piece)?;
        }
        out.write_all(&checksum.digest().to_le_bytes()).map(|()| checksum.digest())
    }

    /// The whole file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).expect("a vector takes any length");
        bytes
    }
}

via!(Disk: Seat as ([u8; 8], SocketAddr), |seat| (seat.disk.to_le_bytes(), seat.address),
    |(disk, address)| Some(Seat { disk: u64::from_le_bytes(disk), address }));
fields! { Disk, Fixed:
    StateFile { cluster_name, charter, id, start_count, fence, past, is_drained = false }
    Charter { id, consistency, founder, founder_address }
    FenceState { seat, name, roster, ceiling, promised, accepted }
    Roster { number, seats, outgoing, floor, timing, earlier }
    Arbiter { seat, name, zone }
    RosterNumber { generation, version }
    Ballot { round, proposer }
    Past { is_provisional, floor }
    HintsFile { cluster, neighbours, range, tables }
}

/// Reads both files. Hints that are damaged, or of another cluster, count as none.
pub fn open(
    cluster_name: &Name,
    state: Option<&[u8]>,
    hints: Option<&[u8]>,
) -> Result<(Option<StateFile>, HintsFile), Fatal> {
    let Some(state) = state.map(StateFile::decode).transpose()? else {
        return Ok(Default::default());
    };
    if state.cluster_name != *cluster_name {
        return Err(Fatal::OtherCluster {
            stored: state.cluster_name,
            given: cluster_name.clone(),
        });
    }
    let hints = hints.and_then(|hints| HintsFile::decode(hints).ok());
    let hints = hints.filter(|hints| hints.cluster == Some(state.charter.id));
    Ok((Some(state), hints.unwrap_or_default()))
}

/// A value that has a file of its own.
pub trait File: Form<Disk> {
    const MAGIC: &[u8; 8];
    /// The format that is written.
    const FORMAT: u32;

    /// Reads a body of an earlier format.
    fn migrate(format: u32, _body: &[u8]) -> Result<Self, Fatal> {
        Err(Fatal::NewerFormat(format))
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = [&Self::MAGIC[..], &Self::FORMAT.to_le_bytes()].concat();
        self.put(&mut bytes);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Result<Self, Fatal> {
        let (format, body) = bytes
            .split_last_chunk()
            .filter(|(content, checksum)| xxh3_64(content) == u64::from_le_bytes(**checksum))
            .and_then(|(content, _)| content.strip_prefix(Self::MAGIC)?.split_first_chunk())
            .ok_or(Fatal::DamagedState)?;
        match u32::from_le_bytes(*format) {
            format if format == Self::FORMAT => decode(body).ok_or(Fatal::DamagedState),
            other => Self::migrate(other, body),
        }
    }
}

impl File for StateFile {
    const MAGIC: &[u8; 8] = b"RINGWAYS";
    const FORMAT: u32 = 2;

    fn migrate(format: u32, body: &[u8]) -> Result<StateFile, Fatal> {
        match format {
            1 => format1::read(body).ok_or(Fatal::DamagedState),
            other => Err(Fatal::NewerFormat(other)),
        }
    }
}

impl File for HintsFile {
    const MAGIC: &[u8; 8] = b"RINGWAYH";
    const FORMAT: u32 = 1;
}
