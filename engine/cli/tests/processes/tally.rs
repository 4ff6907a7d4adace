//! Steady requests to `--counter` nodes, with a record of each key's count and owners.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use ringway::Epoch;
use ringway_loadgen::{Ending, Hooks, Outcome, Plan, Protocol, Rate, Report};

use crate::{cluster::Node, program::wait_until};

/// What the replies have shown of one key.
#[derive(Clone, Default)]
pub struct Record {
    pub replies: u64,
    pub owner: String,
    pub moves: u32,
    epoch: Epoch,
}

pub struct Tally {
    records: Arc<Mutex<Vec<Record>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Report>>,
}

impl Tally {
    /// Requests for 1,000 keys alike, straight to their owners.
    pub fn plan(entry: &Node, rate: u64) -> Plan {
        Plan {
            protocol: Protocol::Sealed(ringway::read_keys(&entry.key_file).unwrap()),
            rate: Rate::PerSecond(rate),
            duration: Duration::from_secs(3600),
            keys: 1000,
            ..Plan::new(entry.client)
        }
    }

    /// Returns once a thousand replies have come.
    pub fn start(plan: Plan) -> Tally {
        let records = Arc::new(Mutex::new(vec![Record::default(); plan.keys as usize]));
        let stop = Arc::new(AtomicBool::new(false));
        let (written, stopped) = (records.clone(), stop.clone());
        let note = move |outcome: &Outcome<'_>| {
            let Ending::Replied(answer) = outcome.ending else { return };
            let record = &mut written.lock().unwrap()[outcome.key as usize];
            record.replies += 1;
            // An earlier owner's reply may come after a later one's.
            if answer.epoch > record.epoch {
                let last = mem::replace(&mut record.owner, answer.owner.into());
                record.moves += u32::from(!last.is_empty() && last != record.owner);
                record.epoch = answer.epoch;
            }
        };
        let thread = thread::spawn(move || {
            let hooks = Hooks { stop: Some(&stopped), outcome: Some(&note), progress: None };
            ringway_loadgen::run(&plan, hooks).unwrap()
        });
        let tally = Tally { records, stop, thread: Some(thread) };
        wait_until("replies", || tally.records().iter().map(|it| it.replies).sum::<u64>() > 1000);
        tally
    }

    pub fn records(&self) -> Vec<Record> {
        self.records.lock().unwrap().clone()
    }

    /// Each owner's part of what `weigh` gives for the keys.
    pub fn parts(records: &[Record], weigh: impl Fn(usize) -> f64) -> BTreeMap<String, f64> {
        let (total, mut parts) = ((0..records.len()).map(&weigh).sum::<f64>(), BTreeMap::new());
        for (key, record) in records.iter().enumerate() {
            *parts.entry(record.owner.clone()).or_default() += weigh(key) / total;
        }
        parts
    }

    /// Checks that no request has failed, and that each key's count is exact.
    #[track_caller]
    pub fn finish(mut self, entry: &Node) -> Vec<Record> {
        self.stop.store(true, Ordering::Relaxed);
        let (report, records) = (self.thread.take().unwrap().join().unwrap(), self.records());
        assert_eq!(report.replied, report.sent, "{report:#?}");
        let keys = (0..records.len() as u32).map(|key| (ringway_loadgen::key(key), ""));
        let counts = entry.connect().request_many(keys);
        for (key, (count, record)) in counts.iter().zip(&records).enumerate() {
            let count = str::from_utf8(count.unwrap().payload).unwrap();
            assert_eq!(count, (record.replies + 1).to_string(), "key {key}");
        }
        println!("none of {} requests failed, and every count is exact", report.sent);
        records
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
