//! The control thread: hands a `Node` its inputs, and does what its `Actions` say.

use std::time::Duration;

use ringway_proto::{
    Route, Time, Vitals,
    control::{Actions, Node},
};

use super::{HostId, Packet, Task, World};
use crate::check::{Breach, bounds};

/// Asking a node for its queue sizes costs about as much as an input, so it is sampled.
const INPUTS_PER_BOUNDS_CHECK: u32 = 64;

/// A node that wants this many wake-ups in a row with no time between would spin a core.
const SPINS_MAX: u32 = 1000;

pub(super) type Call = Box<dyn FnOnce(&mut Node, Time)>;

/// Something that the control thread must attend to.
pub(super) enum Input {
    Datagram(Packet),
    Timer(Duration),
    Synced,
    Vitals(u8, Vitals),
    Redirect(Route),
    /// The oldest of the process's calls. A longer stall may reorder inputs, but never those.
    Call,
}

impl World {
    /// Hands `input` to the control thread now, or once that runs again.
    pub(super) fn control(&mut self, id: HostId, input: Input) {
        let host = &mut self.hosts[id];
        let Some(process) = &mut host.process else { return };
        if process.is_stopping() {
            return;
        } else if process.blocked_until > self.now {
            return self.agenda.push(process.blocked_until, Task::Control(id, host.life, input));
        }
        let now = host.clock.read(self.now);
        match input {
            Input::Datagram(mut packet) => {
                process.node.handle_datagram(now, packet.from, &mut packet.bytes);
            }
            Input::Timer(at) if process.timer == Some(at) => {
                process.timer = None;
                process.node.handle_timeout(now);
            }
            Input::Timer(_) => return,
            Input::Synced => {
                let has_failed = host.failing_syncs > 0;
                host.failing_syncs -= u32::from(has_failed);
                let written = process.syncing.take();
                if !has_failed || self.rng.bool() {
                    host.disk.state = written;
                }
                process.node.handle_stored(now, !has_failed);
            }
            Input::Vitals(shard, vitals) => process.node.handle_vitals(now, shard, vitals),
            Input::Redirect(route) => process.node.handle_redirect(now, route),
            Input::Call => {
                process.calls.pop_front().into_iter().for_each(|call| call(&mut process.node, now))
            }
        }
        process.inputs += 1;
        if process.inputs % INPUTS_PER_BOUNDS_CHECK == 0 {
            let verdict = bounds::check(id, process.node.occupancy());
            self.judge(verdict);
        }
        self.flush(id);
    }

    /// Takes the node's `Actions`, and starts the sync that they may ask for.
    pub(super) fn flush(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        let Some(process) = &mut host.process else { return };
        let now = host.clock.read(self.now);
        if let Some(trace) = &mut self.trace {
            while let Some(line) = process.node.poll_trace() {
                trace.record(self.now, Some(id), line);
            }
        }
        let mut actions = match self.settings.light {
            true => process.node.ready_without_shards(now),
            false => process.node.ready(now),
        };
        let mut is_torn = false;
        if let Some(state) = actions.state.take() {
            assert!(process.syncing.replace(state).is_none(), "n{id} asks for two syncs at once");
            is_torn = std::mem::take(&mut host.crash_in_next_store);
            let synced = Task::Control(id, host.life, Input::Synced);
            self.agenda.push(self.now + host.sync_time, synced);
        }
        self.act(id, now, actions);
        if is_torn {
            self.kill(id);
        }
    }

    /// A host's seeds are addresses, so there are no names to look up.
    fn act(&mut self, id: HostId, now: Time, actions: Actions) {
        let Actions { snapshot, transmits, events, hints, exit, wake_at, .. } = actions;
        if let Some(snapshot) = snapshot {
            self.publish(id, snapshot);
        }
        let from = self.address(id);
        for sent in transmits {
            self.transmit(id, Packet::control(from, sent));
        }
        for event in events {
            self.trace_line(Some(id), format_args!("{event:?}"));
            if !self.settings.light {
                self.hosts[id].events.push((self.now, event));
            }
        }
        if let Some(hints) = hints {
            self.hosts[id].disk.hints = Some(hints.to_bytes());
        }
        let Some(exit) = exit else { return self.sleep(id, now, wake_at) };
        self.note(format_args!("n{id} exits: {exit:?}"));
        // The process waits for its last write.
        if let Some(last) = self.hosts[id].process.as_mut().and_then(|it| it.syncing.take()) {
            self.hosts[id].disk.state = Some(last);
        }
        self.stop_shards(id, exit);
    }

    fn sleep(&mut self, id: HostId, now: Time, due: Time) {
        let host = &mut self.hosts[id];
        let Some(process) = &mut host.process else { return };
        // An earlier wake-up that is already on the agenda will look again.
        if process.timer.is_some_and(|at| host.clock.read(at) <= due) {
            return;
        }
        process.spins = if due <= now { process.spins + 1 } else { 0 };
        let at = host.clock.when(due).max(self.now);
        if process.spins > SPINS_MAX {
            let detail = format!("n{id} asks to be woken at {due:?} again and again, at {now:?}");
            self.judge(Err(Breach::new("progress", detail)));
        } else if process.timer.is_none_or(|timer| at < timer) {
            process.timer = Some(at);
            self.agenda.push(at, Task::Control(id, host.life, Input::Timer(at)));
        }
    }
}
