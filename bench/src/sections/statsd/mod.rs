//! StatsD lines through three gateways, beside nginx and the StatsD project's proxy.

mod traffic;

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    process::Command,
    thread,
};

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;
use traffic::Traffic;

use super::Section;
use crate::{
    data::{Data, figures, number},
    lab::{Cluster, Lab, Process, Tool, free_address, wait_until},
    output::{Goal, Page},
};

const RINGWAY: &str = "ringway, three gateways";
const NGINX: &str = "nginx";
const PROXY: &str = "StatsD cluster proxy";
/// Lines in a datagram, datagrams a second, and the lower rate that the proxy can keep up with.
const LOADS: [(usize, u64, u64); 2] = [(1, 60_000, 30_000), (30, 40_000, 1500)];
const DELIVERED_PERCENT_MIN: f64 = 99.9;

pub const STATSD: Section = Section {
    name: "statsd",
    title: "StatsD gateways",
    needs: &[Tool::Ringway, Tool::Nginx, Tool::StatsdProxy],
    measure,
    render,
};

fn measure(lab: &Lab) -> Result<Data> {
    let traffic = Traffic::new()?;
    let sinks = traffic.sinks()?;
    let directory = TempDir::new()?;
    let gateways = [free_address(), free_address(), free_address()];
    let ring = Cluster::start(lab, 3, |node, command| {
        command.arg(format!("--gateway=statsd={}", gateways[node]));
        command.arg(format!("--forward-to={}", sinks[node]));
    })?;
    let (nginx_port, proxy_port) = ([free_address()], [free_address()]);
    let nginx = [start_nginx(lab, directory.path(), nginx_port[0], &sinks)?];
    let proxy = [start_proxy(lab, directory.path(), proxy_port[0], &sinks)?];
    let systems: [(_, &[Process], &[SocketAddr]); _] = [
        (RINGWAY, &ring.processes, &gateways),
        (NGINX, &nginx, &nginx_port),
        (PROXY, &proxy, &proxy_port),
    ];
    for (name, processes, ports) in systems {
        let forwards = |time| traffic.offer(ports, 30, 1000, time).is_ok_and(|(_, out)| out > 0);
        wait_until(&format!("{name} forwards"), processes, || forwards(lab.time() / 2))?;
    }

    let mut data = Data::default();
    for _ in lab.rounds() {
        for (lines, rate, proxy_rate) in LOADS {
            for (name, processes, ports) in systems {
                let rate = if name == PROXY { proxy_rate } else { rate };
                let ((sent, delivered), cpu) =
                    lab.generate_for(processes, || traffic.offer(ports, lines, rate, lab.time()))?;
                let figures = figures([
                    ("per_cpu_second", delivered as f64 / cpu),
                    ("lines_sent", sent as f64),
                    ("lines_delivered", delivered as f64),
                    ("delivered_percent", 100.0 * delivered as f64 / sent as f64),
                    ("offered_datagrams_per_second", rate as f64),
                ]);
                data.push(name, lines as f64, figures);
            }
        }
    }
    Ok(data)
}

/// One process, which keeps a session for each sender and so opens no socket per datagram.
fn start_nginx(lab: &Lab, home: &Path, port: SocketAddr, sinks: &[SocketAddr]) -> Result<Process> {
    const MODULE: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";
    let load =
        if Path::new(MODULE).exists() { format!("load_module {MODULE};") } else { "".into() };
    let servers: String = sinks.iter().map(|sink| format!("server {sink}; ")).collect();
    let config = format!(
        "{load} daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 1000; multi_accept on; }}
        stream {{
            upstream sinks {{ hash $remote_addr$remote_port consistent; {servers} }}
            server {{ listen {port} udp rcvbuf=8m; proxy_pass sinks; proxy_timeout 10m; }}
        }}"
    );
    fs::write(home.join("nginx.conf"), config)?;
    lab.serve(Command::new("nginx").arg("-p").arg(home).args(["-e", "stderr", "-c", "nginx.conf"]))
}

/// One process, with a cache that holds every metric's back end.
fn start_proxy(lab: &Lab, home: &Path, port: SocketAddr, sinks: &[SocketAddr]) -> Result<Process> {
    // The proxy drops back ends that fail its health check.
    let health = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let health_port = health.local_addr()?.port();
    thread::spawn(move || {
        for mut stream in health.incoming().flatten() {
            // A check that fails shows as lost lines.
            let _ = BufReader::new(&stream).read_line(&mut String::new());
            let _ = stream.write_all(b"health: up\n");
        }
    });
    let node = |sink: &SocketAddr| json!({"host": sink.ip(), "port": sink.port(), "adminport": health_port});
    let config = json!({
        "nodes": sinks.iter().map(node).collect::<Vec<_>>(),
        "address": port.ip(),
        "port": port.port(),
        "mgmt_address": port.ip(),
        "mgmt_port": free_address().port(),
        "cacheSize": 2 * traffic::METRICS,
    });
    let path = home.join("proxy.json");
    fs::write(&path, config.to_string())?;
    lab.serve(Command::new("node").arg(lab.statsd_proxy()).arg(path))
}

fn render(data: &Data, page: &mut Page) {
    page.text(&format!(
        "{} clients send lines of 17 to 49 bytes for {} metrics, evenly paced, to three back ends that count \
         lines. ringway reads every line, sends it to its metric's owner and repacks it there, \
         and lets lines gather for a moment under load. One nginx `stream` worker passes whole \
         datagrams on by a hash of their sender, so it does not keep a metric on one back end. \
         The StatsD project's proxy routes by metric, and is offered less so that it keeps up.",
        traffic::CLIENTS,
        traffic::METRICS,
    ));
    let mut rows = Vec::new();
    for lines in data.xs() {
        let per_cpu = |name| data.at(name, lines, "per_cpu_second");
        let delivered = |name| data.at(name, lines, "delivered_percent").min();
        for name in data.series() {
            let offered = data.at(name, lines, "offered_datagrams_per_second").show();
            let delivered = format!("{:.3}", delivered(name));
            rows.push(vec![name.into(), number(lines), offered, per_cpu(name).show(), delivered]);
        }
        let goals = [(NGINX, 1.0)].into_iter().chain((lines > 1.0).then_some((PROXY, 20.0)));
        for (peer, goal) in goals {
            let work = format!("StatsD lines per CPU-second, {lines} a datagram");
            page.target(&work, peer, per_cpu(RINGWAY).over(&per_cpu(peer)), Goal::AtLeast(goal));
            if delivered(RINGWAY) <= DELIVERED_PERCENT_MIN {
                page.spoil_target(format!("{:.2}% delivered", delivered(RINGWAY)));
            }
        }
    }
    let head = [
        "",
        "Lines a datagram",
        "Datagrams a second",
        "Lines per CPU-second",
        "Delivered in the worst round, %",
    ];
    page.table(&head, rows);
}
