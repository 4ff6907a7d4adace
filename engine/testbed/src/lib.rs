//! Starts real processes, asks them how they are, and makes sure that they end.
#![forbid(unsafe_code)]

mod ports;
mod process;
mod site;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use ports::{above, free_ports, private_loopback, random};
pub use process::{Running, clean, resident_kibibytes};
pub use site::Site;

/// Only a fault takes this long, however busy the machine is.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks `check` until it gives a value, or `limit` has passed. The pauses grow up to `pause_max`,
/// to leave the cores to the nodes.
pub fn poll<T>(
    limit: Duration,
    pause_max: Duration,
    mut check: impl FnMut() -> Option<T>,
) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = check();
        if value.is_some() || start.elapsed() > limit {
            return value;
        }
        thread::sleep((start.elapsed() / 8).max(Duration::from_millis(5)).min(pause_max));
    }
}
