//! A queue that keeps each key's messages in order and gives different keys their turns.

use std::{collections::VecDeque, io::Read, time::Duration};

use crate::{Id, Time};

/// Keys share lanes by hash. One bit of a word stands for each.
const LANES: usize = u64::BITS as usize;

/// A record starts with its length and the time at which it is due.
const PREFIX_BYTES: usize = 4 + 8;

/// An emptied lane keeps this much memory for its next use.
const LANE_KEPT_BYTES: usize = 16 * 1024;

/// Records fall due no more often than this, so that a run of them shares a wake-up.
const DUE_STEP: Duration = Duration::from_millis(1);

/// Records that are due behind others are looked for no more often than this, since that reads the
/// whole queue. It is well within the margin by which a caller outwaits its call's deadline.
const SWEEP_STEP: Duration = Duration::from_millis(25);

/// A set of lanes.
#[derive(Clone, Copy, Default)]
pub(super) struct Lanes(u64);

impl Lanes {
    pub const ALL: Lanes = Lanes(u64::MAX);

    /// The lane of `key` alone.
    pub fn of(key: Id) -> Lanes {
        Lanes(1 << lane_of(key))
    }

    #[inline]
    pub fn has(self, key: Id) -> bool {
        self.0 >> lane_of(key) & 1 != 0
    }

    #[inline]
    pub fn set(&mut self, key: Id, member: bool) {
        self.0 = self.0 & !(1 << lane_of(key)) | u64::from(member) << lane_of(key);
    }
}

/// A sum, kept for each lane and in all.
pub(super) struct LaneTotals {
    lanes: [usize; LANES],
    sum: usize,
}

impl Default for LaneTotals {
    fn default() -> LaneTotals {
        LaneTotals { lanes: [0; _], sum: 0 }
    }
}

impl LaneTotals {
    #[inline]
    pub fn sum(&self) -> usize {
        self.sum
    }

    pub fn add(&mut self, key: Id, amount: usize) {
        self.lanes[lane_of(key)] += amount;
        self.sum += amount;
    }

    pub fn subtract(&mut self, key: Id, amount: usize) {
        self.lanes[lane_of(key)] -= amount;
        self.sum -= amount;
    }

    pub fn at_most(&self, bound: usize) -> Lanes {
        Lanes(self.lanes.iter().rev().fold(0, |set, &sum| set << 1 | u64::from(sum <= bound)))
    }
}

/// By bits that neither the ring nor the choice of a shard has used.
#[inline]
fn lane_of(key: Id) -> usize {
    (key.upper() >> 32) as usize % LANES
}

/// The length and the due time of the first record.
#[inline]
fn read_prefix(mut records: impl Read) -> Option<(usize, Time)> {
    let (mut len, mut due) = ([0; 4], [0; 8]);
    records.read_exact(&mut len).and_then(|()| records.read_exact(&mut due)).ok()?;
    Some((u32::from_le_bytes(len) as usize, Time::from_nanos(u64::from_le_bytes(due))))
}

pub(super) struct Queue {
    /// Empty while the queue is not in use.
    lanes: Vec<VecDeque<u8>>,
    occupied: Lanes,
    next_lane: u32,
    bytes: usize,
    due: Time,
    /// Whether a record that is due goes ahead of those before it.
    lets_overtake: bool,
    /// No record is due after this.
    last_due: Time,
    /// When a record is due that may not be at the front of its lane by then.
    next_sweep: Time,
    /// Whether anything has come in since the last trim.
    is_used: bool,
}

impl Queue {
    pub fn new(lets_overtake: bool) -> Queue {
        let occupied = Lanes::default();
        Queue {
            lanes: Vec::new(),
            occupied,
            next_lane: 0,
            bytes: 0,
            due: Time::NEVER,
            lets_overtake,
            last_due: Time::ZERO,
            next_sweep: Time::NEVER,
            is_used: false,
        }
    }

