//! Settings that have more than two values.

use std::{
    fmt,
    net::{IpAddr, SocketAddr, SocketAddrV4, SocketAddrV6},
    str::FromStr,
};

/// How shards move datagrams. All back ends run the same packet routine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Io {
    /// io_uring if it works here, and otherwise mio, with the reason logged once.
    #[default]
    Auto,
    /// io_uring, or fail to start. It needs Linux 6.1.
    Uring,
    /// epoll with `recvmmsg` and `sendmmsg`.
    Mio,
    /// AF_XDP on the device that has the node's address, or fail to start. It needs privileges,
    /// and bypasses the host's firewall, so [`Io::Auto`] never chooses it.
    Xdp,
}

impl fmt::Display for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Io::Auto => "auto",
            Io::Uring => "uring",
            Io::Mio => "mio",
            Io::Xdp => "xdp",
        })
    }
}

impl FromStr for Io {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Io, &'static str> {
        match text {
            "auto" => Ok(Io::Auto),
            "uring" => Ok(Io::Uring),
            "mio" => Ok(Io::Mio),
            "xdp" => Ok(Io::Xdp),
            _ => Err("expected auto, uring, mio or xdp"),
        }
    }
}

/// Whether a node's keys may be moved only to even out shares or load, as
/// [`Builder::rebalance`](crate::Builder::rebalance) sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rebalance {
    /// If its handler hands its state over, or says that it keeps none. Never with a server behind
    /// a gateway.
    #[default]
    Auto,
    /// Even if each move costs the handler what it has for those keys.
    Always,
    /// Whatever the handler says.
    Never,
}

/// Which cores the shards run on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// Each shard takes an allowed core that no other ringway shard on the host has taken, and
    /// runs unpinned if there is none.
    #[default]
    Auto,
    /// The scheduler decides.
    Off,
    /// Shard `n` runs on the `n`th of these cores, round and round.
    Cores(Vec<usize>),
}

/// Reads `auto`, `off` or core numbers such as `2,5`.
impl FromStr for Pinning {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Pinning, &'static str> {
        match text {
            "auto" => Ok(Pinning::Auto),
            "off" => Ok(Pinning::Off),
            _ => (text.split(',').map(|core| core.trim().parse()).collect::<Result<_, _>>())
                .map(Pinning::Cores)
                .map_err(|_| "expected auto, off or core numbers such as 2,5"),
        }
    }
}

/// A server's address, or its name as `HOST:PORT`, for [`Builder::forward_to`](crate::Builder).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForwardTo(pub(crate) String);

macro_rules! forward_to_from {
    ($($source:ty),*) => {$(
        impl From<$source> for ForwardTo {
            fn from(server: $source) -> ForwardTo {
                ForwardTo(server.to_string())
            }
        }
    )*};
}
forward_to_from!(SocketAddr, SocketAddrV4, SocketAddrV6, &str, String, &String);

impl<I: Into<IpAddr>> From<(I, u16)> for ForwardTo {
    fn from(server: (I, u16)) -> ForwardTo {
        SocketAddr::from(server).into()
    }
}

/// A port that routes plain datagrams by a key found inside them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gateway {
    /// Routes each line by its metric.
    Statsd(SocketAddr),
    /// Routes each datagram by some of its bytes, and carries replies back to its sender.
    Bytes {
        /// Where the key starts.
        offset: usize,
        /// The key's length, from 1 to 255.
        len: usize,
        /// Where the gateway listens.
        address: SocketAddr,
    },
}

impl Gateway {
    /// Where the gateway listens.
    pub fn address(&self) -> SocketAddr {
        let (Gateway::Statsd(address) | Gateway::Bytes { address, .. }) = *self;
        address
    }
}

/// Reads `statsd=IP:PORT` or `bytes:OFFSET:LEN=IP:PORT`.
impl FromStr for Gateway {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Gateway, &'static str> {
        const FORMS: &str = "expected statsd=IP:PORT or bytes:OFFSET:LEN=IP:PORT";
        let (kind, address) = text.split_once('=').ok_or(FORMS)?;
        let address = address.trim().parse().map_err(|_| "expected IP:PORT after the =")?;
        match kind.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["statsd"] => Ok(Gateway::Statsd(address)),
            ["bytes", offset, len] => match (offset.parse(), len.parse()) {
                (Ok(offset), Ok(len)) => Ok(Gateway::Bytes { offset, len, address }),
                _ => Err("OFFSET and LEN must be whole numbers"),
            },
            _ => Err(FORMS),
        }
    }
}
