//! Real `ringway run` processes on loopback.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
};

use anyhow::{Result, ensure};
use ringway_loadgen::Plan;
use ringway_proto::seal::Keyring;
use ringway_testbed::Site;
use tempfile::TempDir;

use super::{Lab, Process, wait_until};
use crate::data::Figures;

pub struct Cluster {
    pub processes: Vec<Process>,
    /// The first node's client port.
    pub client: SocketAddr,
    key_file: PathBuf,
    _directory: TempDir,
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
        let (key, host) = (String::from_utf8(key.stdout)?, Ipv4Addr::LOCALHOST.into());
        let (mut processes, mut sites) = (Vec::new(), Vec::new());
        for node in 0..nodes {
            let site =
                Site::new(format!("node-{node}"), host, directory.path(), &key, sites.first())?;
            let mut command = site.run_by(lab.ringway()?);
            // No variable may change what is measured.
            command.env_clear().args(["--shards=1", &format!("--advertise={}", site.listen)]);
            configure(node, &mut command);
            processes.push(lab.serve(&mut command)?);
            sites.push(site);
            wait_until("the nodes form a ring", &processes, || {
                sites.iter().all(|site| is_ready(site, sites.len()))
            })?;
        }
        let Site { client, key_file, .. } = sites.swap_remove(0);
        Ok(Cluster { processes, client, key_file, _directory: directory })
    }

    pub fn keys(&self) -> Result<Keyring> {
        Ok(ringway::read_keys(&self.key_file)?)
    }

    /// Measures all nodes under the usual plan, as changed by `change`, entered at the first.
    pub fn load(&self, lab: &Lab, change: impl FnOnce(Plan) -> Plan) -> Result<Figures> {
        lab.load(&change(lab.plan(self.client)), &self.processes)
    }
}

fn is_ready(site: &Site, nodes: usize) -> bool {
    let members = || Some(site.try_json("/v1/members")?.as_array()?.len());
    matches!(site.get("/readyz"), Some((200, _))) && members() == Some(nodes)
}
