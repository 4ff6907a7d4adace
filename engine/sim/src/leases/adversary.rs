//! Chooses the faults and the intents.

use std::time::Duration;

use ringway_fakenet::Weather;
use ringway_proto::{Contact, Range, Time, Timing, control::lease::Fence};

use super::{
    arena::{Arena, DELAY, Directory, MS, Tricks, address},
    judge::{SLOTS, slot_start},
};

const STORM: u64 = 30_000 * MS;

#[derive(Clone, Copy, Debug)]
enum Move {
    Want,
    Release,
    Crash,
    Bounce,
    CrashInWrite,
    Leave,
    Start,
    Pause,
    Cut,
    Stall,
    Isolate,
    Deafen,
    Split,
    Wipe,
    Clone,
    Swap,
    ChangeLease,
    Recover,
}

/// Each move with its weight, in the runs that use it at all.
const MOVES: [(Move, usize); 18] = [
    (Move::Want, 12),
    (Move::Release, 6),
    (Move::Crash, 2),
    (Move::Bounce, 4),
    (Move::CrashInWrite, 4),
    (Move::Leave, 3),
    (Move::Start, 4),
    (Move::Pause, 2),
    (Move::Cut, 8),
    (Move::Stall, 8),
    (Move::Isolate, 2),
    (Move::Deafen, 2),
    (Move::Split, 2),
    (Move::Wipe, 1),
    (Move::Clone, 2),
    (Move::Swap, 2),
    (Move::ChangeLease, 2),
    (Move::Recover, 1),
];

/// Each run uses its own few kinds of fault at its own pace. With all kinds at once, they would
/// keep the cluster from getting anywhere interesting.
pub(super) struct Adversary {
    moves: Vec<Move>,
    pace: u64,
    weather: Weather,
    tricks: Tricks,
    /// The one disk ID whose copies keep its name.
    twinned: Option<u64>,
}

impl Adversary {
    pub fn new(arena: &mut Arena) -> Adversary {
        let rng = &mut arena.network.rng;
        let mut moves = vec![Move::Want, Move::Start];
        for (kind, weight) in MOVES {
            if rng.u8(..5) < 2 {
                moves.extend([kind].repeat(weight));
            }
        }
        let mut pick = |choices: [u64; 4]| choices[rng.usize(..4)];
        let weather = Weather {
            lost: pick([0, 0, 10, 30]) as u8,
            repeated: pick([0, 0, 5, 30]) as u8,
            late: pick([0, 2, 10, 30]) as u8,
            delay: DELAY,
            jitter: Duration::from_millis(pick([1, 1, 20, 150])),
            lateness: Duration::from_millis(pick([100, 700, 2500, 6000])),
        };
        let tricks = Tricks {
            ambushed: pick([0, 0, 30, 100]) as u8,
            replayed: pick([0, 0, 50, 100]) as u8,
            slow: pick([0, 0, 30, 100]) as u8,
        };
        Adversary { moves, pace: pick([60, 300, 1000, 2500]) * MS, weather, tricks, twinned: None }
    }

    pub fn run(&mut self, arena: &mut Arena) -> Result<(), String> {
        arena.heal();
        let hosts = arena.hosts.len();
        for host in 0..hosts {
            if arena.network.rng.bool() {
                self.play(arena, Move::Want, host)?;
            }
            if host == 0 || arena.network.rng.u8(..4) > 0 {
                arena.start(host)?;
            }
        }
        arena.call(0, Fence::found)?;
        let undisturbed = arena.network.rng.u64(0..=2) * 2000 * MS;
        arena.run_for(undisturbed)?;

        let end = arena.now + STORM;
        while arena.now < end {
            (arena.network.weather, arena.tricks) = (self.weather, self.tricks);
            let kind = self.moves[arena.network.rng.usize(..self.moves.len())];
            let host = arena.network.rng.usize(..hosts);
            self.play(arena, kind, host)?;
            // Faults come in bursts, since it takes several at once to get past a rule.
            let longest = if arena.network.rng.bool() { self.pace * 2 } else { 10 * MS };
            let rest = arena.network.rng.u64(..longest);
            arena.run_for(rest)?;
        }
        Ok(())
    }

