//! The context frame: written once for a run of messages, so that no node remembers a request.

use std::{
    net::{IpAddr, SocketAddr, SocketAddrV6},
    time::Duration,
};

use super::{Fields, Frame, HEAD_BYTES, begin, end, kind};
use crate::{DropReason, Endpoint, Session};

/// Where a run of messages came from, which is where their replies go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    /// How they got here.
    pub trail: Trail,
    /// Where they entered the ring.
    pub entry: Entry,
    /// Who sent them there.
    pub caller: Caller,
}

/// The shard at which a message entered the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its process and number.
    pub endpoint: Endpoint,
    /// Its node's data address.
    pub address: SocketAddr,
}

/// Whom the entry node answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The process that embeds it, or nobody.
    Local,
    /// An application on the client port, with its endpoint if it seals.
    Client(Remote, Option<Endpoint>),
    /// A sender at the gateway of this number.
    Gateway(Remote, u8),
    /// A sealing client on the data port.
    Visitor(Remote, Endpoint),
    /// Whoever has the flow with this ticket. Such messages never leave their shard.
    Flow(u64),
}

/// Both ends of a datagram that came from outside the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The sender.
    pub address: SocketAddr,
    /// The address that it sent to, if the socket has several.
    pub local: Option<IpAddr>,
}

/// What keeps a message from circling or waiting for ever (M2, M4).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trail {
    /// Hops so far.
    pub hops: u8,
    /// The latest hops in a row that went to a presumed owner.
    pub direct: u8,
    /// Time spent in queues, as [`Trail::wait_time`] reads it.
    pub waited: u8,
    /// The low half of the session that made the last hop.
    pub previous: u32,
}

impl Trail {
    /// [`Trail::waited`] counts in fine steps for as long as a request may wait, and then in coarse
    /// ones for as long as gateway traffic may.
    const FINE_STEPS: u64 = 192;
    const FINE_MS: u64 = 16;
    const COARSE_MS: u64 = 200;

    /// The time spent in queues.
    pub fn wait_time(&self) -> Duration {
        let steps = u64::from(self.waited);
        let fine = steps.min(Trail::FINE_STEPS);
        Duration::from_millis(fine * Trail::FINE_MS + (steps - fine) * Trail::COARSE_MS)
    }

    /// What [`Trail::waited`] becomes after `more` time in a queue. A millisecond shows already,
    /// since a gateway's server gets all that has waited at a pace.
    pub fn waited_after(&self, more: Duration) -> u8 {
        let millis = (self.wait_time() + more).as_millis() as u64;
        let fine = millis.min(Trail::FINE_STEPS * Trail::FINE_MS);
        let steps = fine / Trail::FINE_MS + (millis - fine) / Trail::COARSE_MS;
        steps.max(millis.min(1)).try_into().unwrap_or(u8::MAX)
    }
}

impl Context {
    /// The size of the largest context frame: a sealed client, and IPv6 throughout.
    pub const BYTES_MAX: usize = HEAD_BYTES + 7 + 9 + 23 + 23 + 17 + 9;

    /// Appends the frame.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = begin(out);
        let Trail { hops, direct, waited, previous } = self.trail;
        let [a, b, c, d] = previous.to_le_bytes();
        out.extend_from_slice(&[hops, direct, waited, a, b, c, d]);
        put_endpoint(out, self.entry.endpoint);
        put_address(out, self.entry.address);
        let caller = match self.caller {
            Caller::Local => 0,
            Caller::Client(remote, None) => {
                put_remote(out, remote);
                1
            }
            Caller::Client(remote, Some(endpoint)) => {
                put_remote(out, remote);
                put_endpoint(out, endpoint);
                2
            }
            Caller::Gateway(remote, index) => {
                put_remote(out, remote);
                out.push(index);
                3
            }
            Caller::Visitor(remote, endpoint) => {
                put_remote(out, remote);
                put_endpoint(out, endpoint);
                4
            }
            Caller::Flow(ticket) => {
                out.extend_from_slice(&ticket.to_le_bytes());
                5
            }
        };
        end(out, start, kind::CONTEXT, caller);
    }

    /// Reads a frame of kind [`kind::CONTEXT`].
    pub fn decode(frame: Frame<'_>) -> Result<Context, DropReason> {
        let fields = &mut Fields(frame.body);
        let [hops, direct, waited] = fields.array()?;
        let trail = Trail { hops, direct, waited, previous: fields.u32()? };
        let entry = Entry { endpoint: endpoint(fields)?, address: address(fields)? };
        let caller = match frame.small {
            0 => Caller::Local,
            1 => Caller::Client(remote(fields)?, None),
            2 => Caller::Client(remote(fields)?, Some(endpoint(fields)?)),
            3 => Caller::Gateway(remote(fields)?, fields.u8()?),
            4 => Caller::Visitor(remote(fields)?, endpoint(fields)?),
            5 => Caller::Flow(fields.u64()?),
            _ => return Err(DropReason::Malformed),
        };
        Ok(Context { trail, entry, caller })
    }
}

fn put_endpoint(out: &mut Vec<u8>, endpoint: Endpoint) {
    out.extend_from_slice(&endpoint.session.0.to_le_bytes());
    out.push(endpoint.shard);
}

fn endpoint(fields: &mut Fields<'_>) -> Result<Endpoint, DropReason> {
    Ok(Endpoint { session: Session(fields.u64()?), shard: fields.u8()? })
}

fn put_ip(out: &mut Vec<u8>, ip: Option<IpAddr>) {
    match ip {
        None => out.push(0),
        Some(IpAddr::V4(ip)) => {
            let [a, b, c, d] = ip.octets();
            out.extend_from_slice(&[4, a, b, c, d]);
        }
        Some(IpAddr::V6(ip)) => {
            out.push(6);
            out.extend_from_slice(&ip.octets());
        }
    }
}

fn ip(fields: &mut Fields<'_>) -> Result<Option<IpAddr>, DropReason> {
    match fields.u8()? {
        0 => Ok(None),
        4 => Ok(Some(fields.array::<4>()?.into())),
        6 => Ok(Some(fields.array::<16>()?.into())),
        _ => Err(DropReason::Malformed),
    }
}

pub(in crate::wire) fn put_address(out: &mut Vec<u8>, address: SocketAddr) {
    put_ip(out, Some(address.ip()));
    out.extend_from_slice(&address.port().to_le_bytes());
    if let SocketAddr::V6(address) = address {
        out.extend_from_slice(&address.scope_id().to_le_bytes());
    }
}

pub(in crate::wire) fn address(fields: &mut Fields<'_>) -> Result<SocketAddr, DropReason> {
    match (ip(fields)?.ok_or(DropReason::Malformed)?, fields.u16()?) {
        (IpAddr::V6(ip), port) => Ok(SocketAddrV6::new(ip, port, 0, fields.u32()?).into()),
        address => Ok(address.into()),
    }
}

fn put_remote(out: &mut Vec<u8>, remote: Remote) {
    put_address(out, remote.address);
    put_ip(out, remote.local);
}

fn remote(fields: &mut Fields<'_>) -> Result<Remote, DropReason> {
    Ok(Remote { address: address(fields)?, local: ip(fields)? })
}
