//! Real `ringway run` processes on loopback.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use ringway_loadgen::Plan;
use ringway_proto::seal::Keyring;
use tempfile::TempDir;

use super::{Lab, Process, free_address, wait_until};
use crate::data::Figures;

pub struct Cluster {
    pub processes: Vec<Process>,
    /// The first node's client port.
    pub client: SocketAddr,
    directory: TempDir,
}

impl Cluster {
    /// Nodes of one shard that answer each request with its payload.
    pub fn echoing(lab: &Lab, nodes: usize, flags: &[&str]) -> Result<Cluster> {
        Cluster::start(lab, nodes, |_, command| {
            command.arg("--echo").args(flags);
        })
    }

    /// Starts nodes named `node-0` and up, with one shard each and what `configure` adds, and waits
    /// until all serve and know one another.
    pub fn start(
        lab: &Lab,
        nodes: usize,
        configure: impl Fn(usize, &mut Command),
    ) -> Result<Cluster> {
        let directory = TempDir::new()?;
        let key = Command::new(lab.ringway()?).arg("keygen").output()?;
        ensure!(key.status.success(), "ringway keygen failed");
        let key_file = directory.path().join("key");
        fs::write(&key_file, key.stdout)?;
        let (seed, client) = (free_address()?, free_address()?);
        let (mut processes, mut admins) = (Vec::new(), Vec::new());
        for node in 0..nodes {
            let name = format!("node-{node}");
            let (listen, client) =
                if node == 0 { (seed, client) } else { (free_address()?, free_address()?) };
            let admin = free_address()?;
            let mut command = Command::new(lab.ringway()?);
            // No RINGWAY_* variable may change what is measured.
            command.env_clear().args(["run", "--shards=1", "--name", &name]);
            command.arg(if node == 0 { "--init".into() } else { format!("--join={seed}") });
            command.arg("--key-file").arg(&key_file);
            command.arg("--data-dir").arg(directory.path().join(name));
            command.args([format!("--listen={listen}"), format!("--advertise={listen}")]);
            command.args([format!("--client={client}"), format!("--admin={admin}")]);
            configure(node, &mut command);
            processes.push(lab.serve(&mut command)?);
            admins.push(admin);
            wait_until("the nodes form a ring", &processes, || {
                admins.iter().all(|&admin| is_ready(admin, admins.len()))
            })?;
        }
        Ok(Cluster { processes, client, directory })
    }

    pub fn keys(&self) -> Result<Keyring> {
        Ok(ringway::read_keys(self.directory.path().join("key"))?)
    }

    /// Measures all nodes under the usual plan, as changed by `change`, entered at the first.
    pub fn load(&self, lab: &Lab, change: impl FnOnce(Plan) -> Plan) -> Result<Figures> {
        lab.load(&change(lab.plan(self.client)), &self.processes)
    }
}

fn is_ready(admin: SocketAddr, nodes: usize) -> bool {
    let members =
        || serde_json::from_str::<Vec<serde_json::Value>>(&get(admin, "/v1/members")?).ok();
    get(admin, "/readyz").is_some() && members().is_some_and(|members| members.len() == nodes)
}

/// The body, if the status is 200.
fn get(admin: SocketAddr, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(admin).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {admin}\r\n\r\n").as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.into())
}
