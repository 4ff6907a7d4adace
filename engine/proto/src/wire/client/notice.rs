//! What a node sends to an application.

use super::Failure;
use crate::{
    ClusterId, DropReason, Epoch, Id, Range, Session,
    wire::frame::{Fields, Frame, kind, put, range_bytes},
};

/// A frame from a node to an application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice<'a> {
    /// A request was handled.
    Reply(Reply<'a>),
    /// A request has failed.
    Failed {
        /// From the request.
        id: u64,
        /// Why.
        failure: Failure,
    },
    /// The answer to [`Command::Hello`](super::Command::Hello).
    Info(Info<'a>),
    /// A message for the attached application, which must answer it once.
    Deliver {
        /// Goes into the answer.
        token: u64,
        /// The key's fencing token.
        epoch: Epoch,
        /// The message's key.
        key: &'a [u8],
        /// The message's payload.
        payload: &'a [u8],
        /// Whether anybody reads the answer's payload.
        is_request: bool,
    },
    /// As [`Notice::Deliver`], for an application that has told its clock. It starts the call only
    /// before `start_by` and under a [`Notice::Permit`], and otherwise hands it back.
    TimedDeliver {
        /// Goes into the answer.
        token: u64,
        /// The key's fencing token.
        epoch: Epoch,
        /// Names the permit.
        round: u64,
        /// By the application's clock, when the caller has waited too long.
        start_by: u64,
        /// The message's key.
        key: &'a [u8],
        /// The message's payload.
        payload: &'a [u8],
        /// Whether anybody reads the answer's payload.
        is_request: bool,
    },
    /// Until when the calls of a round may be started.
    Permit {
        /// From the deliveries.
        round: u64,
        /// By the application's clock. Zero recalls the round for good.
        until: u64,
    },
    /// All that the node serves: sent on each change, and in answer to each attach and heartbeat.
    Ranges(Ranges<'a>),
    /// The application is not the shard's handler.
    Refused(Failure),
}

/// The owner's answer to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply<'a> {
    /// From the request.
    pub id: u64,
    /// The key's epoch when the request was handled.
    pub epoch: Epoch,
    /// Hops from the entry node to the owner; zero if they are the same.
    pub hops: u8,
    /// The owner's name, if the request asked for it.
    pub owner: Option<&'a str>,
    /// From the handler.
    pub payload: &'a [u8],
}

/// A node, as its clients need to know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Info<'a> {
    /// How many shards it runs.
    pub shards: u8,
    /// Its cluster, once it has one.
    pub cluster: Option<ClusterId>,
    /// Changes when it restarts.
    pub session: Session,
    /// The longest key.
    pub key_bytes_max: u16,
    /// The longest payload.
    pub payload_bytes_max: u16,
    /// The size, seal included, up to which to pack frames into a datagram.
    pub datagram_bytes: u16,
    /// Its name.
    pub name: &'a str,
}

/// The ranges that a node serves, with their epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranges<'a> {
    /// The node's process.
    pub session: Session,
    /// Within one session, a list with a lower serial is older.
    pub serial: u64,
    /// Each made by [`Ranges::entry`].
    pub entries: &'a [[u8; Ranges::ENTRY_BYTES]],
}

impl Ranges<'_> {
    /// A start, an end and an epoch.
    pub const ENTRY_BYTES: usize = 2 * Id::BYTES + 8;

    /// One range as it travels.
    pub fn entry(range: Range, epoch: Epoch) -> [u8; Ranges::ENTRY_BYTES] {
        let mut entry = [0; Ranges::ENTRY_BYTES];
        entry[..2 * Id::BYTES].copy_from_slice(range_bytes(range).as_flattened());
        entry[2 * Id::BYTES..].copy_from_slice(&epoch.0.to_le_bytes());
        entry
    }

    /// Each range with its epoch.
    pub fn iter(&self) -> impl Iterator<Item = (Range, Epoch)> {
        self.entries.iter().filter_map(|entry| {
            let mut fields = Fields(entry);
            Some((fields.range().ok()?, Epoch(fields.u64().ok()?)))
        })
    }
}

