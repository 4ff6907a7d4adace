//! The demo's nodes: child processes on loopback that never outlive it.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    net::SocketAddr,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{self, Child, Command, ExitStatus, Stdio},
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use ringway::Io;
use serde_json::Value;
use tempfile::TempDir;

use crate::admin::client::Admin;

const SCRATCH_PREFIX: &str = "ringway-demo-";
const ANY_PORT: &str = "127.0.0.1:0";

/// Dropping it kills the nodes, and then removes their files.
pub struct Cluster {
    pub nodes: Vec<Process>,
    scratch: TempDir,
    io: Io,
}

pub struct Process {
    pub name: String,
    pub admin: Admin,
    child: Reaped,
}

struct Reaped(Child);

impl Cluster {
    pub fn new(io: Io) -> Result<Cluster> {
        let scratch = tempfile::Builder::new()
            .prefix(SCRATCH_PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir();
        let scratch = scratch.context("cannot make a temporary directory")?;
        fs::write(scratch.path().join("cluster.key"), ringway::generate_key())?;
        Ok(Cluster { nodes: Vec::new(), scratch, io })
    }

    /// Starts one more node. The first founds the cluster.
    pub fn grow(&mut self) -> Result<()> {
        let name = format!("node-{}", self.nodes.len() + 1);
        let mut command = Command::new(env::current_exe()?);
        command.args(["run", "--json", "--counter", "--shards", "1", "--name", &name]);
        command.args(["--listen", ANY_PORT, "--client", ANY_PORT, "--admin", ANY_PORT]);
        command.arg(format!("--io={}", self.io)).arg("--in-demo");
        command.current_dir(self.scratch.path()).args([
            "--key-file",
            "cluster.key",
            "--data-dir",
            &name,
        ]);
        match self.nodes.first() {
            Some(founder) => command.arg(format!("--join={}", founder.admin.status()?.address)),
            None => command.arg("--init"),
        };
        for (variable, _) in
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RINGWAY_"))
        {
            command.env_remove(variable);
        }
        // In a group of its own a node misses the terminal's Ctrl-C, which is the demo's to handle.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = Reaped(command.spawn().context("cannot start a node")?);
        let mut log = BufReader::new(child.0.stderr.take().expect("it is piped"));
        let admin = admin_address(&mut log).with_context(|| format!("{name} did not start"))?;
        thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        self.nodes.push(Process { name, admin: Admin(admin), child });
        Ok(())
    }
}

fn admin_address(log: &mut impl BufRead) -> Result<SocketAddr> {
    let mut last = "it said nothing".to_owned();
    for line in log.lines() {
        last = line?;
        let Ok(event) = serde_json::from_str::<Value>(&last) else { continue };
        if let Some(admin) = event["admin"].as_str() {
            return Ok(admin.parse()?);
        }
        last = event["message"].as_str().map_or(last, String::from);
    }
    bail!(last)
}

impl Process {
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.child.0.id() as i32), signal)?)
    }

    /// Whether the node has exited, which it must do with success.
    pub fn has_left(&mut self) -> Result<bool> {
        let status = self.child.0.try_wait()?;
        ensure!(
            status.as_ref().is_none_or(ExitStatus::success),
            "{} failed while leaving",
            self.name
        );
        Ok(status.is_some())
    }
}

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs inside a node of the demo. Standard input closes when the demo dies, even by SIGKILL, and
/// the node then cleans up in its place.
pub fn end_with_the_demo() -> Result<()> {
    let scratch = env::current_dir()?;
    let name = scratch.file_name().unwrap_or_default().to_string_lossy();
    ensure!(name.starts_with(SCRATCH_PREFIX), "--in-demo is only for `ringway demo` to pass");
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // The nodes race for this, and any may still be writing a file.
        let _ = (0..10).find(|_| fs::remove_dir_all(&scratch).is_ok() || !scratch.exists());
        process::exit(1);
    });
    Ok(())
}
