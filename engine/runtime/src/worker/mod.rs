//! One shard's loop: it feeds the packet routine, and takes no lock and allocates nothing.

mod host;
mod ports;
mod spawn;

use std::{io, sync::Arc, time::Duration};

use arc_swap::{ArcSwap, Cache};
use ringway_proto::{
    DropReason, Time,
    data::{Arrival, Event, Port, Shard, gateway::passes},
    snapshot::Snapshot,
    wire::client::Command,
};

use self::{host::Process, ports::Ports};
pub(crate) use self::{
    ports::{SHARD_BYTE, Wiring},
    spawn::{Plan, Workers, on_shard_thread},
};
use crate::{
    Occupancy, ShardMetrics,
    io::clock,
    limits::{CALLS_MAX, FLUSH_TIME_MAX, QUEUE_BATCH, READ_SLICE, RECEIVE_BATCH, TURN_BYTES},
    mailbox::{Letter, Mailbox, Report, Shared, Stop},
};

struct Worker {
    shard: Shard,
    process: Process,
    ports: Ports,
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    snapshots: Cache<Arc<ArcSwap<Snapshot>>, Arc<Snapshot>>,
    /// The serial of the snapshot that the shard has.
    serial: u64,
    /// A local message, encoded.
    frame: Vec<u8>,
    busy_poll: Duration,
    last_input: Time,
    /// Since when every turn has left datagrams unread, and put the shard's timers off.
    behind_since: Option<Time>,
    turns: u64,
    core: Option<usize>,
}

impl Worker {
    fn run(&mut self) -> io::Result<()> {
        while self.shared.stop.get().is_none() {
            self.turn(Time::NEVER)?;
        }
        if self.shared.stop.get() == Some(&Stop::Flush) {
            let deadline = clock::now() + FLUSH_TIME_MAX;
            self.mailbox.closed.get_or_init(|| ());
            self.shard.close();
            loop {
                // Other shards may still pass messages here, so look again soon even when idle.
                self.turn(clock::now() + Duration::from_millis(2))?;
                let now = clock::now();
                let busy = self.mailbox.has_work() || self.ports.reactor.has_backlog();
                if now >= deadline || !busy && self.shard.is_idle(now) {
                    break;
                }
            }
            self.shard.shut_down(&mut self.process);
            self.output(Time::ZERO, false)?;
        }
        Ok(())
    }

    /// Takes what has come, then sends and sleeps in one system call, until `limit` at the latest.
    fn turn(&mut self, limit: Time) -> io::Result<()> {
        self.turns += 1;
        let snapshot = self.snapshots.load();
        if snapshot.serial != self.serial {
            self.serial = snapshot.serial;
            self.shard.set_snapshot(&mut self.process, snapshot.clone());
        }
        if self.ports.reactor.take_refusal() {
            self.take_refusal();
        }
        let had_mail = self.mailbox.has_work();
        if had_mail {
            self.take_mail();
        }
        let reads = self.take_datagrams();
        let is_behind = reads >= RECEIVE_BATCH || self.ports.reactor.has_backlog();
        let should_read = is_behind && self.shard.note_backlog();
        self.handle_timeout(should_read);
        self.output(limit, had_mail || reads > 0)
    }

    #[cold]
    fn take_refusal(&mut self) {
        if self.shard.server_refusing_since().is_none() {
            tracing::warn!("nothing listens at forward-to, so gateway traffic waits");
        }
        self.shard.handle_refusal(clock::now());
        self.shared.spread_refusal();
    }

    /// Each queue gets at least one item a turn and at most a batch, so none starves another.
    fn take_mail(&mut self) {
        self.take_batch(
            |mailbox| mailbox.parcels.pop(),
            |worker, parcel| worker.shard.handle_parcel(&mut worker.process, parcel),
        );
        self.take_batch(
            |mailbox| mailbox.answers.pop(),
            |worker, (token, reply)| {
                worker.shard.handle_answer(&mut worker.process, token, reply.as_deref());
            },
        );
        self.take_batch(|mailbox| mailbox.letters.pop(), Worker::take_letter);
        if let Some(address) = self.mailbox.server_address.take() {
            self.shard.set_server_address(address);
        }
        if self.mailbox.server_refused.take().is_some() {
            self.shard.note_refusal_nearby(clock::now());
        }
        if let Some(asker) = self.mailbox.report_wanted.take() {
            _ = asker.try_send(self.report());
        }
    }

    fn take_batch<T>(
        &mut self,
        pop: impl Fn(&Mailbox) -> Option<T>,
        take: impl Fn(&mut Worker, T),
    ) {
        for _ in 0..QUEUE_BATCH {
            let Some(item) = pop(&self.mailbox) else { return };
            take(self, item);
            if self.shard.wants_flush() {
                return;
            }
        }
    }

    fn take_letter(&mut self, Letter { key, payload, caller }: Letter) {
        let (key, payload) = (&key[..], &payload[..]);
        let commands = match caller {
            None => Some([None, Some(Command::Send { key, payload })]),
            Some(caller) => self.process.calls.request(clock::now(), caller, key, payload),
        };
        let Some(commands) = commands else {
            return self.shard.count_drops(DropReason::Overloaded, 1);
        };
        self.frame.clear();
        if commands.iter().flatten().all(|command| command.encode(&mut self.frame).is_ok()) {
            self.shard.handle_local(&mut self.process, &self.frame);
        }
    }

