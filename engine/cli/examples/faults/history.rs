//! Checks the calls of all handlers against the promises of exclusive ownership.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

/// One call of a handler, timed on the shared clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub host: usize,
    pub process: u64,
    pub key: u8,
    pub epoch: u64,
    pub message: u64,
    pub start: Duration,
    pub end: Duration,
}

impl Call {
    pub fn line(&self) -> String {
        let Call { host, process, key, epoch, message, start, end } = self;
        let (start, end) = (start.as_nanos(), end.as_nanos());
        format!("{host} {process} {key} {epoch} {message} {start} {end}\n")
    }

    fn parse(line: &str) -> Option<Call> {
        let fields: Vec<u64> =
            line.split(' ').map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let [host, process, key, epoch, message, start, end] = fields[..] else { return None };
        let (start, end) = (Duration::from_nanos(start), Duration::from_nanos(end));
        Some(Call { host: host as usize, process, key: key as u8, epoch, message, start, end })
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Violation {
    #[error("two owners at once: {0:?} came while {1:?} owned the key")]
    TwoOwners(Box<Call>, Box<Call>),
    #[error("an epoch failed to rise: {0:?} came after {1:?}")]
    EpochFell(Box<Call>, Box<Call>),
    #[error("a message was handled twice: {0:?} and {1:?}")]
    HandledTwice(Box<Call>, Box<Call>),
}

/// The calls of all processes so far.
pub fn read(dir: &Path) -> Result<Vec<Call>> {
    let mut calls = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "history") {
            let text = fs::read_to_string(&path)?;
            // A line that is being written is not there yet.
            for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
                calls.push(
                    Call::parse(line).with_context(|| format!("{}: {line}", path.display()))?,
                );
            }
        }
    }
    Ok(calls)
}

/// A process owns a key from its first call under an epoch to the end of its last one, so two
/// owners are found even if no two of their calls coincide.
pub fn check(mut calls: Vec<Call>) -> Result<(), Violation> {
    calls.sort_unstable_by_key(|call| call.start);
    let tenure = |call: &Call| (call.key, call.process, call.epoch);
    let mut ends = HashMap::new();
    for call in &calls {
        let end = ends.entry(tenure(call)).or_insert(call.end);
        *end = call.end.max(*end);
    }
    let (mut by_message, mut by_key) = (HashMap::new(), BTreeMap::new());
    for &call in &calls {
        if let Some(first) = by_message.insert(call.message, call) {
            return Err(Violation::HandledTwice(call.into(), first.into()));
        }
        let Some(last) = by_key.insert(call.key, call) else { continue };
        let moved = last.process != call.process;
        if moved && call.start < ends[&tenure(&last)] {
            return Err(Violation::TwoOwners(call.into(), last.into()));
        }
        // A cluster that chose availability has no epochs.
        if call.epoch < last.epoch || (moved && call.epoch == last.epoch && call.epoch != 0) {
            return Err(Violation::EpochFell(call.into(), last.into()));
        }
    }
    Ok(())
}

/// Shows on made-up histories that each check can fail.
pub fn check_the_checker() -> Result<()> {
    let verdict = |calls: &[(u64, u64, u64, u64)]| {
        let call = |&(process, epoch, message, second): &(u64, u64, u64, u64)| {
            let (start, end) = (Duration::from_secs(second), Duration::from_secs(second + 2));
            Call::parse(Call { host: 0, process, key: 0, epoch, message, start, end }.line().trim())
        };
        check(calls.iter().filter_map(call).collect())
    };
    use Violation::{EpochFell, HandledTwice, TwoOwners};
    ensure!(verdict(&[(1, 1, 1, 0), (2, 2, 2, 3), (1, 3, 3, 6), (1, 4, 4, 9)]).is_ok());
    ensure!(matches!(verdict(&[(1, 1, 1, 0), (2, 2, 2, 1)]), Err(TwoOwners(..))));
    ensure!(matches!(verdict(&[(1, 1, 1, 0), (2, 2, 2, 3), (1, 1, 3, 6)]), Err(TwoOwners(..))));
    ensure!(matches!(verdict(&[(1, 2, 1, 0), (1, 1, 2, 3)]), Err(EpochFell(..))));
    ensure!(matches!(verdict(&[(1, 2, 1, 0), (2, 2, 2, 3)]), Err(EpochFell(..))));
    ensure!(matches!(verdict(&[(1, 1, 1, 0), (2, 2, 1, 3)]), Err(HandledTwice(..))));
    Ok(())
}
