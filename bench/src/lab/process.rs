//! A child process on chosen cores, with all that it prints.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use ringway_testbed::{Running, free_ports, poll};
use tempfile::NamedTempFile;

use super::on_cores;

/// Dropping it sends SIGKILL.
pub struct Process {
    running: Running,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command, cores: &[usize]) -> Result<Process> {
        let log = tempfile::Builder::new().append(true).tempfile()?;
        command.stdin(Stdio::null()).stdout(log.as_file().try_clone()?);
        Ok(Process { running: on_cores(cores, || Running::start(command, log.path()))?, log })
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap_or_default()
    }

    /// Waits for it to succeed, and returns what it printed.
    pub fn output(mut self) -> Result<String> {
        ensure!(self.running.0.wait()?.success(), "a child process failed:\n{}", self.log());
        Ok(self.log())
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        Ok(self.running.resident_kibibytes()? as f64 * 1024.0)
    }

    /// The most that has been resident at once.
    pub fn peak_bytes(&self) -> Option<f64> {
        let status = fs::read_to_string(self.proc("status")).ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(kibibytes.trim_end_matches("kB").trim().parse::<f64>().ok()? * 1024.0)
    }

    pub fn id(&self) -> u32 {
        self.running.0.id()
    }

    pub fn proc(&self, file: &str) -> PathBuf {
        self.running.proc(file)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.running.signal(signal)
    }

    /// User plus system time so far, over all their threads.
    pub fn cpu_seconds(processes: &[Process]) -> Result<f64> {
        processes.iter().map(|process| Ok(process.running.cpu_time()?.as_secs_f64())).sum()
    }
}

/// Polls `condition`. If it stays false, the error shows what the processes printed.
pub fn wait_until(
    what: &str,
    processes: &[Process],
    mut condition: impl FnMut() -> bool,
) -> Result<()> {
    let met =
        poll(Duration::from_secs(40), Duration::from_millis(20), || condition().then_some(()));
    met.with_context(|| {
        let logs: Vec<_> = processes.iter().map(Process::log).collect();
        format!("gave up waiting until {what}:\n{}", logs.join("\n"))
    })
}

pub fn free_address() -> SocketAddr {
    free_ports(Ipv4Addr::LOCALHOST.into())
}
