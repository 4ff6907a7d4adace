//! What load to offer.

use std::{fmt, net::SocketAddr, str::FromStr, time::Duration};

use ringway_proto::{
    limits::{
        DATAGRAM_BYTES_DEFAULT,
        shard::{LOOSE_PAYLOAD_BYTES_MAX, PAYLOAD_BYTES_MAX},
    },
    seal::{Cipher, Keyring},
};
use serde::{Serialize, Serializer};

use crate::echo::NUMBER_BYTES;

/// Each thread holds a few megabytes of buffers.
const THREADS_MAX: u64 = 256;
/// Each client takes a descriptor, and with xdp an instruction of the program.
const CLIENTS_MAX: u64 = 4096;
/// Requests are scheduled to the nanosecond.
const RATE_MAX: u64 = 1_000_000_000;
/// The table behind a Zipf distribution takes 8 bytes a key, and 32 while it is built.
const ZIPF_KEYS_MAX: u64 = 10_000_000;
/// Keeps times in nanoseconds, and counts of requests, far inside 64 bits.
const TIME_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// One run of load. Start from [`Plan::new`].
#[derive(Clone, Debug)]
pub struct Plan {
    /// The client port of a node.
    pub target: SocketAddr,
    /// What that port speaks.
    pub protocol: Protocol,
    /// What seals, under [`Protocol::Sealed`].
    pub cipher: Cipher,
    /// Whether sealed requests go straight to their owners. If not, the target forwards them.
    pub direct: bool,
    /// Requests a second, over all threads.
    pub rate: Rate,
    /// How long to send for.
    pub duration: Duration,
    /// Bytes of payload in each request.
    pub size: usize,
    /// The most requests that leave together. `None` packs all that are due.
    pub batch: Option<usize>,
    /// Whether to hand the kernel many datagrams as one buffer (GSO). `None` does so unless
    /// `batch` is 1, which then means that each request crosses the network stack alone.
    pub gso: Option<bool>,
    /// Whether to send and receive by AF_XDP, on the device that leads to the target. It needs
    /// what [`ringway::Io::Xdp`] needs, and one thread.
    pub xdp: bool,
    /// Sending threads.
    pub threads: usize,
    /// Clients in each thread, each with its own socket. They send a batch each in turn. One client
    /// with many calls open gets packed replies, whatever `batch` is.
    pub clients: usize,
    /// How many distinct keys there are.
    pub keys: u32,
    /// How often each is drawn.
    pub distribution: Distribution,
    /// How long a request may go unanswered before it counts as lost.
    pub timeout: Duration,
    /// Spin and never sleep, which costs a core a thread and keeps the generator's own wake-ups
    /// out of the latencies.
    pub spin: bool,
    /// Decides the order of the keys.
    pub seed: u64,
}

impl Plan {
    /// Ten seconds of 64-byte requests at the highest rate, unsealed, from one thread.
    pub fn new(target: SocketAddr) -> Plan {
        Plan {
            target,
            protocol: Protocol::Plain,
            cipher: Cipher::default(),
            direct: true,
            rate: Rate::Max,
            duration: Duration::from_secs(10),
            size: 64,
            batch: None,
            gso: None,
            xdp: false,
            threads: 1,
            clients: 1,
            keys: 100_000,
            distribution: Distribution::Uniform,
            timeout: Duration::from_secs(5),
            spin: false,
            seed: 0,
        }
    }

    pub(crate) fn uses_gso(&self) -> bool {
        self.gso.unwrap_or(self.batch != Some(1))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let within = |name: &str, value: u64, least: u64, most: u64| {
            ((least..=most).contains(&value).then_some(()))
                .ok_or_else(|| format!("{name} must be from {least} to {most}, not {value}"))
        };
        let (least, most) = match self.protocol {
            Protocol::Echo => (NUMBER_BYTES, LOOSE_PAYLOAD_BYTES_MAX),
            Protocol::Plain | Protocol::Sealed(_) => (0, PAYLOAD_BYTES_MAX),
        };
        within("size", self.size as u64, least as u64, most as u64)?;
        within("batch", self.batch.unwrap_or(1) as u64, 1, u16::MAX.into())?;
        within("threads", self.threads as u64, 1, THREADS_MAX)?;
        let is_echo = matches!(self.protocol, Protocol::Echo);
        within("clients", self.clients as u64, 1, if is_echo { 1 } else { CLIENTS_MAX })?;
        if self.xdp {
            within("threads, with xdp,", self.threads as u64, 1, 1)?;
        }
        if self.xdp && is_echo {
            let bytes = self.size * self.batch.unwrap_or(1);
            within("size times batch, with xdp,", bytes as u64, 1, DATAGRAM_BYTES_DEFAULT as u64)?;
        }
        within("keys", self.keys.into(), 1, u32::MAX.into())?;
        if let Rate::PerSecond(rate) = self.rate {
            within("rate", rate, 1, RATE_MAX)?;
        }
        if let Distribution::Zipf(exponent) = self.distribution {
            within("keys, for a Zipf distribution,", self.keys.into(), 1, ZIPF_KEYS_MAX)?;
            if !(0.0..=16.0).contains(&exponent) {
                return Err(format!("distribution needs an exponent from 0 to 16, not {exponent}"));
            }
        }
        for (name, time) in [("duration", self.duration), ("timeout", self.timeout)] {
            if time.is_zero() || time > TIME_MAX {
                return Err(format!("{name} must be above zero and at most a year"));
            }
        }
        Ok(())
    }
}

/// What the target speaks.
#[derive(Clone, Debug)]
pub enum Protocol {
    /// The client protocol in the clear, as on loopback.
    Plain,
    /// The client protocol, sealed with the cluster key or a client key.
    Sealed(Keyring),
    /// Nothing: a bare UDP echo, which is the floor in benchmarks. Needs 8 bytes of payload.
    Echo,
}

/// How fast to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// Open loop: each request is due at a fixed time, whatever became of the earlier ones.
    PerSecond(u64),
    /// As fast as the node answers. A window of requests is kept in flight, and shrinks when
    /// replies come late or the node sheds load, so latencies are those of a full queue.
    Max,
}

impl FromStr for Rate {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Rate, Self::Err> {
        if text.trim().eq_ignore_ascii_case("max") {
            return Ok(Rate::Max);
        }
        match text.trim().replace('_', "").parse::<f64>() {
            Ok(rate) if rate >= 1.0 && rate.is_finite() => Ok(Rate::PerSecond(rate as u64)),
            _ => Err("a rate is `max` or at least 1 request a second, such as 20000 or 1e6"),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rate::PerSecond(rate) => rate.fmt(f),
            Rate::Max => f.pad("max"),
        }
    }
}

/// A number, or `"max"`.
impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Rate::PerSecond(rate) => rate.serialize(serializer),
            Rate::Max => serializer.collect_str(self),
        }
    }
}

/// How often each key is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// All alike.
    Uniform,
    /// The key of rank `r` in proportion to `r` to the power of minus this exponent.
    Zipf(f64),
}

impl FromStr for Distribution {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Distribution, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "uniform" => Ok(Distribution::Uniform),
            "zipf" => Ok(Distribution::Zipf(1.0)),
            other => other
                .strip_prefix("zipf:")
                .and_then(|exponent| exponent.parse().ok())
                .map(Distribution::Zipf)
                .ok_or("a distribution is `uniform`, `zipf` or `zipf:EXPONENT`"),
        }
    }
}
