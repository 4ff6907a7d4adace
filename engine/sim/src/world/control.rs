//! The control thread: drives a `Node` by its contract.

use std::time::Duration;

use ringway_proto::{Route, Time, Vitals, control::Node};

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
        if let Some(state) = process.syncing.take() {
            host.disk.state = Some(state);
            self.flush(id);
            return self.control(id, input);
        }
        match input {
            Input::Datagram(mut packet) => {
                process.node.handle_datagram(now, packet.from, &mut packet.bytes);
            }
            Input::Timer(at) if process.timer == Some(at) => {
                process.timer = None;
                if process.node.poll_timeout() <= now {
                    process.node.handle_timeout(now);
                }
            }
            Input::Timer(_) | Input::Synced => return,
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

    /// Stores, publishes, sends and sleeps.
    pub(super) fn flush(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        let Some(process) = &mut host.process else { return };
        let now = host.clock.read(self.now);
        if self.settings.light {
            process.node.skip_snapshot(now);
        }
        if let Some(trace) = &mut self.trace {
            while let Some(line) = process.node.poll_trace() {
                trace.record(self.now, Some(id), line);
            }
        }
        if let Some(state) = process.node.poll_store() {
            process.syncing = Some(state);
            if std::mem::take(&mut host.crash_in_next_store) {
                return self.kill(id);
            }
            process.blocked_until = self.now + host.sync_time;
            return self
                .agenda
                .push(process.blocked_until, Task::Control(id, host.life, Input::Synced));
        }
        if !self.settings.light
            && let Some(snapshot) = process.node.poll_snapshot()
        {
            self.publish(id, snapshot);
        }
        let from = self.address(id);
        while let Some(sent) = self.node_mut(id).poll_transmit() {
            let (to, layer) = (sent.to, Some(sent.layer));
            self.transmit(id, Packet { from, to, layer, bytes: sent.datagram, messages: 0 });
        }
        while let Some(event) = self.node_mut(id).poll_event() {
            self.trace_line(Some(id), format_args!("{event:?}"));
            if !self.settings.light {
                self.hosts[id].events.push((self.now, event));
            }
        }
        match self.node(id).exit() {
            Some(exit) => {
                self.note(format_args!("n{id} exits: {exit:?}"));
                if exit.is_ok() {
                    self.save_hints(id);
                }
                self.stop_shards(id, exit);
            }
            None => self.sleep(id, now),
        }
    }

    fn sleep(&mut self, id: HostId, now: Time) {
        let host = &mut self.hosts[id];
        let Some(process) = &mut host.process else { return };
        let due = process.node.poll_timeout();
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
