//! What many idle clients cost.

use std::{thread, time::Duration};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringway::{Client, ClientOptions};
use ringway_loadgen::key;

use super::Section;
use crate::{
    data::{Data, Figures, figures},
    lab::{Cluster, Lab, Process, Tool},
};

/// How long the last acknowledgements get, and then how long the idle node is watched.
const SETTLING: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(3);

pub const CLIENTS: Section = Section {
    name: "clients",
    title: "Many clients on one node",
    needs: &[Tool::Ringway],
    measure: |lab| {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let mut data = Data::default();
        for count in [1000, 10_000] {
            data.push(&format!("{count} clients"), 0.0, lab.generate(|| measure(lab, count))?);
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "Each sealed `Client` connects to one node, makes one request, and stays open. Memory \
             is the growth of what is resident. The idle figures are the node's, for all clients \
             together, over three seconds. Every client then makes a second request. One round.",
        );
        page.series_table(
            data,
            &[
                ("Bytes a client, in the node", "node_bytes"),
                ("In the clients' process", "client_bytes"),
                ("Idle datagrams a second", "idle_datagrams"),
                ("Idle CPU, % of a core", "idle_cpu_percent"),
            ],
        );
    },
};

fn measure(lab: &Lab, count: u32) -> Result<Figures> {
    let node = Cluster::counting(lab, 1)?;
    let options = ClientOptions { keys: Some(node.keys()?), ..ClientOptions::default() };
    let connect = |number| {
        let client = Client::connect_with(node.client, options.clone())?;
        client.request(key(number), "").map(|_| client)
    };
    let resident = || anyhow::Ok([node.processes[0].resident_bytes()?, own_resident_bytes()?]);
    let work = || anyhow::Ok([node.datagrams()?, Process::cpu_seconds(&node.processes)?]);

    // The first also makes what all share.
    let _first = connect(0)?;
    let before = resident()?;
    let clients = (0..count).map(connect).collect::<Result<Vec<_>, _>>()?;
    let after = resident()?;
    thread::sleep(SETTLING);
    let idle_from = work()?;
    thread::sleep(IDLE);
    let idle_to = work()?;
    clients.iter().try_for_each(|client| client.request(key(0), "").map(drop))?;
    Ok(figures([
        ("node_bytes", (after[0] - before[0]) / f64::from(count)),
        ("client_bytes", (after[1] - before[1]) / f64::from(count)),
        ("idle_datagrams", (idle_to[0] - idle_from[0]) / IDLE.as_secs_f64()),
        ("idle_cpu_percent", 100.0 * (idle_to[1] - idle_from[1]) / IDLE.as_secs_f64()),
    ]))
}

fn own_resident_bytes() -> Result<f64> {
    Ok(ringway_testbed::resident_kibibytes("/proc/self/status".as_ref())? as f64 * 1024.0)
}