impl<'a> Notice<'a> {
    /// Appends the frame. Keys, names and payloads must be within their limits.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Notice::Reply(Reply { id, epoch, hops, owner, payload }) => {
                let (id, epoch) = (&id.to_le_bytes(), &epoch.0.to_le_bytes());
                match owner.map(str::as_bytes) {
                    None => put(out, kind::REPLY, hops, &[id, epoch, payload]),
                    Some(name) => {
                        let parts = [id, epoch, &[name.len() as u8][..], name, payload];
                        put(out, kind::NAMED_REPLY, hops, &parts);
                    }
                }
            }
            Notice::Failed { id, failure } => {
                put(out, kind::FAILED, failure as u8, &[&id.to_le_bytes()]);
            }
            Notice::Info(info) => {
                let parts: [&[u8]; _] = [
                    &info.cluster.map_or(0, |cluster| cluster.0).to_le_bytes(),
                    &info.session.0.to_le_bytes(),
                    &info.key_bytes_max.to_le_bytes(),
                    &info.payload_bytes_max.to_le_bytes(),
                    &info.datagram_bytes.to_le_bytes(),
                    info.name.as_bytes(),
                ];
                put(out, kind::INFO, info.shards, &parts);
            }
            Notice::Deliver { token, epoch, key, payload, is_request } => {
                let kind = if is_request { kind::DELIVER_REQUEST } else { kind::DELIVER_SEND };
                let parts = [&token.to_le_bytes(), &epoch.0.to_le_bytes(), key, payload];
                put(out, kind, key.len() as u8, &parts);
            }
            Notice::TimedDeliver { token, epoch, round, start_by, key, payload, is_request } => {
                let kind = if is_request { kind::TIMED_REQUEST } else { kind::TIMED_SEND };
                let words = [token, epoch.0, round, start_by].map(u64::to_le_bytes);
                put(out, kind, key.len() as u8, &[words.as_flattened(), key, payload]);
            }
            Notice::Permit { round, until } => {
                put(out, kind::PERMIT, 0, &[&round.to_le_bytes(), &until.to_le_bytes()]);
            }
            Notice::Ranges(Ranges { session, serial, entries }) => {
                let parts =
                    [&session.0.to_le_bytes(), &serial.to_le_bytes(), entries.as_flattened()];
                put(out, kind::RANGES, 0, &parts);
            }
            Notice::Refused(failure) => put(out, kind::REFUSED, failure as u8, &[]),
        }
    }

    /// Reads a frame.
    #[inline]
    pub fn decode(frame: Frame<'a>) -> Result<Notice<'a>, DropReason> {
        let mut fields = Fields(frame.body);
        let failure = || Failure::from_code(frame.small).ok_or(DropReason::Malformed);
        Ok(match frame.kind {
            kind::REPLY | kind::NAMED_REPLY => Notice::Reply(Reply {
                id: fields.u64()?,
                epoch: Epoch(fields.u64()?),
                hops: frame.small,
                owner: match frame.kind {
                    kind::REPLY => None,
                    _ => Some(fields.u8().and_then(|count| fields.text(count.into()))?),
                },
                payload: fields.0,
            }),
            kind::FAILED => Notice::Failed { id: fields.u64()?, failure: failure()? },
            kind::INFO => Notice::Info(Info {
                shards: frame.small,
                cluster: Some(fields.u64()?).filter(|&id| id != 0).map(ClusterId),
                session: Session(fields.u64()?),
                key_bytes_max: fields.u16()?,
                payload_bytes_max: fields.u16()?,
                datagram_bytes: fields.u16()?,
                name: fields.text(fields.0.len())?,
            }),
            kind::DELIVER_SEND | kind::DELIVER_REQUEST => Notice::Deliver {
                token: fields.u64()?,
                epoch: Epoch(fields.u64()?),
                key: fields.bytes(frame.small.into())?,
                payload: fields.0,
                is_request: frame.kind == kind::DELIVER_REQUEST,
            },
            kind::TIMED_SEND | kind::TIMED_REQUEST => Notice::TimedDeliver {
                token: fields.u64()?,
                epoch: Epoch(fields.u64()?),
                round: fields.u64()?,
                start_by: fields.u64()?,
                key: fields.bytes(frame.small.into())?,
                payload: fields.0,
                is_request: frame.kind == kind::TIMED_REQUEST,
            },
            kind::PERMIT => Notice::Permit { round: fields.u64()?, until: fields.u64()? },
            kind::RANGES => Notice::Ranges(Ranges {
                session: Session(fields.u64()?),
                serial: fields.u64()?,
                entries: match fields.0.as_chunks() {
                    (entries, []) => entries,
                    _ => return Err(DropReason::Malformed),
                },
            }),
            kind::REFUSED => Notice::Refused(failure()?),
            _ => return Err(DropReason::Malformed),
        })
    }
}
