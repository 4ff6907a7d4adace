//! The order to recover a cluster that has lost most of its arbiters.

use std::path::Path;

use crate::{
    Error, Event, EventError, control::Handle, io::clock, limits::RECOVERY_TIME_MAX, orders,
};

const DONE: &str = "recovered";

/// Has the node that runs on `data_dir` do [`Node::recover`](crate::Node::recover), and waits for
/// the end. Only that node's user and root may.
pub fn recover(data_dir: impl AsRef<Path>, generation: Option<u16>) -> Result<(), Error> {
    let order = format!("recover {}", generation.map_or(String::new(), |n| n.to_string()));
    match orders::give(data_dir.as_ref(), &order)?.as_str() {
        DONE => Ok(()),
        why => Err(Error::Recovery(why.into())),
    }
}

/// The node's side of [`recover`]. `None` if the words make no sense.
pub(crate) fn obey(control: &Handle, words: &[&str]) -> Option<String> {
    let generation = match words {
        [] => None,
        [number] => Some(number.parse().ok()?),
        _ => return None,
    };
    Some(match run(control, generation) {
        Ok(()) => DONE.into(),
        Err(Error::Recovery(why)) => why,
        Err(error) => error.to_string(),
    })
}

/// Starts a recovery on this node, and waits for its end.
pub(crate) fn run(control: &Handle, generation: Option<u16>) -> Result<(), Error> {
    let failed = |why: &str| Err(Error::Recovery(why.into()));
    tracing::warn!(generation, "starting a recovery");
    let mut events = control.ask(move |control, now| {
        control.node.recover(now, generation);
        control.subscribe(now)
    })?;
    let deadline = clock::now() + RECOVERY_TIME_MAX;
    loop {
        match events.recv_timeout(deadline - clock::now()) {
            Ok(Event::Recovered) => return Ok(()),
            Ok(Event::RecoveryFailed(why)) => return failed(&why),
            Ok(_) | Err(EventError::Missed(_)) => {}
            Err(EventError::Empty) => {
                return failed("it has not ended in time; see the node's log");
            }
            Err(EventError::Closed) => return Err(Error::Stopped),
        }
    }
}
