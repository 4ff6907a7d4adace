//! What callers see while the ring changes under them.

use std::{
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;
use ringway_loadgen::{Hooks, Outcome, Plan};

use super::{
    Lab,
    moves::{Cargo, Keepers},
};

pub const RATE: u64 = 20_000;
pub const BEFORE: Duration = Duration::from_millis(500);
const AFTER: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy)]
pub enum Change {
    Join,
    Leave,
    Crash,
}

/// How one request went.
pub struct Call {
    /// When it was due, in seconds from the change.
    pub due: f64,
    pub latency: Duration,
    /// `None` without a reply, or else whether that showed the key's state.
    pub has_state: Option<bool>,
}

/// Fills three nodes with `cargo`, and makes one `change` under a steady load.
pub fn watch(lab: &Lab, cargo: Cargo, change: Change) -> Result<Vec<Call>> {
    let mut keepers = Keepers::start(lab, 3, &[])?;
    keepers.visit(&Vec::from_iter(0..cargo.keys as u32), |number| cargo.state(number))?;
    // By then the seats are filled and the shares have evened out.
    thread::sleep(Duration::from_secs(5));
    let plan = Plan { duration: BEFORE + AFTER, ..keepers.plan(RATE, cargo.keys as u32)? };
    let outcomes = Mutex::new(Vec::new());
    let record = |outcome: &Outcome| {
        let seen = (outcome.due, outcome.ended - outcome.due, Cargo::has_state(outcome));
        outcomes.lock().expect("no holder panics").push(seen);
    };
    let changed = thread::scope(|scope| {
        let hooks = Hooks { outcome: Some(&record), ..Hooks::default() };
        let load = scope.spawn(move || ringway_loadgen::run(&plan, hooks));
        thread::sleep(BEFORE);
        let changed = Instant::now();
        match change {
            Change::Join => keepers.add(lab)?,
            Change::Leave => keepers.nodes[2].signal(Signal::SIGTERM)?,
            Change::Crash => keepers.nodes[2].signal(Signal::SIGKILL)?,
        }
        load.join().expect("the generator does not panic")?;
        anyhow::Ok(changed)
    })?;
    let call = |(due, latency, has_state): (Instant, _, _)| {
        let due = (due - changed).as_secs_f64() - (changed - due).as_secs_f64();
        Call { due, latency, has_state }
    };
    Ok(outcomes.into_inner().expect("no holder panics").into_iter().map(call).collect())
}
