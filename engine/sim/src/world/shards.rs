//! The shard threads: each drives the packet routine by its contract.

use std::{sync::Arc, time::Duration};

use ringway_proto::{
    Consistency, DropReason, Served, Time,
    data::{
        Arrival, Handling, Parcel, Port, Shard, ShardConfig, Token, {self},
    },
    snapshot::Snapshot,
};

use super::{HostId, Input, Packet, Task, World, handler::Witness};
use crate::check::{bounds, epochs::Tenure, single_owner::Permit};

/// The longest that a sleeping thread takes to notice a snapshot or a drain.
const WAKE_TIME_MAX: Duration = Duration::from_micros(300);

/// The same for every parcel, so that they keep their order.
const PARCEL_TIME: Duration = Duration::from_micros(20);

/// What a turn takes if it leaves work for the next.
const TURN_TIME: Duration = Duration::from_micros(10);

pub(super) struct Worker {
    shard: Shard,
    snapshot: Arc<Snapshot>,
    /// The thread does nothing before this.
    pub blocked_until: Duration,
    /// A blocking handler has held up the end of the last turn.
    in_turn: bool,
    /// The earliest wake-up on the agenda.
    timer: Option<Duration>,
    /// The snapshot that it last reported.
    serial: u64,
    /// Messages that it has reported as dropped.
    dropped: u64,
}

/// What starts a turn.
pub(super) enum Work {
    Wake,
    Timer(Duration),
    Datagram(Packet),
    /// Encoded commands, and their number.
    Local(Vec<u8>, u64),
    Parcel(Parcel),
    Answer(Token, usize),
    ShutDown,
}

impl Work {
    /// How many messages are lost if the process never sees this.
    pub fn messages(&self) -> u64 {
        match self {
            Work::Datagram(packet) => packet.messages,
            Work::Local(_, count) => *count,
            _ => 0,
        }
    }
}

fn drop_count(shard: &Shard) -> u64 {
    shard.counters().drops.iter().map(|(_, count)| count).sum()
}

impl World {
    /// Judges a snapshot, and lets the shards find it.
    pub(super) fn publish(&mut self, id: HostId, snapshot: Snapshot) {
        self.judge_leases(id, &snapshot);
        let host = &mut self.hosts[id];
        let Some(process) = &mut host.process else { return };
        let snapshot = process.published.insert(Arc::new(snapshot));
        for index in process.workers.len() as u8..host.config.shards {
            let config = ShardConfig {
                index,
                handling: Handling::InProcess,
                datagram_bytes: host.config.datagram_bytes,
                versions: host.config.versions,
                ..ShardConfig::default()
            };
            process.workers.push(Worker {
                shard: Shard::new(config, snapshot.clone()),
                snapshot: snapshot.clone(),
                blocked_until: self.now,
                in_turn: false,
                timer: None,
                serial: 0,
                dropped: 0,
            });
        }
        let life = host.life;
        for index in 0..host.config.shards {
            let at = self.now + self.up_to(WAKE_TIME_MAX);
            self.agenda.push(at, Task::Shard(id, life, index, Work::Wake));
        }
    }

    fn judge_leases(&mut self, host: HostId, snapshot: &Snapshot) {
        let Snapshot { serial, cluster, me, .. } = *snapshot;
        let exclusive = self.settings.consistency == Consistency::Exclusive;
        for served in &snapshot.served {
            let (range, epoch) = (served.range, served.epoch);
            let until = self.hosts[host].clock.when(served.until);
            let permit = Permit { host, cluster, serial, range, epoch, until };
            if exclusive || self.settings.demand_single_owner {
                self.judge(self.owners.check(self.now, &permit));
            }
            if exclusive && until > self.now {
                let verdict =
                    self.epochs.observe(Tenure { cluster, holder: me.session, range, epoch });
                self.judge(verdict);
            }
            self.owners.insert(self.now, permit);
        }
        for &Served { range, epoch, until } in &snapshot.finishing {
            let until = self.hosts[host].clock.when(until);
            self.owners.insert_finishing(Permit { host, cluster, serial, range, epoch, until });
        }
    }

    /// Gives a shard `work` now, or once it runs again.
    pub(super) fn turn(&mut self, id: HostId, index: u8, work: Work) {
        let life = self.hosts[id].life;
        let now = self.now;
        let Some(worker) = self.worker(id, index) else {
            self.ledger.destroyed += work.messages();
            return;
        };
        let blocked_until = worker.blocked_until;
        if blocked_until > now {
            return self.agenda.push(blocked_until, Task::Shard(id, life, index, work));
        }
        if let Work::Timer(at) = work
            && worker.timer.take_if(|timer| *timer == at).is_none()
        {
            return;
        }
        if std::mem::take(&mut worker.in_turn) {
            self.end_turn(id, index);
        }
        let ended_at = self.take_input(id, index, work);
        match self.worker(id, index) {
            Some(worker) if ended_at > now => {
                (worker.blocked_until, worker.in_turn) = (ended_at, true);
                self.agenda.push(ended_at, Task::Shard(id, life, index, Work::Wake));
            }
            _ => self.end_turn(id, index),
        }
    }

    fn worker(&mut self, id: HostId, index: u8) -> Option<&mut Worker> {
        self.hosts[id].process.as_mut()?.workers.get_mut(usize::from(index))
    }