    /// Returns how many reads it took.
    fn take_datagrams(&mut self) -> usize {
        self.ports.end_nap();
        let (mut reads, mut bytes) = (0, 0);
        while let Some(incoming) = self.ports.reactor.take() {
            reads += 1;
            bytes += incoming.bytes.len();
            if incoming.truncated {
                self.shard.count_drops(DropReason::Truncated, incoming.count() as u64);
                continue;
            }
            let port = ports::port_of(incoming.slot);
            let arrival = Arrival { port, from: incoming.from, local: incoming.local };
            let (shard, process) = (&mut self.shard, &mut self.process);
            // Only gateways ask for hop limits, and their reads are never joined.
            match incoming.hop_limit.map_or(0, passes::of_hop_limit) {
                0 => shard.handle_datagrams(process, arrival, incoming.bytes, incoming.segment),
                passes => shard.handle_passed(process, arrival, passes, incoming.bytes),
            }
            if bytes >= TURN_BYTES || self.shard.wants_flush() {
                break;
            }
        }
        reads
    }

    /// Lets the shard work its queues, unless it should read and has had little time for that yet.
    fn handle_timeout(&mut self, should_read: bool) {
        let due = self.shard.poll_timeout();
        if due == Time::NEVER {
            return;
        }
        let now = clock::now();
        let is_put_off = should_read && now - *self.behind_since.get_or_insert(now) < READ_SLICE;
        if !is_put_off {
            self.behind_since = None;
            if due <= now {
                self.shard.handle_timeout(&mut self.process);
            }
        }
    }

    fn output(&mut self, limit: Time, had_input: bool) -> io::Result<()> {
        let now = clock::now();
        self.shard.flush();
        self.pass_on()?;
        if had_input {
            self.last_input = now;
        }
        let nap_end = self.ports.nap(now, self.shard.gateway_nap())?;
        let deadline = self.shard.poll_timeout().min(nap_end).min(limit);
        let spins = now - self.last_input < self.busy_poll;
        let vitals = self.shard.poll_vitals();
        let sleeper = &self.mailbox.bell.sleeper;
        let sleep = deadline > now
            && !spins
            && vitals.is_none()
            && !self.ports.reactor.has_backlog()
            && sleeper.may_sleep(|| {
                self.mailbox.has_work()
                    || self.snapshots.load().serial != self.serial
                    || limit == Time::NEVER && self.shared.stop.get().is_some()
            });
        if sleep {
            self.ports.reactor.wake_by(now, deadline)?;
        }
        self.ports.exchange(self.shard.transmits(), sleep)?;
        sleeper.awake();
        self.shard.clear_transmits();
        // Only now, since what was handled under the old snapshot has left.
        if let Some(vitals) = vitals {
            self.mailbox.vitals.put(vitals);
            self.shared.control_bell.ring();
        }
        Ok(())
    }

    /// Hands the shard's parcels and news to the other threads.
    fn pass_on(&mut self) -> io::Result<()> {
        while let Some(parcel) = self.shard.poll_parcel() {
            let (target, urgent) =
                (&self.shared.shards[usize::from(parcel.to())], parcel.is_urgent());
            target
                .parcels
                .push(parcel)
                .expect("the queue holds every parcel that can be under way");
            if urgent {
                target.bell.ring();
            }
        }
        let mut news = false;
        while let Some(event) = self.shard.poll_event() {
            match event {
                // A redirect is a hint, and the next stale message brings another.
                Event::Redirect(route) => news |= self.shared.redirects.push(route).is_ok(),
                Event::Application(up) => {
                    self.mailbox.application_up.put(up);
                    news = true;
                }
                Event::SessionEnded(session) => self.ports.close(Port::Session(session))?,
            }
        }
        if news {
            self.shared.control_bell.ring();
        }
        Ok(())
    }

    fn report(&mut self) -> Report {
        let (counters, tally) = (self.shard.counters(), self.ports.reactor.tally().clone());
        let mut dropped = tally.dropped;
        let incomplete = counters.drops.get(DropReason::Incomplete);
        for (reason, count) in counters.drops.iter() {
            let is_lost = reason == DropReason::LostInTransit;
            dropped.add(
                reason,
                if is_lost { self.ports.lost_in_transit(count, incomplete) } else { count },
            );
        }
        dropped.add(DropReason::KernelBuffer, self.ports.session_drops());
        let Mailbox { parcels, letters, .. } = &*self.mailbox;
        let mut queues = self.shard.occupancy().to_vec();
        queues.extend([
            Occupancy { name: "parcel_queue", len: parcels.len(), bound: parcels.capacity() },
            Occupancy { name: "local_queue", len: letters.len(), bound: letters.capacity() },
            Occupancy { name: "local_requests", len: self.process.calls.len(), bound: CALLS_MAX },
        ]);
        let metrics = ShardMetrics {
            received: tally.received,
            sent: tally.sent,
            turns: self.turns,
            entered: counters.entered,
            delivered: counters.handled(),
            forwarded: counters.forwarded,
            strays: counters.strays,
            queued: counters.queued,
            missteered: counters.missteered,
            hops: counters.hops.to_vec(),
            gso_failures: tally.gso_failures,
            queues,
            core: self.core,
        };
        (metrics, dropped)
    }
}
