//! An entity's named timers, and their bytes.

use std::time::{Duration, SystemTime};

use ringway_proto::Time;

use super::{Result, TIMERS_MAX};
use crate::io::clock;

/// When a timer fires. Only a move or a load goes by the wall clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Due {
    pub at: Time,
    unix_millis: u64,
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Due {
    pub fn after(delay: Duration) -> Due {
        let unix_millis = unix_time().saturating_add(delay).as_nanos().div_ceil(1_000_000);
        Due { at: clock::now() + delay, unix_millis: unix_millis.try_into().unwrap_or(u64::MAX) }
    }

    pub fn from_bytes(bytes: [u8; 8]) -> Due {
        let unix_millis = u64::from_le_bytes(bytes);
        let delay = Duration::from_millis(unix_millis).saturating_sub(unix_time());
        Due { at: clock::now() + delay, unix_millis }
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.unix_millis.to_le_bytes()
    }
}

/// The earliest comes first.
#[derive(Default)]
pub(super) struct Timers(Vec<(Due, Box<str>)>);

impl Timers {
    pub fn set(&mut self, name: &str, due: Due) -> Result {
        if name.len() > u8::MAX.into() {
            return Err("a timer's name has at most 255 bytes".into());
        }
        self.cancel(name);
        if self.0.len() == TIMERS_MAX {
            return Err(format!("an entity has at most {TIMERS_MAX} timers").into());
        }
        self.0.insert(self.0.partition_point(|(other, _)| *other <= due), (due, name.into()));
        Ok(())
    }

    pub fn cancel(&mut self, name: &str) {
        self.0.retain(|(_, other)| **other != *name);
    }

    pub fn earliest(&self) -> Option<Due> {
        self.0.first().map(|&(due, _)| due)
    }

    pub fn take_due(&mut self, now: Time) -> Option<Box<str>> {
        (self.earliest()?.at <= now).then(|| self.0.remove(0).1)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend((self.0.len() as u16).to_le_bytes());
        for (due, name) in &self.0 {
            out.extend(due.to_bytes());
            out.push(name.len() as u8);
            out.extend(name.bytes());
        }
    }

    /// The timers at the start of `bytes`, and the rest.
    pub fn decode(bytes: &[u8]) -> Option<(Timers, &[u8])> {
        let (count, mut rest) = bytes.split_first_chunk()?;
        let mut timers = Timers::default();
        for _ in 0..u16::from_le_bytes(*count) {
            let (&[due @ .., length], named) = rest.split_first_chunk::<9>()?;
            let (name, after) = named.split_at_checked(length.into())?;
            timers.set(str::from_utf8(name).ok()?, Due::from_bytes(due)).ok()?;
            rest = after;
        }
        Some((timers, rest))
    }
}
