//! The shard threads: each runs the loop that the daemon runs.

use std::{sync::Arc, time::Duration};

use ringway_proto::{
    Consistency, DropReason, Served, Time,
    control::Fatal,
    data::{Handling, Parcel, Port, ShardConfig, ShardEvent, ShardLoop, Token, Word},
    snapshot::Snapshot,
};

use super::{
    HostId, Input, Packet, Process, Task, World,
    handler::Witness,
    mailbox::{Mailbox, Output, Wired},
};
use crate::check::{bounds, epochs::Tenure, single_owner::Permit};

/// The longest that a sleeping thread takes to notice a snapshot or a drain.
const WAKE_TIME_MAX: Duration = Duration::from_micros(300);

/// The same for every parcel, so that they keep their order.
const PARCEL_TIME: Duration = Duration::from_micros(20);

/// What a turn takes if it leaves work for the next.
const TURN_TIME: Duration = Duration::from_micros(10);

pub(super) struct Worker {
    shard: ShardLoop,
    pub mailbox: Mailbox,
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
    /// The control thread has ended, and asked the shard to pass on what it holds.
    is_closing: bool,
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

impl Process {
    /// Whether only its shards still run.
    pub(super) fn is_stopping(&self) -> bool {
        self.workers.iter().any(|worker| worker.is_closing)
    }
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
                shard: ShardLoop::new(config, snapshot.clone()),
                mailbox: Mailbox::new(),
                snapshot: snapshot.clone(),
                blocked_until: self.now,
                in_turn: false,
                timer: None,
                serial: 0,
                dropped: 0,
                is_closing: false,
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

    /// Puts `work` where a shard finds it, and lets the shard turn unless it is held up.
    pub(super) fn turn(&mut self, id: HostId, index: u8, work: Work) {
        let now = self.now;
        let Some(worker) = self.worker(id, index).filter(|worker| !worker.shard.is_over()) else {
            self.ledger.destroyed += work.messages();
            return;
        };
        match work {
            Work::Wake => {}
            Work::Timer(at) if worker.timer == Some(at) => worker.timer = None,
            Work::Timer(_) => return,
            Work::Datagram(packet) => match worker.mailbox.receive(Port::Data, packet) {
                Ok(true) => {}
                Ok(false) => return,
                Err(packet) => return self.ledger.destroyed += packet.messages,
            },
            Work::Local(frames, count) => worker.mailbox.letters.push_back((frames, count)),
            Work::Parcel(parcel) => worker.mailbox.parcels.push_back(parcel),
            Work::Answer(token, number) => worker.mailbox.answers.push_back((token, number)),
        }
        let blocked_until = worker.blocked_until;
        if blocked_until > now {
            return self.wake_by(id, index, blocked_until);
        }
        if std::mem::take(&mut worker.in_turn) {
            self.end_turn(id, index);
        }
        let ended_at = self.take_input(id, index);
        match self.worker(id, index) {
            Some(worker) if ended_at > now => {
                (worker.blocked_until, worker.in_turn) = (ended_at, true);
                self.wake_by(id, index, ended_at);
            }
            _ => self.end_turn(id, index),
        }
    }

    fn worker(&mut self, id: HostId, index: u8) -> Option<&mut Worker> {
        self.hosts[id].process.as_mut()?.workers.get_mut(usize::from(index))
    }

    fn wake_by(&mut self, id: HostId, index: u8, at: Duration) {
        let life = self.hosts[id].life;
        if let Some(worker) = self.worker(id, index)
            && worker.timer.is_none_or(|timer| at < timer)
        {
            worker.timer = Some(at);
            self.agenda.push(at, Task::Shard(id, life, index, Work::Timer(at)));
        }
    }