    /// Whether messages for `key`, or for keys that share its lane, are waiting.
    #[inline]
    pub fn has(&self, key: Id) -> bool {
        self.occupied.has(key)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn lane_bytes(&self, key: Id) -> usize {
        self.lanes.get(lane_of(key)).map_or(0, VecDeque::len)
    }

    /// What a record of `record_bytes` adds to [`Queue::bytes`].
    pub fn cost(record_bytes: usize) -> usize {
        PREFIX_BYTES + record_bytes
    }

    /// No record that may be taken is due much before this.
    pub fn due(&self) -> Time {
        if self.is_empty() { Time::NEVER } else { self.due.min(self.next_sweep) }
    }

    pub fn trim(&mut self) {
        if !std::mem::take(&mut self.is_used) && self.is_empty() {
            self.lanes = Vec::new();
        }
    }

    fn prepare(&mut self) {
        self.is_used = true;
        self.lanes.resize_with(LANES, VecDeque::new);
    }

    pub fn push(&mut self, key: Id, due: Time, record: &[u8]) {
        self.prepare();
        let (lane, len) = (&mut self.lanes[lane_of(key)], record.len());
        for part in [&(len as u32).to_le_bytes()[..], &due.as_nanos().to_le_bytes(), record] {
            lane.extend(part);
        }
        if self.is_empty() {
            (self.due, self.last_due, self.next_sweep) = (Time::NEVER, Time::ZERO, Time::NEVER);
        } else if self.lets_overtake && due + SWEEP_STEP < self.last_due {
            self.next_sweep = self.next_sweep.min(due + SWEEP_STEP);
        }
        (self.due, self.last_due) = (self.due.min(due), self.last_due.max(due));
        self.bytes += Queue::cost(len);
        self.occupied.set(key, true);
    }

    /// Whether any of `lanes` holds a record.
    #[inline]
    pub fn has_among(&self, lanes: Lanes) -> bool {
        self.occupied.0 & lanes.0 != 0
    }

    /// Moves the first record of the next of `lanes` in turn into `record`.
    pub fn pop_among(&mut self, lanes: Lanes, record: &mut Vec<u8>) -> bool {
        if !self.has_among(lanes) {
            return false;
        }
        let skipped = (self.occupied.0 & lanes.0).rotate_right(self.next_lane).trailing_zeros();
        let lane = (self.next_lane + skipped) % u64::BITS;
        self.next_lane = lane + 1;
        self.pop_lane(lane as usize, record);
        true
    }

    /// Moves a record that is due into `record`.
    pub fn pop_due(&mut self, now: Time, record: &mut Vec<u8>) -> bool {
        if now < self.due() {
            return false;
        }
        if now >= self.next_sweep {
            self.sweep(now, record);
        }
        let mut earliest = Time::NEVER;
        for step in 0..LANES {
            let lane = (self.next_lane as usize + step) % LANES;
            match self.front(lane) {
                Some((_, due)) if due <= now => {
                    self.next_lane = lane as u32;
                    self.pop_lane(lane, record);
                    return true;
                }
                Some((_, due)) => earliest = earliest.min(due),
                None => {}
            }
        }
        self.due = earliest.max(now + DUE_STEP);
        false
    }

    /// Brings the records that are due to the fronts of their lanes.
    #[cold]
    fn sweep(&mut self, now: Time, overdue: &mut Vec<u8>) {
        (self.due, self.next_sweep) = (now, Time::NEVER);
        for lane in &mut self.lanes {
            let (records, mut last_due) = (lane.make_contiguous(), Time::ZERO);
            let (mut at, mut kept) = (0, 0);
            overdue.clear();
            while let Some((len, due)) = read_prefix(&records[at..]) {
                let record = at..at + Queue::cost(len);
                at = record.end;
                if due <= now {
                    overdue.extend_from_slice(&records[record]);
                    continue;
                } else if due + SWEEP_STEP < last_due {
                    self.next_sweep = self.next_sweep.min(due + SWEEP_STEP);
                }
                last_due = last_due.max(due);
                records.copy_within(record, kept);
                kept += Queue::cost(len);
            }
            records[kept..].copy_from_slice(overdue);
            records.rotate_right(overdue.len());
        }
    }

    fn front(&self, lane: usize) -> Option<(usize, Time)> {
        let (first, second) = self.lanes[lane].as_slices();
        read_prefix(first.chain(second))
    }

    fn pop_lane(&mut self, index: usize, record: &mut Vec<u8>) {
        let (len, _) = self.front(index).expect("the lane is occupied");
        let lane = &mut self.lanes[index];
        lane.drain(..PREFIX_BYTES);
        record.resize(len, 0);
        lane.read_exact(record).expect("records are whole");
        self.bytes -= Queue::cost(len);
        if lane.is_empty() {
            lane.shrink_to(LANE_KEPT_BYTES);
            self.occupied.0 &= !(1 << index);
        }
    }

    /// Moves those `lanes` of `older` to the front.
    pub fn prepend(&mut self, older: &mut Queue, lanes: Lanes) {
        let moved = older.occupied.0 & lanes.0;
        if moved == 0 {
            return;
        }
        self.prepare();
        self.due = self.due().min(older.due());
        for index in (0..LANES).filter(|index| moved >> index & 1 != 0) {
            let (front, back) = (&mut older.lanes[index], &mut self.lanes[index]);
            older.bytes -= front.len();
            self.bytes += front.len();
            front.append(back);
            back.shrink_to(LANE_KEPT_BYTES);
            std::mem::swap(front, back);
        }
        self.occupied.0 |= moved;
        older.occupied.0 &= !moved;
    }
}