    fn play(&mut self, arena: &mut Arena, kind: Move, host: usize) -> Result<(), String> {
        let hosts = arena.hosts.len();
        let other = (host + arena.network.rng.usize(1..hosts)) % hosts;
        let longest = [300, 3000, 9000][arena.network.rng.usize(..3)] * MS;
        let span = arena.network.rng.u64(..longest);
        let until = arena.now + span;
        arena.note(format!("{kind:?} host {host} (other {other}, {} ms)", span / MS));
        match kind {
            Move::Want => {
                let [start, end] = [(); 2].map(|()| slot_start(arena.network.rng.usize(..SLOTS)));
                arena.set_intent(host, Some(Range::new(start, end)))?;
            }
            Move::Release => arena.set_intent(host, None)?,
            Move::Crash | Move::Bounce => {
                arena.hosts[host].restart_after = matches!(kind, Move::Bounce).then_some(span / 30);
                arena.hosts[host].intent.take_if(|_| arena.network.rng.bool());
                arena.kill(host);
            }
            Move::CrashInWrite => {
                arena.hosts[host].doomed = true;
                arena.hosts[host].restart_after = Some(span / 30);
            }
            Move::Leave => {
                arena.hosts[host].restart_after = Some(span * 2);
                arena.hosts[host].leaving = arena.fence(host).is_some();
                arena.set_intent(host, None)?;
                arena.call(host, Fence::set_leaving)?;
            }
            Move::Start => arena.start(host)?,
            Move::Pause => arena.hosts[host].paused_until = until,
            Move::Cut => arena.cut(until, |from, to| (from, to) == (host, other)),
            Move::Stall => arena.network.link(host, other).stalled_until = Time::from_nanos(until),
            Move::Deafen => arena.cut(until, |_, to| to == host),
            Move::Isolate => arena.split(until, |index| index == host),
            Move::Split => {
                let sides = arena.network.rng.u8(..);
                arena.split(until, |index| sides >> index & 1 == 1);
            }
            Move::Wipe | Move::Clone => {
                arena.kill(host);
                let (name, state) = (arena.network.rng.u32(100..), None);
                arena.hosts[host].disk = Directory { name, state, ..Directory::default() };
                if matches!(kind, Move::Clone) {
                    self.copy(arena, other, host);
                }
                arena.start(host)?;
            }
            Move::Swap if arena.hosts[host].disk.is_pinned || arena.hosts[other].disk.is_pinned => {
            }
            Move::Swap => {
                [host, other].into_iter().for_each(|moved| arena.kill(moved));
                let disks = [other, host].map(|moved| arena.hosts[moved].disk.clone());
                for (moved, disk) in [host, other].into_iter().zip(disks) {
                    arena.hosts[moved].disk = disk;
                    arena.start(moved)?;
                }
            }
            Move::ChangeLease => {
                let millis = [250, 1000, 3000][arena.network.rng.usize(..3)];
                arena.lease = Timing::new(Duration::from_millis(millis)).ok();
                for host in 0..hosts {
                    arena.kill(host);
                    arena.start(host)?;
                }
            }
            Move::Recover if arena.fence(host).is_some() => {
                for lost in (0..hosts).filter(|&lost| lost != host) {
                    if arena.network.rng.u8(..3) == 0 {
                        arena.kill(lost);
                    }
                }
                recover(arena, host)?;
            }
            Move::Recover => {}
        }
        Ok(())
    }

    /// Copies a directory or its backup, as far as the assumptions allow: never to an address at
    /// which it has run, and under the same name only for one disk.
    fn copy(&mut self, arena: &mut Arena, from: usize, to: usize) {
        let Directory { state, backup, name, .. } = arena.hosts[from].disk.clone();
        let Some(state) = (if arena.network.rng.bool() { state } else { backup }) else { return };
        if arena.visited.contains(&(state.seat.disk, to)) {
            return;
        }
        if *self.twinned.get_or_insert(state.seat.disk) == state.seat.disk {
            (arena.hosts[to].disk.name, arena.hosts[from].disk.is_pinned) = (name, true);
        }
        (arena.hosts[to].disk.state, arena.hosts[to].disk.is_pinned) = (Some(state), true);
    }
}

/// Runs a recovery as an honest operator would: the nodes that are down are wiped first.
pub(super) fn recover(arena: &mut Arena, host: usize) -> Result<(), String> {
    arena.heal();
    for down in arena.hosts.iter_mut().filter(|host| host.process.is_none()) {
        down.disk.state = None;
    }
    arena.hosts.iter_mut().for_each(|host| host.disk.backup = None);
    let members: Vec<Contact> = (0..arena.hosts.len()).map(|host| address(host).into()).collect();
    let generation = arena.judge.rosters.last_key_value().map(|(number, _)| number.generation);
    arena.note(format!("host {host} recovers"));
    arena.call(host, |fence, now| fence.recover(now, &members, generation))?;
    let mut outcome = None;
    for _ in 0..200 {
        arena.run_for(100 * MS)?;
        arena.call(host, |fence, _| outcome = fence.poll_recovered())?;
        if outcome.is_some() || arena.fence(host).is_none() {
            arena.note(format!("the recovery ends with {outcome:?}"));
            return Ok(());
        }
    }
    Err("a recovery never ended".into())
}
