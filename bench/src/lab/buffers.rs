//! The two sysctls that cap socket buffers.

use std::fs;

use anyhow::{Context, Result};

const CAPS: [&str; 2] = ["/proc/sys/net/core/rmem_max", "/proc/sys/net/core/wmem_max"];
/// What most distributions' kernels start with.
pub const STOCK_BYTES: u64 = 212_992;

/// `net.core.rmem_max` and `net.core.wmem_max`.
pub fn caps() -> Result<[u64; 2]> {
    let read = |path| anyhow::Ok(fs::read_to_string(path)?.trim().parse()?);
    Ok([read(CAPS[0])?, read(CAPS[1])?])
}

fn set_caps(caps: [u64; 2]) -> Result<()> {
    let set = |(path, bytes): (&str, u64)| fs::write(path, bytes.to_string());
    CAPS.into_iter()
        .zip(caps)
        .try_for_each(set)
        .context("cannot set net.core.rmem_max and wmem_max")
}

/// Runs `work` while the whole host has the stock caps. A socket keeps the size that it got then.
pub fn with_stock_caps<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = caps()?;
    let result = set_caps([STOCK_BYTES; 2]).and_then(|()| work());
    set_caps(before).and(result)
}
