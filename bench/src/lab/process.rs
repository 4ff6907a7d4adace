//! A child process that ends with its handle.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{time::ClockId, unistd::Pid};
use tempfile::NamedTempFile;

use super::on_cores;

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command, cores: &[usize]) -> Result<Process> {
        let log = NamedTempFile::new()?;
        let file = log.as_file();
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file.try_clone()?);
        let child = on_cores(cores, || {
            command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))
        })?;
        Ok(Process { child, log })
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap_or_default()
    }

    /// Waits for it to succeed, and returns what it printed.
    pub fn output(mut self) -> Result<String> {
        ensure!(self.child.wait()?.success(), "a child process failed:\n{}", self.log());
        Ok(self.log())
    }

    /// User plus system time so far, over all their threads.
    pub fn cpu_seconds(processes: &[Process]) -> Result<f64> {
        let of = |process: &Process| {
            let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(process.child.id() as i32))?;
            Ok(Duration::from(clock.now()?).as_secs_f64())
        };
        processes.iter().map(of).sum()
    }
}

/// Sends SIGKILL.
impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the child has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Polls `condition`. If it stays false, the error shows what the processes printed.
pub fn wait_until(
    what: &str,
    processes: &[Process],
    mut condition: impl FnMut() -> bool,
) -> Result<()> {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > Duration::from_secs(40) {
            let logs: Vec<_> = processes.iter().map(Process::log).collect();
            bail!("gave up waiting until {what}:\n{}", logs.join("\n"));
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// A loopback port that is free for UDP and TCP, as is the next one up, and that this process
/// has not handed out before. It lies below the ports that the kernel gives to clients.
pub fn free_address() -> Result<SocketAddr> {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    const PAIRS: u32 = 10_000;
    let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let is_free =
        |port| UdpSocket::bind(address(port)).is_ok() && TcpListener::bind(address(port)).is_ok();
    let first = std::process::id() % 100 * 100;
    let ports = (0..PAIRS).map(|_| (first + u32::from(TAKEN.fetch_add(1, Relaxed))) % PAIRS);
    let mut ports = ports.map(|pair| 10_000 + 2 * pair as u16);
    ports.find(|&port| is_free(port) && is_free(port + 1)).map(address).context("no port is free")
}
