//! What many clients cost, busy and idle.

use std::{thread, time::Duration};

use anyhow::Result;
use ringway::{Client, ClientOptions};
use ringway_loadgen::key;

use super::Section;
use crate::{
    data::{Data, Figures, figures},
    lab::{Callers, Cluster, Lab, Process, Split, Tool, Usage, Valkey},
    output::{Lines, Scale},
};

/// How long the last acknowledgements get, and then how long the idle node is watched.
const SETTLING: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(3);

pub const BUSY: Section = Section {
    name: "busy-clients",
    title: "Cost against the number of clients",
    needs: &[Tool::Ringway, Tool::Valkey],
    measure: |lab| {
        let (ring, valkey) = (Cluster::counting(lab, 3)?, Valkey::start(lab, 3)?);
        let mut data = Data::default();
        for count in lab.sweep_rounds().flat_map(|_| [3, 30, 300, 3000]) {
            let options = ClientOptions { keys: Some(ring.keys()?), ..ClientOptions::default() };
            let ours =
                Callers::Clients(count).measure(lab, (ring.client, options), &ring.processes)?;
            data.push("ringway", count as f64, ours);
            data.push("Valkey", count as f64, valkey.measure(lab, &[Split::unpipelined(count)])?);
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(
            "The counter on three nodes, with one request in flight for each client, so that no two \
             share a datagram. A client is a sealed `Client`, or one of `valkey-benchmark`'s \
             connections. Up to three rounds.",
        );
        let curves = [("servers alone", Usage::SERVERS), ("with the clients", Usage::TOGETHER)];
        let series = data.series().into_iter().flat_map(|name| {
            curves.map(|(whose, figure)| (format!("{name}, {whose}"), data.curve(name, figure)))
        });
        let (x, y) = (("clients", Scale::Log), ("requests per CPU-second", Scale::Linear));
        let title = "Throughput against the number of clients";
        page.lines("busy-clients", Lines { title, x, y, series: series.collect() });
    },
};

pub const CLIENTS: Section = Section {
    name: "clients",
    title: "Idle clients",
    needs: &[Tool::Ringway],
    measure: |lab| {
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