    /// Returns the true time at which the shard is done with it.
    fn take_input(&mut self, id: HostId, index: u8) -> Duration {
        let host = &mut self.hosts[id];
        let process = host.process.as_mut().expect("a worker has a process");
        let snapshot = process.published.as_ref().expect("a worker starts from a snapshot");
        let Worker { shard, mailbox, snapshot: held, dropped, is_closing, .. } =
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
            reading: 0,
            verdict: Ok(()),
        };
        let incomplete = |it: &ShardLoop| it.shard().counters().drops.get(DropReason::Incomplete);
        let incomplete_before = incomplete(shard);
        if !Arc::ptr_eq(held, snapshot) {
            *held = snapshot.clone();
            mailbox.words.push_front(Word::Snapshot(snapshot.clone()));
        }
        if *is_closing {
            shard.close(host.clock.read(self.now));
        }
        shard.take_input(&mut witness, &mut Wired::new(mailbox));
        *dropped += witness.dropped;
        // These are counted, but their payloads are unknown.
        witness.ledger.destroyed += incomplete(shard) - incomplete_before;
        let Witness { at, deferred, verdict, .. } = witness;
        for (due, token, number) in deferred {
            self.agenda
                .push(due.max(at), Task::Shard(id, host.life, index, Work::Answer(token, number)));
        }
        let sizes = bounds::check(id, shard.shard().occupancy());
        self.judge(verdict.and(sizes));
        at
    }

    /// Carries out what the shard hands over.
    fn end_turn(&mut self, id: HostId, index: u8) {
        let (host, now) = (&mut self.hosts[id], self.now);
        let Some(process) = &mut host.process else { return };
        let (life, worker) = (host.life, &mut process.workers[usize::from(index)]);
        let mut wired = Wired::new(&mut worker.mailbox);
        let Ok(()) = worker.shard.give_output(host.clock.read(now), &mut wired);
        let Output { parcels, events, transmits, vitals, wake } = wired.output;
        let from = worker.snapshot.me.data_address();
        for event in events {
            if let ShardEvent::Redirect(route) = event {
                self.agenda.push(now, Task::Control(id, life, Input::Redirect(route)));
            }
        }
        for parcel in parcels {
            self.agenda
                .push(now + PARCEL_TIME, Task::Shard(id, life, parcel.to(), Work::Parcel(parcel)));
        }
        if let Some(vitals) = vitals {
            worker.serial = vitals.serial;
            let reached = process.workers.iter().map(|worker| worker.serial).min().unwrap_or(0);
            self.owners.retire(id, reached);
            self.agenda
                .push(now + PARCEL_TIME, Task::Control(id, life, Input::Vitals(index, vitals)));
        }
        let is_over = process.workers.iter().all(|worker| worker.shard.is_over());
        if wake != Some(Time::NEVER) {
            let at = wake.map_or(now, |wake| host.clock.when(wake));
            self.wake_by(id, index, at.max(now + TURN_TIME));
        }
        for sent in &transmits {
            for bytes in sent.datagrams().map(<[u8]>::to_vec) {
                let (to, messages) = (sent.to, sent.messages as u64);
                self.transmit(id, Packet { from, to, layer: None, bytes, messages });
            }
        }
        if is_over {
            self.exit(id, Ok(()));
        }
    }

    /// The control thread has ended. After a clean end, the shards first pass on what they hold.
    pub(super) fn stop_shards(&mut self, id: HostId, exit: Result<(), Fatal>) {
        let Some(process) = &mut self.hosts[id].process else { return };
        if exit.is_err() || process.workers.is_empty() {
            return self.exit(id, exit);
        }
        process.workers.iter_mut().for_each(|worker| worker.is_closing = true);
        for index in 0..self.hosts[id].config.shards {
            self.turn(id, index, Work::Wake);
        }
    }

    fn exit(&mut self, id: HostId, exit: Result<(), Fatal>) {
        self.end_process(id);
        self.hosts[id].exit = Some(exit);
    }

    /// Writes off what the shards of an ending process still hold.
    pub(super) fn abandon_shards(&mut self, id: HostId) {
        self.owners.retire(id, u64::MAX);
        let now = self.clock(id);
        let Some(process) = &mut self.hosts[id].process else { return };
        let (mut taken, mut passed_on) = (0, 0);
        for Worker { shard, mailbox, dropped, .. } in &mut process.workers {
            let mut wired = Wired::new(mailbox);
            let Ok(()) = shard.give_output(now, &mut wired);
            let unsent: usize = wired.output.transmits.iter().map(|sent| sent.messages).sum();
            let counters = shard.shard().counters();
            taken += counters.entered + counters.received + unsent as u64;
            passed_on += counters.forwarded + counters.handled() + *dropped;
            self.ledger.destroyed += mailbox.messages();
        }
        self.ledger.destroyed += taken.saturating_sub(passed_on);
    }
}
