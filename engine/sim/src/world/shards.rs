//! The shard threads: each runs the loop that the daemon runs.

use std::{sync::Arc, time::Duration};

use ringway_proto::{
    Consistency, DropReason, Served, Time,
    control::{Fatal, Node},
    data::{Handling, ShardConfig, ShardEvent, ShardLoop, Token, Word, gateway::Gateway},
    limits::shard::GATEWAY_QUEUE_TIME_MAX,
    snapshot::Snapshot,
};

use super::{
    HostId, Input, Ledger, Loss, Packet, Process, Task, World,
    handler::{Kept, Witness},
    inspector::Inspector,
    ledger::Receiver,
    mailbox::{Mailbox, Output, Wired},
    network::{SERVER_PORT, loopback},
};
use crate::check::{bounds, epochs::Tenure, single_owner::Permit};

/// The longest that a sleeping thread takes to notice a snapshot or a drain.
const WAKE_TIME_MAX: Duration = Duration::from_micros(300);

/// How long a parcel or a report takes to wake its thread.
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
    inspector: Inspector,
    kept: Option<Kept>,
    /// The control thread has ended, and asked the shard to pass on what it holds.
    is_closing: bool,
}

/// What starts a turn.
pub(super) enum Work {
    Wake,
    Timer(Duration),
    Datagram(Packet),
    /// Frames from the client in this process.
    Letter(Vec<u8>),
    Word(Word),
    Answer(Token, usize),
}

