//! Programs that increment counters through the public client, as a user would write them.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use hdrhistogram::Histogram;
use nix::time::ClockId;
use ringway::{Client, ClientOptions};
use ringway_loadgen::key;

use super::{Lab, Process, Usage};
use crate::data::Figures;

pub const KEYS: u32 = 100_000;

/// How a program keeps so many requests in flight.
#[derive(Clone, Copy)]
pub enum Callers {
    /// As many tokio tasks on one thread, each awaiting one request after another.
    Tasks(usize),
    /// As many threads, each making one blocking call after another.
    Threads(usize),
    /// One thread that calls `request_many` with as many.
    Batches(usize),
    /// As many tasks, each with a `Client` of its own.
    Clients(usize),
}

/// What one task or thread has seen.
struct Log {
    rng: Rng,
    /// One call in so many is timed, since two readings of the clock cost much of a request.
    timed_one_in: u64,
    calls: u64,
    requests: u64,
    forwarded: u64,
    latencies: Vec<Duration>,
}

impl Log {
    fn new(seed: usize, timed_one_in: u64) -> Log {
        let (rng, latencies) = (Rng::with_seed(seed as u64), Vec::new());
        // Each starts elsewhere in the cycle, so that the first calls weigh no more than others.
        Log { rng, timed_one_in, calls: seed as u64, requests: 0, forwarded: 0, latencies }
    }

    fn key(&mut self) -> [u8; 12] {
        key(self.rng.u32(..KEYS))
    }

    fn begin(&mut self) -> Option<Instant> {
        self.calls += 1;
        (self.calls & (self.timed_one_in - 1) == 0).then(Instant::now)
    }

    fn count(&mut self, payload: &[u8], hops: u8) -> Result<()> {
        ensure!(payload.last().is_some_and(u8::is_ascii_digit), "a reply is no count");
        self.requests += 1;
        self.forwarded += u64::from(hops > 0);
        Ok(())
    }

    fn end(&mut self, began: Option<Instant>) {
        self.latencies.extend(began.map(|began| began.elapsed()));
    }
}

impl Callers {
    /// Runs on the generator's core for the length of one measurement. Any failure is an error.
    pub fn measure(
        self,
        lab: &Lab,
        (address, options): (SocketAddr, ClientOptions),
        servers: &[Process],
    ) -> Result<Figures> {
        lab.generate(|| {
            let count = if let Callers::Clients(count) = self { count } else { 1 };
            let connect = |_| Client::connect_with(address, options.clone());
            let clients = (0..count).map(connect).collect::<Result<Vec<_>, _>>()?;
            // A new client first learns the ring and touches its buffers.
            self.run(&clients, lab.time() / if count > 1 { 2 } else { 10 })?;
            let (start, before) = (Instant::now(), cpu_seconds(servers)?);
            let logs = self.run(&clients, lab.time())?;
            let (seconds, after) = (start.elapsed().as_secs_f64(), cpu_seconds(servers)?);

            let mut latencies = Histogram::<u64>::new(3)?;
            for latency in logs.iter().flat_map(|log| &log.latencies) {
                latencies.record(latency.as_nanos() as u64)?;
            }
            let requests = logs.iter().map(|log| log.requests).sum();
            let usage = Usage {
                requests,
                server_seconds: after[0] - before[0],
                client_seconds: after[1] - before[1],
                per_second: requests as f64 / seconds,
                latency_us: [0.5, 0.99].map(|at| latencies.value_at_quantile(at) as f64 / 1e3),
            };
            let forwarded: u64 = logs.iter().map(|log| log.forwarded).sum();
            let mut figures = usage.figures();
            figures.insert("forwarded_percent".into(), 100.0 * forwarded as f64 / requests as f64);
            Ok(figures)
        })
    }

    fn run(self, clients: &[Client], time: Duration) -> Result<Vec<Log>> {
        let (client, stop) = (&clients[0], &Arc::new(AtomicBool::new(false)));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(time);
                stop.store(true, Relaxed);
            });
            match self {
                Callers::Tasks(count) | Callers::Clients(count) => tasks(clients, count, stop),
                Callers::Batches(size) => Ok(vec![batches(client, size, stop)?]),
                Callers::Threads(count) => {
                    let spawn = |seed| scope.spawn(move || blocking(client, seed, stop));
                    let threads: Vec<_> = (0..count).map(spawn).collect();
                    threads.into_iter().map(|it| it.join().expect("no caller panics")).collect()
                }
            }
        })
    }
}

fn tasks(clients: &[Client], count: usize, stop: &Arc<AtomicBool>) -> Result<Vec<Log>> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let spawn = |seed: usize| {
        let (client, stop) = (clients[seed % clients.len()].clone(), stop.clone());
        runtime.spawn(async move {
            let mut log = Log::new(seed, if count > 16 { 16 } else { 1 });
            while !stop.load(Relaxed) {
                let began = log.begin();
                let reply = client.request_async(log.key(), "").await?;
                log.end(began);
                log.count(&reply.payload, reply.hops)?;
            }
            Ok(log)
        })
    };
    let tasks: Vec<_> = (0..count).map(spawn).collect();
    tasks.into_iter().map(|task| runtime.block_on(task)?).collect()
}

fn blocking(client: &Client, seed: usize, stop: &AtomicBool) -> Result<Log> {
    let mut log = Log::new(seed, 1);
    while !stop.load(Relaxed) {
        let began = log.begin();
        let reply = client.request(log.key(), "")?;
        log.end(began);
        log.count(&reply.payload, reply.hops)?;
    }
    Ok(log)
}

fn batches(client: &Client, size: usize, stop: &AtomicBool) -> Result<Log> {
    let mut log = Log::new(0, 1);
    while !stop.load(Relaxed) {
        let began = log.begin();
        let replies = client.request_many((0..size).map(|_| (log.key(), "")));
        log.end(began);
        for reply in replies.iter() {
            let reply = reply?;
            log.count(reply.payload, reply.hops)?;
        }
    }
    Ok(log)
}

/// Of the servers, and of this process.
fn cpu_seconds(servers: &[Process]) -> Result<[f64; 2]> {
    let own = Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?);
    Ok([Process::cpu_seconds(servers)?, own.as_secs_f64()])
}
