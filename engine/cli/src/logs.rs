//! Logs on standard error, one line an event.
//!
//! A thread of its own writes them, so a reader that stalls cannot stall lease renewal.
//! tracing-appender will not do: it panics if it gets no thread, and when its queue is full at exit
//! it writes to standard output, which may be the same stalled pipe.

use std::{
    io,
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
};

use tracing::level_filters::LevelFilter;

use crate::{
    limits::{LOG_FLUSH_TIME_MAX, LOG_LINES_MAX},
    output,
};

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How a log line looks.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Plain,
    Json,
}

/// Marks an error that is in the log already.
#[derive(Debug, thiserror::Error)]
#[error("see the log")]
pub struct Logged;

/// Flushes the logs when dropped.
pub struct Logs {
    queue: Queue,
    flushed: mpsc::Receiver<()>,
}

/// Carries lines to the writer; `None` ends it.
#[derive(Clone)]
struct Queue(mpsc::SyncSender<Option<String>>);

/// Sends this process's logs to standard error.
pub fn start(format: Format, level: LevelFilter) -> io::Result<Logs> {
    let (queue, lines) = mpsc::sync_channel(LOG_LINES_MAX);
    let (done, flushed) = mpsc::channel();
    thread::Builder::new().name("ringway-log".into()).spawn(move || {
        lines.iter().map_while(|line| line).for_each(output::note);
        drop(done);
    })?;
    let queue = Queue(queue);
    let writer = queue.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_ansi(false)
        .with_writer(move || writer.clone());
    match format {
        Format::Plain => subscriber.init(),
        Format::Json => subscriber.json().flatten_event(true).init(),
    }
    Ok(Logs { queue, flushed })
}

/// How many lines were dropped because standard error was not being read.
pub fn dropped() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

impl io::Write for Queue {
    /// The subscriber writes each event in one call.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = output::printable(String::from_utf8_lossy(event).trim_end()).into_owned();
        if self.0.try_send(Some(line)).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        let _ = self.queue.0.try_send(None);
        let _ = self.flushed.recv_timeout(LOG_FLUSH_TIME_MAX);
    }
}