impl Work {
    /// The process will never see this.
    pub fn lose(&self, ledger: &mut Ledger) {
        if let Work::Datagram(Packet { cargo, .. }) = self {
            cargo.lose(ledger, Loss::ProcessEnded);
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
        if let Some(trace) = &mut self.trace {
            let known = process.published.as_ref().map_or(&[][..], |last| &last.gains);
            for gain in snapshot.gains.iter().filter(|gain| !known.contains(gain)) {
                trace.record(self.now, Some(id), format!("{gain:?}"));
            }
        }
        let snapshot = process.published.insert(Arc::new(snapshot));
        for index in process.workers.len() as u8..host.config.shards {
            let (is_attached, has_gateway) = (self.attached.contains(&id), self.settings.gateways);
            let config = ShardConfig {
                index,
                handling: if is_attached { Handling::Attached } else { Handling::InProcess },
                plain_clients: true,
                gateways: Vec::from_iter(has_gateway.then_some(Gateway::Statsd)),
                forward_to: has_gateway.then_some(loopback(SERVER_PORT)),
                secret: std::array::from_fn(|byte| (host.config.seed >> (byte % 8 * 8)) as u8),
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
                inspector: Inspector::new(id, index, host.config.versions),
                kept: (self.settings.keeps_state && !is_attached).then(Kept::default),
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
        if let Some(cluster) = cluster {
            self.ledger.clusters.observe(cluster, host, self.hosts[host].config.init.is_some());
        }
        for served in &snapshot.served {
            let (range, epoch) = (served.range, served.epoch);
            let until = self.hosts[host].clock.when(served.until);
            let permit = Permit { host, cluster, serial, range, epoch, until };
            if exclusive || self.settings.demand_single_owner {
                self.judge(self.ledger.owners.check(self.now, &permit, &self.ledger.clusters));
            }
            if exclusive && until > self.now {
                let verdict = self.epochs.observe(
                    Tenure { cluster, holder: me.session, range, epoch },
                    &self.ledger.clusters,
                );
                self.judge(verdict);
            }
            self.ledger.owners.insert(self.now, permit);
        }
        for &Served { range, epoch, until } in &snapshot.finishing {
            let until = self.hosts[host].clock.when(until);
            self.ledger.owners.insert_finishing(Permit {
                host,
                cluster,
                serial,
                range,
                epoch,
                until,
            });
        }
    }

    /// Puts `work` where a shard finds it, and lets the shard turn unless it is held up.
    pub(super) fn turn(&mut self, id: HostId, index: u8, work: Work) {
        let now = self.now;
        let Some(worker) = self.worker(id, index).filter(|worker| !worker.shard.is_over()) else {
            return work.lose(&mut self.ledger);
        };
        match work {
            Work::Wake => {}
            Work::Timer(at) if worker.timer == Some(at) => worker.timer = None,
            Work::Timer(_) => return,
            Work::Datagram(packet) => match worker.mailbox.receive(packet) {
                Ok(true) => {}
                Ok(false) => return,
                Err(cargo) => return cargo.lose(&mut self.ledger, Loss::FullBuffer),
            },
            Work::Letter(frames) => worker.mailbox.letters.push_back(frames),
            Work::Word(word) => worker.mailbox.words.push_back(word),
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
        self.ledger.review_replies(id, self.now);
        let host = &mut self.hosts[id];
        let process = host.process.as_mut().expect("a worker has a process");
        let snapshot = process.published.as_ref().expect("a worker starts from a snapshot");
        let Worker { shard, mailbox, snapshot: held, is_closing, kept, .. } =
            &mut process.workers[usize::from(index)];
        let node = Receiver::of(id, snapshot);
        let (rng, ledger) = (&mut self.rng, &mut self.ledger);
        let mut witness = Witness::new(node, (host.clock, host.handler), self.now, rng, ledger);
        witness.kept = kept.as_mut();
        let stale = |it: &ShardLoop| it.shard().counters().drops.get(DropReason::StaleAnswer);
        let stale_before = stale(shard);
        if !Arc::ptr_eq(held, snapshot) {
            *held = snapshot.clone();
            mailbox.words.push_front(Word::Snapshot(snapshot.clone()));
        }
        if *is_closing {
            shard.close(host.clock.read(self.now));
        }
        shard.take_input(&mut witness, &mut Wired::new(mailbox));
        witness.end_read();
        if stale(shard) > stale_before {
            witness.ledger.lose(witness.handed_back.iter().copied(), Loss::HandedBackLate);
        }
        let Witness { at, deferred, heard, verdict, .. } = witness;
        for (due, token, number) in deferred {
            self.agenda
                .push(due.max(at), Task::Shard(id, host.life, index, Work::Answer(token, number)));
        }
        let sizes = bounds::check(id, shard.shard().occupancy());
        self.judge(verdict.and(sizes));
        self.tell_embedded_client(id, index, at, &heard);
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
        let Worker { inspector, snapshot, .. } = worker;
        let packets =
            (inspector.judge_turn(&transmits, snapshot, &mut self.ledger, now)).and_then(|()| {
                inspector.packets(&transmits, snapshot, (&self.wiretap, &self.ledger), now)
            });
        for event in events {
            let input = match event {
                ShardEvent::Redirect(route) => Input::Redirect(route),
                ShardEvent::Application(up) => {
                    let call = move |node: &mut Node, now| node.handle_application(now, index, up);
                    process.calls.push_back(Box::new(call));
                    Input::Call
                }
                ShardEvent::SessionEnded(_) | ShardEvent::ServerRefuses => continue,
            };
            self.agenda.push(now, Task::Control(id, life, input));
        }
        for parcel in parcels {
            self.agenda.push(now + PARCEL_TIME, Task::Shard(id, life, parcel.to(), Work::Wake));
            process.workers[usize::from(parcel.to())].mailbox.parcels.push_back(parcel);
        }
        if let Some(vitals) = vitals {
            process.workers[usize::from(index)].serial = vitals.serial;
            let reached = process.workers.iter().map(|worker| worker.serial).min().unwrap_or(0);
            self.ledger.owners.retire(id, reached);
            self.agenda
                .push(now + PARCEL_TIME, Task::Control(id, life, Input::Vitals(index, vitals)));
        }
        let is_over = process.workers.iter().all(|worker| worker.shard.is_over());
        if wake != Some(Time::NEVER) {
            let at = wake.map_or(now, |wake| host.clock.when(wake));
            self.wake_by(id, index, at.max(now + TURN_TIME));
        }
        match packets {
            Ok(packets) => packets.into_iter().for_each(|packet| self.transmit(id, packet)),
            Err(breach) => self.judge(Err(breach)),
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

    /// Writes off what the shards of an ending process still hold. To name each message, they turn
    /// on with nobody listening, and with so long between turns that no queue keeps anything.
    pub(super) fn abandon_shards(&mut self, id: HostId) {
        self.ledger.owners.retire(id, u64::MAX);
        self.programs.cut_off(id, &mut self.ledger);
        let (host, mut at) = (&mut self.hosts[id], self.now);
        let Some(Process { workers, .. }) = host.process.as_deref_mut() else { return };
        let mut lost: Vec<_> = workers.iter_mut().flat_map(|it| it.mailbox.take_unread()).collect();
        while let Some(index) = (workers
            .iter()
            .position(|worker| !worker.mailbox.parcels.is_empty()))
        .or_else(|| workers.iter().position(|worker| !worker.shard.shard().is_idle(Time::NEVER)))
        {
            let Worker { shard, mailbox, inspector, snapshot, .. } = &mut workers[index];
            at += GATEWAY_QUEUE_TIME_MAX;
            let (node, rng) = (Receiver::of(id, snapshot), &mut self.rng);
            let mut witness =
                Witness::new(node, (host.clock, host.handler), at, rng, &mut self.ledger);
            witness.is_post_mortem = true;
            let mut wired = Wired::new(mailbox);
            shard.take_input(&mut witness, &mut wired);
            let Ok(()) = shard.give_output(host.clock.read(at), &mut wired);
            let Output { parcels, transmits, .. } = wired.output;
            let packets =
                inspector.packets(&transmits, snapshot, (&self.wiretap, &self.ledger), at);
            lost.extend(packets.into_iter().flatten().map(|packet| packet.cargo));
            for parcel in parcels {
                workers[usize::from(parcel.to())].mailbox.parcels.push_back(parcel);
            }
        }
        lost.iter().for_each(|cargo| cargo.lose(&mut self.ledger, Loss::ProcessEnded));
    }
}
