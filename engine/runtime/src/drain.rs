//! The orders to drain a node, and to let it take keys again.
//!
//! Each is given at once and then watched, so that a long drain keeps no other order waiting.

use std::{path::Path, thread, time::Duration};

use ringway_proto::{Unready, control::Drain};

use crate::{
    Error,
    control::Handle,
    io::clock,
    limits::{DRAIN_REFUSAL_PATIENCE, LOOK_INTERVAL},
    orders,
};

const DONE: &str = "done";
const UNDER_WAY: &str = "waiting: ";

/// Has the node that runs on `data_dir` do [`Node::drain`](crate::Node::drain). Only that node's
/// user and root may.
pub fn drain(data_dir: impl AsRef<Path>, timeout: Duration) -> Result<(), Error> {
    follow(true, timeout, |step| orders::give(data_dir.as_ref(), &format!("drain {step}")))
}

/// The same for [`Node::undrain`](crate::Node::undrain).
pub fn undrain(data_dir: impl AsRef<Path>, timeout: Duration) -> Result<(), Error> {
    follow(false, timeout, |step| orders::give(data_dir.as_ref(), &format!("undrain {step}")))
}

/// The node's side of those two. `None` if the words make no sense.
pub(crate) fn obey(control: &Handle, drains: bool, words: &[&str]) -> Option<String> {
    let [step @ ("start" | "look")] = words else { return None };
    Some(take_step(control, drains, step).unwrap_or_else(|error| error.to_string()))
}

/// Gives this node the order, and waits for its end.
pub(crate) fn run(control: &Handle, drains: bool, timeout: Duration) -> Result<(), Error> {
    follow(drains, timeout, |step| take_step(control, drains, step))
}

fn follow(
    drains: bool,
    timeout: Duration,
    take_step: impl Fn(&str) -> Result<String, Error>,
) -> Result<(), Error> {
    let (start, mut answer) = (clock::now(), take_step("start")?);
    while answer != DONE
        && !answer.starts_with(UNDER_WAY)
        && clock::now() - start < DRAIN_REFUSAL_PATIENCE.min(timeout)
    {
        thread::sleep(5 * LOOK_INTERVAL);
        answer = take_step("start")?;
    }
    let state = if drains { "drained" } else { "undrained" };
    while let Some(why) = answer.strip_prefix(UNDER_WAY) {
        if clock::now() - start >= timeout {
            return Err(Error::Drain(format!("the node is not {state} yet, and goes on: {why}")));
        }
        thread::sleep(5 * LOOK_INTERVAL);
        answer = take_step("look")?;
    }
    match answer.as_str() {
        DONE => Ok(()),
        why => Err(Error::Drain(format!("the node was not {state}: {why}"))),
    }
}

fn take_step(control: &Handle, drains: bool, step: &str) -> Result<String, Error> {
    let starts = step == "start";
    control.ask(move |control, now| {
        match (starts, drains) {
            (true, true) if let Err(why) = control.node.drain(now) => return why.to_string(),
            (true, false) => control.node.undrain(now),
            _ => {}
        }
        let status = control.node.status(now);
        let lasts = |why| matches!(why, Unready::NoHandler | Unready::Weightless);
        let wait = match (status.drain, status.keyless) {
            (drain, _) if drain.is_some() != drains => return "the order was taken back".into(),
            _ if !control.node.has_stored_drain() => "the order is not on its disk".into(),
            (Some(Drain::UnderWay), _) => "it has keys, state or a seat to hand over".into(),
            (None, Some(why)) if !lasts(why) => why.to_string(),
            _ => return DONE.into(),
        };
        format!("{UNDER_WAY}{wait}")
    })
}
