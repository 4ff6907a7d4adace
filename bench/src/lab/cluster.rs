//! Real `ringway run` processes on loopback.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use ringway_loadgen::Plan;
use ringway_proto::seal::Keyring;
use ringway_testbed::Site;
use serde_json::Value;
use tempfile::TempDir;

use super::{Lab, Process, cost, visits::VisitsNode, wait_until};
use crate::data::Figures;

pub struct Cluster {
    pub processes: Vec<Process>,
    /// The first node's client port.
    pub client: SocketAddr,
    sites: Vec<Site>,
    /// The `ringway` binary of the nodes' release.
    program: PathBuf,
    _directory: TempDir,
}

impl Cluster {
    /// Nodes of one shard that answer each request with its payload.
    pub fn echoing(lab: &Lab, nodes: usize, flags: &[&str]) -> Result<Cluster> {
        Cluster::start(lab, nodes, |_, command| {
            command.arg("--echo").args(flags);
        })
    }

    /// The same, run by another binary.
    pub fn echoing_by(lab: &Lab, program: &Path, nodes: usize) -> Result<Cluster> {
        Cluster::start_by(lab, program, nodes, |_, command| _ = command.arg("--echo"))
    }

    /// Nodes of one shard that count each key's requests.
    pub fn counting(lab: &Lab, nodes: usize) -> Result<Cluster> {
        Cluster::start(lab, nodes, |_, command| _ = command.arg("--counter"))
    }

    /// The same, as programs that embed a handler of their own.
    pub fn embedding(lab: &Lab, nodes: usize) -> Result<Cluster> {
        let command =
            |_, site: &Site, first: Option<&Site>| VisitsNode::command("visits", site, first);
        Cluster::form(lab, lab.ringway()?, nodes, command, |_, processes| {
            processes.iter().all(|process| process.log().contains(VisitsNode::READY))
        })
    }

    /// Nodes of one shard, each with the application that `attach` starts for its client port.
    pub fn attached(
        lab: &Lab,
        nodes: usize,
        attach: impl Fn(SocketAddr) -> Result<Process>,
    ) -> Result<Cluster> {
        let mut cluster = Cluster::start(lab, nodes, |_, _| {})?;
        for site in &cluster.sites {
            cluster.processes.push(attach(site.client)?);
            let has_keys =
                |status: Value| status["ranges"].as_array().is_some_and(|it| !it.is_empty());
            let serves = || site.try_json("/v1/status").is_some_and(has_keys);
            wait_until("the application has keys", &cluster.processes, serves)?;
        }
        Ok(cluster)
    }

    /// Starts nodes named `node-0` and up, with one shard each and what `configure` adds, and waits
    /// until all serve and know one another.
    pub fn start(
        lab: &Lab,
        nodes: usize,
        configure: impl Fn(usize, &mut Command),
    ) -> Result<Cluster> {
        Cluster::start_by(lab, lab.ringway()?, nodes, configure)
    }

    fn start_by(
        lab: &Lab,
        program: &Path,
        nodes: usize,
        configure: impl Fn(usize, &mut Command),
    ) -> Result<Cluster> {
        let command = |node, site: &Site, _: Option<&Site>| {
            let mut command = site.run_by(program);
            // No variable may change what is measured.
            command.env_clear().args(["--shards=1", &format!("--advertise={}", site.listen)]);
            configure(node, &mut command);
            Ok(command)
        };
        Cluster::form(lab, program, nodes, command, |sites, _| {
            sites.iter().all(|site| is_ready(site, sites.len()))
        })
    }

    /// `command` gets each node's number and site, and the founder's site.
    fn form(
        lab: &Lab,
        program: &Path,
        nodes: usize,
        command: impl Fn(usize, &Site, Option<&Site>) -> Result<Command>,
        are_ready: impl Fn(&[Site], &[Process]) -> bool,
    ) -> Result<Cluster> {
        let directory = TempDir::new()?;
        let key = Command::new(program).arg("keygen").output()?;
        ensure!(key.status.success(), "ringway keygen failed");
        let (key, host) = (String::from_utf8(key.stdout)?, Ipv4Addr::LOCALHOST.into());
        let (mut processes, mut sites) = (Vec::new(), Vec::new());
        for node in 0..nodes {
            let site =
                Site::new(format!("node-{node}"), host, directory.path(), &key, sites.first())?;
            processes.push(lab.serve(&mut command(node, &site, sites.first())?)?);
            sites.push(site);
            wait_until("the nodes form a ring", &processes, || are_ready(&sites, &processes))?;
        }
        let program = program.into();
        Ok(Cluster { processes, client: sites[0].client, sites, program, _directory: directory })
    }

    /// How many the first node's shards have sent and received.
    pub fn datagrams(&self) -> Result<f64> {
        let (_, metrics) = self.sites[0].get("/metrics").context("the node gives no metrics")?;
        let names = ["ringway_sent_datagrams_total", "ringway_received_datagrams_total"];
        let lines = metrics.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
        let counts = lines.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok());
        counts.reduce(|sum, count| sum + count).context("the node counts no datagrams")
    }

    pub fn key_file(&self) -> &Path {
        &self.sites[0].key_file
    }

    pub fn keys(&self) -> Result<Keyring> {
        Ok(ringway::read_keys(self.key_file())?)
    }

    /// Measures all nodes under the usual plan, as changed by `change`, entered at the first.
    pub fn load(&self, lab: &Lab, change: impl FnOnce(Plan) -> Plan) -> Result<Figures> {
        lab.load(&change(lab.plan(self.client)), &self.processes)
    }

    /// Measures all nodes under their own binary's `ringway load`, since releases differ in protocol.
    pub fn own_load(&self, lab: &Lab, flags: &[&str], with_key: bool) -> Result<Figures> {
        let mut command = ringway_testbed::clean(&self.program);
        command.args(["load", "--json", &format!("--client={}", self.client)]).args(flags);
        command.arg(format!("--duration={}", humantime::format_duration(lab.time())));
        if with_key {
            command.arg("--key-file").arg(self.key_file());
        }
        let (output, cpu) = lab.generate_for(&self.processes, || Ok(command.output()?))?;
        let report: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let [sent, replied] = ["sent", "replied"].map(|name| report[name].as_u64().unwrap_or(0));
        ensure!(report["mismatched"] == 0, "bad replies: {report}");
        cost::of_replies(sent, replied, cpu)
    }
}

fn is_ready(site: &Site, nodes: usize) -> bool {
    let members = || Some(site.try_json("/v1/members")?.as_array()?.len());
    matches!(site.get("/readyz"), Some((200, _))) && members() == Some(nodes)
}
