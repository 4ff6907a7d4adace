//! A closed and an open loop over any system, and what they cost.

use std::{
    cell::RefCell,
    os::fd::{AsFd, AsRawFd},
    rc::Rc,
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, bail};
use hdrhistogram::Histogram;
use nix::{
    sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    time::ClockId,
    unistd::Pid,
};
use ringway_loadgen::key;
use serde_json::json;
use tokio::{
    io::unix::AsyncFd,
    task::{JoinSet, yield_now},
};

use crate::systems::Counters;

const KEYS: u32 = 100_000;
/// With this many requests open, the open loop has found the system's limit and offers no more.
const OPEN_MAX: usize = 20_000;

#[derive(Clone, Copy)]
pub enum Load {
    /// So many tasks, each awaiting one request after another.
    Tasks(u32),
    /// So many requests a second, each in a task of its own, and timed from when it was due.
    Rate(u32),
}

impl FromStr for Load {
    type Err = Error;
    fn from_str(text: &str) -> Result<Load> {
        match text.split_once('=') {
            Some(("tasks", count)) => Ok(Load::Tasks(count.parse()?)),
            Some(("rate", rate)) => Ok(Load::Rate(rate.parse()?)),
            _ => bail!("a load is tasks=N or rate=N"),
        }
    }
}

type Latencies = Rc<RefCell<Histogram<u64>>>;

#[derive(clap::Args)]
pub struct Stopwatch {
    #[arg(long)]
    seconds: f64,
    /// The processes whose CPU time is the servers'
    #[arg(long, value_delimiter = ',')]
    servers: Vec<i32>,
}

impl Stopwatch {
    /// Stops after the first rate at which the replies fall 5% short.
    pub async fn run(&self, system: impl Counters, loads: &[Load]) -> Result<()> {
        let (time, latencies) = (Duration::from_secs_f64(self.seconds), Histogram::new(3)?);
        let latencies = Rc::new(RefCell::new(latencies));
        // A new client first finds the nodes and touches its buffers.
        closed_loop(&system, 256, time / 4, &latencies).await?;
        for &load in loads {
            latencies.borrow_mut().reset();
            let (start, before) = (Instant::now(), self.cpu_seconds()?);
            let requests = match load {
                Load::Tasks(count) => closed_loop(&system, count, time, &latencies).await?,
                Load::Rate(rate) => open_loop(&system, rate, time, &latencies).await?,
            };
            let per_second = requests as f64 / start.elapsed().as_secs_f64();
            let after = self.cpu_seconds()?;
            let at = |quantile| latencies.borrow().value_at_quantile(quantile) as f64 / 1e3;
            let usage = json!({
                "requests": requests,
                "per_second": per_second,
                "server_seconds": after[0] - before[0],
                "client_seconds": after[1] - before[1],
                "latency_us": [at(0.5), at(0.99)],
            });
            println!("{usage}");
            if matches!(load, Load::Rate(rate) if per_second < 0.95 * f64::from(rate)) {
                break;
            }
        }
        Ok(())
    }

    /// Of the servers, and of this process.
    fn cpu_seconds(&self) -> Result<[f64; 2]> {
        let of = |pid| anyhow::Ok(Duration::from(ClockId::pid_cpu_clock_id(pid)?.now()?));
        let servers = self.servers.iter().map(|&pid| of(Pid::from_raw(pid)));
        Ok([servers.sum::<Result<Duration>>()?, of(Pid::this())?].map(|it| it.as_secs_f64()))
    }
}

fn record(latencies: &Latencies, since: Instant) -> Result<()> {
    Ok(latencies.borrow_mut().record(since.elapsed().as_nanos() as u64)?)
}

async fn total(mut tasks: JoinSet<Result<u64>>) -> Result<u64> {
    let mut requests = 0;
    while let Some(count) = tasks.join_next().await {
        requests += count??;
    }
    Ok(requests)
}

async fn closed_loop(
    system: &impl Counters,
    count: u32,
    time: Duration,
    latencies: &Latencies,
) -> Result<u64> {
    let (end, mut tasks) = (Instant::now() + time, JoinSet::new());
    for _ in 0..count {
        let (mut system, latencies) = (system.clone(), latencies.clone());
        tasks.spawn_local(async move {
            let mut requests = 0;
            // One call in 16 is timed, since two readings of the clock cost much of a request.
            while let began = Instant::now()
                && began < end
            {
                for call in 0..16 {
                    system.increment(&key(fastrand::u32(..KEYS))).await?;
                    if call == 0 {
                        record(&latencies, began)?;
                    }
                }
                requests += 16;
            }
            Ok(requests)
        });
    }
    total(tasks).await
}

async fn open_loop(
    system: &impl Counters,
    rate: u32,
    time: Duration,
    latencies: &Latencies,
) -> Result<u64> {
    // tokio's own timer counts in milliseconds.
    let timer = TimerFd::new(timerfd::ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK)?;
    #[expect(deprecated, reason = "its successor is unsafe, and the timer outlives the alarm")]
    let alarm = AsyncFd::new(timer.as_fd().as_raw_fd())?;
    let (start, mut tasks, mut ended) = (Instant::now(), JoinSet::new(), 0);
    let (mut now, dues) = (start, (0..).map(|index| start + Duration::from_secs(index) / rate));
    for due in dues.take_while(|&due| due < start + time) {
        if due > now {
            match due.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero()) {
                Some(wait) => {
                    timer.set(Expiration::OneShot(wait.into()), TimerSetTimeFlags::empty())?;
                    alarm.readable().await?.clear_ready();
                }
                None => yield_now().await,
            }
            now = Instant::now();
            while let Some(count) = tasks.try_join_next() {
                ended += count??;
            }
        }
        if tasks.len() < OPEN_MAX {
            let (mut system, latencies) = (system.clone(), latencies.clone());
            tasks.spawn_local(async move {
                system.increment(&key(fastrand::u32(..KEYS))).await?;
                record(&latencies, due).map(|()| 1)
            });
        }
    }
    Ok(ended + total(tasks).await?)
}
