//! The server behind `--forward-to`: where it is, and whether it takes datagrams.
//!
//! UDP has no acknowledgement, only a refusal from a host where nothing listens. So a server is
//! down from a refusal until it has let several probes pass, and silence never takes it down.

use std::{net::SocketAddr, time::Duration};

use crate::{
    DropReason, Time,
    limits::shard::{PROBE_INTERVAL, PROBES_FAR, PROBES_NEAR},
};

/// Shards probe this far apart. Each hears of the others' refusals, so only the first has to.
const STAGGER: Duration = Duration::from_millis(1);

struct Outage {
    since: Time,
    next_probe: Time,
    /// Probes since the last refusal.
    probes: u8,
}

pub(in crate::data) struct Server {
    is_wanted: bool,
    address: Option<SocketAddr>,
    outage: Option<Outage>,
    stagger: Duration,
    has_news: bool,
}

impl Server {
    pub fn new(forward_to: Option<SocketAddr>, shard: u8) -> Server {
        Server {
            is_wanted: forward_to.is_some(),
            address: forward_to.filter(|address| !address.ip().is_unspecified()),
            outage: None,
            stagger: STAGGER * shard.into(),
            has_news: false,
        }
    }

    /// Whether the node has a server at all.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Where traffic goes, unless it must wait.
    #[inline]
    pub fn open_address(&self) -> Option<SocketAddr> {
        self.address.filter(|_| self.outage.is_none())
    }

    pub fn refusing_since(&self) -> Option<Time> {
        self.outage.as_ref().map(|outage| outage.since)
    }

    /// What to call the loss of traffic that could wait no longer.
    pub fn why_closed(&self) -> DropReason {
        self.address.map_or(DropReason::NoForwardTarget, |_| DropReason::ServerRefused)
    }

    /// An outage goes on until the probes say otherwise, since the new address may refuse too.
    pub fn set_address(&mut self, address: SocketAddr) {
        match (self.address.replace(address), &mut self.outage) {
            (Some(_), Some(outage)) => outage.probes = 0,
            _ => self.outage = None,
        }
    }

    /// Traffic has to wait. For want of an address, that is an outage too.
    pub fn note_waiting(&mut self, now: Time) {
        if self.address.is_none() {
            self.outage.get_or_insert(Outage { since: now, next_probe: Time::NEVER, probes: 0 });
        }
    }

    pub fn note_own_refusal(&mut self, now: Time) {
        self.has_news |= self.outage.is_none();
        self.note_refusal(now);
    }

    /// Whether a refusal of this shard's has begun an outage since the last call.
    pub fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn note_refusal(&mut self, now: Time) {
        if self.address.is_some() {
            let since = self.refusing_since().unwrap_or(now);
            let next_probe = now + PROBE_INTERVAL + self.stagger;
            self.outage = Some(Outage { since, next_probe, probes: 0 });
        }
    }

    /// Where to send a probe, if one is due.
    pub fn poll_probe(&mut self, now: Time) -> Option<SocketAddr> {
        let outage = self.outage.as_mut().filter(|outage| now >= outage.next_probe)?;
        let address = self.address?;
        if outage.probes >= if address.ip().is_loopback() { PROBES_NEAR } else { PROBES_FAR } {
            self.outage = None;
            return None;
        }
        outage.probes += 1;
        outage.next_probe = now + PROBE_INTERVAL;
        Some(address)
    }

    #[inline]
    pub fn due(&self) -> Time {
        self.outage.as_ref().map_or(Time::NEVER, |outage| outage.next_probe)
    }
}
