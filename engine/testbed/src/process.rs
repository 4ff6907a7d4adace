//! A child process that ends with its handle.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    time::ClockId,
    unistd::Pid,
};

/// A command that none of the developer's own `RINGWAY_*` variables reach.
pub fn clean(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("RINGWAY_")) {
        command.env_remove(name);
    }
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null());
    command
}

/// The memory that a process holds now, from its `status` under `/proc`.
pub fn resident_kibibytes(status: &Path) -> Result<u64> {
    let status = fs::read_to_string(status)?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(line.context("no VmRSS")?.trim().parse()?)
}

/// A child that is killed when dropped.
pub struct Running(pub Child);

impl Running {
    /// Starts a program whose standard error is added to the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Running> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = command.stderr(log).spawn();
        Ok(Running(child.with_context(|| format!("cannot run {:?}", command.get_program()))?))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.pid(), signal)?)
    }

    /// One of its files under `/proc`.
    pub fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.pid()).into()
    }

    /// The memory that it holds now.
    pub fn resident_kibibytes(&self) -> Result<u64> {
        resident_kibibytes(&self.proc("status"))
    }

    /// User plus system time so far, over all its threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(ClockId::pid_cpu_clock_id(self.pid())?.now()?.into())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Either fails only if the child has been waited for already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
