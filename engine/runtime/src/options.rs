//! Settings that have more than two values.

use std::{fmt, str::FromStr};

/// How shards move datagrams. Both back ends run the same packet routine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Io {
    /// io_uring if it works here, and otherwise mio, with the reason logged once.
    #[default]
    Auto,
    /// io_uring, or fail to start. It needs Linux 6.0.
    Uring,
    /// epoll with `recvmmsg` and `sendmmsg`.
    Mio,
}

impl fmt::Display for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Io::Auto => "auto",
            Io::Uring => "uring",
            Io::Mio => "mio",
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
            _ => Err("expected auto, uring or mio"),
        }
    }
}

/// Which cores the shards run on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