    /// Returns the true time at which the shard is done with it.
    fn take_input(&mut self, id: HostId, index: u8, work: Work) -> Duration {
        let host = &mut self.hosts[id];
        let process = host.process.as_mut().expect("a worker has a process");
        let snapshot = process.published.as_ref().expect("a worker starts from a snapshot");
        let Worker { shard, snapshot: held, dropped, .. } =
            &mut process.workers[usize::from(index)];
        let mut witness = Witness {
            host: id,
            clock: host.clock,
            handler: host.handler,
            snapshot,
            exclusive: self.settings.consistency == Consistency::Exclusive,
            at: self.now,
            rng: &mut self.rng,
            ledger: &mut self.ledger,
            owners: &self.owners,
            deferred: Vec::new(),
            dropped: 0,
            verdict: Ok(()),
        };
        let incomplete = shard.counters().drops.get(DropReason::Incomplete);
        if !Arc::ptr_eq(held, snapshot) {
            *held = snapshot.clone();
            shard.set_snapshot(&mut witness, snapshot.clone());
        }
        match work {
            Work::Wake | Work::Timer(_) => {}
            Work::Datagram(Packet { from, mut bytes, messages, .. }) => {
                let before = drop_count(shard) - witness.dropped;
                let arrival = Arrival { port: Port::Data, from, local: None };
                shard.handle_datagrams(&mut witness, arrival, &mut bytes, 0);
                // A datagram that cannot be opened is counted, but its messages cannot be.
                if drop_count(shard) - witness.dropped > before {
                    witness.ledger.destroyed += messages;
                }
            }
            Work::Local(frames, _) => shard.handle_local(&mut witness, &frames),
            Work::Parcel(parcel) => shard.handle_parcel(&mut witness, parcel),
            Work::Answer(token, number) => {
                let reply = witness.finish(number);
                shard.handle_answer(&mut witness, token, Some(&reply));
            }
            Work::ShutDown => shard.shut_down(&mut witness),
        }
        if shard.poll_timeout() <= host.clock.read(witness.at) {
            shard.handle_timeout(&mut witness);
        }
        *dropped += witness.dropped;
        // These are counted, but their payloads are unknown.
        witness.ledger.destroyed += shard.counters().drops.get(DropReason::Incomplete) - incomplete;
        let Witness { at, deferred, verdict, .. } = witness;
        for (due, token, number) in deferred {
            self.agenda
                .push(due.max(at), Task::Shard(id, host.life, index, Work::Answer(token, number)));
        }
        let sizes = bounds::check(id, shard.occupancy());
        self.judge(verdict.and(sizes));
        at
    }

    /// Sends, passes parcels and events on, reports the drain and sleeps.
    fn end_turn(&mut self, id: HostId, index: u8) {
        let (host, now) = (&mut self.hosts[id], self.now);
        let Some(process) = &mut host.process else { return };
        let (life, worker) = (host.life, &mut process.workers[usize::from(index)]);
        let shard = &mut worker.shard;
        shard.flush();
        while let Some(event) = shard.poll_event() {
            if let data::Event::Redirect(route) = event {
                self.agenda.push(now, Task::Control(id, life, Input::Redirect(route)));
            }
        }
        let from = worker.snapshot.me.data_address();
        let packets = shard.transmits().iter().flat_map(|sent| {
            let (to, messages) = (sent.to, sent.messages as u64);
            sent.datagrams().map(move |bytes| Packet {
                from,
                to,
                layer: None,
                bytes: bytes.to_vec(),
                messages,
            })
        });
        let packets: Vec<Packet> = packets.collect();
        shard.clear_transmits();
        while let Some(parcel) = shard.poll_parcel() {
            self.agenda
                .push(now + PARCEL_TIME, Task::Shard(id, life, parcel.to(), Work::Parcel(parcel)));
        }
        let due = shard.poll_timeout();
        if due != Time::NEVER {
            let at = host.clock.when(due).max(now + TURN_TIME);
            if worker.timer.is_none_or(|timer| at < timer) {
                worker.timer = Some(at);
                self.agenda.push(at, Task::Shard(id, life, index, Work::Timer(at)));
            }
        }
        if let Some(vitals) = shard.poll_vitals() {
            worker.serial = vitals.serial;
            let reached = process.workers.iter().map(|worker| worker.serial).min().unwrap_or(0);
            self.owners.retire(id, reached);
            self.agenda
                .push(now + PARCEL_TIME, Task::Control(id, life, Input::Vitals(index, vitals)));
        }
        for packet in packets {
            self.transmit(id, packet);
        }
    }

    /// The shards' last turn before a clean exit.
    pub(super) fn shut_shards_down(&mut self, id: HostId) {
        for index in 0..self.hosts[id].config.shards {
            self.turn(id, index, Work::ShutDown);
        }
    }

    /// Writes off what the shards of an ending process still hold.
    pub(super) fn abandon_shards(&mut self, id: HostId) {
        self.owners.retire(id, u64::MAX);
        let Some(process) = &mut self.hosts[id].process else { return };
        let (mut taken, mut passed_on) = (0, 0);
        for Worker { shard, dropped, .. } in &mut process.workers {
            shard.flush();
            let counters = shard.counters();
            let unsent: usize = shard.transmits().iter().map(|sent| sent.messages).sum();
            taken += counters.entered + counters.received + unsent as u64;
            passed_on += counters.forwarded + counters.handled() + *dropped;
        }
        self.ledger.destroyed += taken.saturating_sub(passed_on);
    }
}
