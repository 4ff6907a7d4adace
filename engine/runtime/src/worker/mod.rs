//! One shard's thread: it gives the core's loop real sockets and queues, and takes no lock and
//! allocates nothing. Only a handler that calls the node's client takes that client's lock.

mod host;
mod ports;
mod spawn;

use std::{io, mem, sync::Arc};

use arc_swap::{ArcSwap, Cache};
use ringway_proto::{
    DropReason, Occupancy, Time, Vitals,
    data::{Backend, LateAnswer, Parcel, Port, Read, Shard, ShardEvent, ShardLoop, Transmit, Word},
    snapshot::Snapshot,
};

use self::{host::Process, ports::Ports};
pub(crate) use self::{
    ports::{SHARD_BYTE, Wiring},
    spawn::{Plan, Workers, attach_xdp, on_shard_thread},
};
use crate::{
    ShardMetrics, StateMetrics,
    client::flush_handlers_calls,
    io::clock,
    mailbox::{Mailbox, Report, Shared, Stop},
};

struct Worker {
    ports: Ports,
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    snapshots: Cache<Arc<ArcSwap<Snapshot>>, Arc<Snapshot>>,
    /// The serial of the snapshot that the shard has.
    serial: u64,
    /// The letter that the shard took last.
    letter: Vec<u8>,
    turns: u64,
    core: Option<usize>,
}

impl Worker {
    fn run(&mut self, mut shard: ShardLoop, mut process: Process) -> io::Result<()> {
        while !shard.is_over() {
            match self.shared.stop.get() {
                Some(Stop::Now) => break,
                Some(Stop::Flush) if self.mailbox.closed.set(()).is_ok() => {
                    shard.close(clock::now());
                }
                _ => {}
            }
            self.turns += 1;
            shard.take_input(&mut process, self);
            flush_handlers_calls();
            if !process.post_heard() {
                self.ports.reactor.tally().dropped.add(DropReason::SendQueueFull, 1);
            }
            if let Some(asker) = self.mailbox.report_wanted.take() {
                _ = asker.try_send(self.metrics(shard.shard()));
            }
            shard.give_output(clock::now(), self)?;
        }
        Ok(())
    }

    fn metrics(&mut self, shard: &Shard) -> Report {
        let (counters, tally) = (shard.counters(), self.ports.reactor.tally().clone());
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
        let mut queues = shard.occupancy().to_vec();
        queues.extend([
            Occupancy { name: "parcel_queue", len: parcels.len(), bound: parcels.capacity() },
            Occupancy { name: "local_queue", len: letters.len(), bound: letters.capacity() },
        ]);
        let metrics = ShardMetrics {
            received: tally.received,
            sent: tally.sent,
            xdp_received: tally.xdp_received,
            xdp_sent: tally.xdp_sent,
            turns: self.turns,
            entered: counters.entered,
            delivered: counters.handled(),
            forwarded: counters.forwarded,
            strays: counters.strays,
            queued: counters.queued,
            handed_back: counters.handed_back,
            missteered: counters.missteered,
            route_checks: counters.route_checks,
            hops: counters.hops.to_vec(),
            state: StateMetrics::new(counters.state),
            handler_time: shard.timings().handler_time,
            queue_wait: shard.timings().queue_wait,
            gso_failures: tally.gso_failures,
            queues: queues.into_iter().map(Into::into).collect(),
            core: self.core,
        };
        (metrics, dropped)
    }
}

impl Backend for Worker {
    type Host = Process;
    type Error = io::Error;

    #[inline]
    fn word(&mut self) -> Option<Word> {
        let snapshot = self.snapshots.load();
        if snapshot.serial != self.serial {
            self.serial = snapshot.serial;
            return Some(Word::Snapshot(snapshot.clone()));
        }
        if self.ports.reactor.take_refusal() {
            self.shared.spread_refusal();
            return Some(Word::Refused);
        }
        (self.mailbox.server_address.take().map(Word::ServerAddress))
            .or_else(|| self.mailbox.server_refused.take().map(|()| Word::RefusedNearby))
    }

    #[inline]
    fn has_mail(&self) -> bool {
        self.mailbox.has_mail()
    }

    fn parcel(&mut self) -> Option<Parcel> {
        self.mailbox.parcels.pop()
    }

    fn answer(&mut self, _: &mut Process) -> Option<LateAnswer> {
        self.mailbox.answers.pop()
    }

    fn letter(&mut self, _: &mut Process) -> Option<&[u8]> {
        let last = mem::replace(&mut self.letter, self.mailbox.letters.pop()?);
        self.shared.post.recycle(last);
        Some(&self.letter)
    }

    #[inline]
    fn read(&mut self, _: &mut Process) -> Option<Read<'_>> {
        self.ports.read()
    }

    #[inline]
    fn has_backlog(&self) -> bool {
        self.ports.reactor.has_backlog()
    }

    fn watch(&mut self, port: Port, on: bool) -> io::Result<()> {
        self.ports.reactor.watch(ports::slot_of(port), on)
    }

    fn read_soon(&mut self, port: Port) {
        self.ports.reactor.read_soon(ports::slot_of(port));
    }

    fn pass_on(&mut self, parcel: Parcel) {
        let (target, urgent) = (&self.shared.shards[usize::from(parcel.to())], parcel.is_urgent());
        target.parcels.push(parcel).expect("the queue holds every parcel that can be under way");
        if urgent {
            target.bell.ring();
        }
    }

    fn act_on(&mut self, event: ShardEvent) -> io::Result<()> {
        match event {
            // A redirect is a hint, and the next stale message brings another.
            ShardEvent::Redirect(route) => _ = self.shared.redirects.push(route),
            ShardEvent::Application(up) => self.mailbox.application_up.put(up),
            ShardEvent::SessionEnded(session) => return self.ports.close(Port::Session(session)),
            ShardEvent::ServerRefuses => {
                tracing::warn!("nothing listens at forward-to, so gateway traffic waits");
            }
        }
        self.shared.control_bell.ring();
        Ok(())
    }

    #[inline]
    fn exchange(&mut self, now: Time, sends: &[Transmit], wake: Option<Time>) -> io::Result<()> {
        let (mailbox, stop) = (&self.mailbox, &self.shared.stop);
        let wake = wake.filter(|_| {
            mailbox.bell.sleeper.may_sleep(|| {
                mailbox.has_work()
                    || self.snapshots.load().serial != self.serial
                    || stop.get().is_some() && mailbox.closed.get().is_none()
            })
        });
        if let Some(wake) = wake {
            self.ports.reactor.wake_by(now, wake)?;
        }
        self.ports.exchange(sends, wake.is_some())?;
        mailbox.bell.sleeper.awake();
        Ok(())
    }

    fn report(&mut self, vitals: Vitals) {
        self.mailbox.vitals.put(vitals);
        self.shared.control_bell.ring();
    }
}
