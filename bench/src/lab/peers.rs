//! Clusters of each system, under the callers of `examples/peers` and `python/peers.py`.

use std::{
    net::{SocketAddr, TcpStream},
    process::Command,
};

use anyhow::{Context, Result};

use super::{Cluster, Lab, Process, Usage, Valkey, checkout, free_address, wait_until};
use crate::data::Figures;

#[derive(Clone, Copy)]
pub enum Language {
    Rust,
    Python,
}

impl Language {
    fn program(self, lab: &Lab) -> Result<Command> {
        match self {
            Language::Rust => Ok(Command::new(lab.peers()?)),
            Language::Python => {
                let mut python = Command::new("python3");
                python.arg(checkout().join("bench/python/peers.py"));
                Ok(python)
            }
        }
    }
}

/// Something that counts each key's requests.
pub enum Service {
    Ringway(Cluster),
    Valkey(Valkey),
    /// A Valkey server that is no cluster, which valkey-py calls at less cost.
    LoneValkey(SocketAddr, [Process; 1]),
    /// One server, which is its cheapest form, and then a responder for each partition.
    Nats(SocketAddr, Vec<Process>),
    /// No servers: the caller only makes futures and settles them.
    Nothing,
}

impl Service {
    pub fn ringway(lab: &Lab, nodes: usize, handlers: Language) -> Result<Service> {
        let attach = |client: SocketAddr| {
            lab.serve(handlers.program(lab)?.args(["handle", &client.to_string()]))
        };
        match handlers {
            Language::Rust => Cluster::counting(lab, nodes),
            Language::Python => Cluster::attached(lab, nodes, attach),
        }
        .map(Service::Ringway)
    }

    pub fn valkey(lab: &Lab, nodes: usize) -> Result<Service> {
        Valkey::start(lab, nodes).map(Service::Valkey)
    }

    pub fn lone_valkey(lab: &Lab) -> Result<Service> {
        let address = free_address();
        let flags = ["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""];
        let server = [lab.serve(Command::new("valkey-server").args(flags))?];
        wait_until("Valkey listens", &server, || TcpStream::connect(address).is_ok())?;
        Ok(Service::LoneValkey(address, server))
    }

    pub fn nats(lab: &Lab, partitions: usize, responders: Language) -> Result<Service> {
        let address = free_address();
        let flags = ["--addr", &address.ip().to_string(), "--port", &address.port().to_string()];
        let mut processes = vec![lab.serve(Command::new("nats-server").args(flags))?];
        wait_until("NATS listens", &processes, || TcpStream::connect(address).is_ok())?;
        for partition in 0..partitions {
            let arguments = ["respond", &address.to_string(), &partition.to_string()];
            processes.push(lab.serve(responders.program(lab)?.args(arguments))?);
        }
        let have_subscribed = || processes[1..].iter().all(|it| it.log().contains("ready"));
        wait_until("the responders have subscribed", &processes, have_subscribed)?;
        Ok(Service::Nats(address, processes))
    }

    /// The figures under each of `loads`, as far as the service keeps up.
    pub fn call(&self, lab: &Lab, caller: Language, loads: &[String]) -> Result<Vec<Figures>> {
        let mut command = caller.program(lab)?;
        let (system, address, servers) = match self {
            Service::Ringway(ring) => ("ringway", ring.client, &ring.processes[..]),
            Service::Valkey(valkey) => ("valkey", valkey.address(), valkey.processes()),
            Service::LoneValkey(address, server) => ("lone-valkey", *address, &server[..]),
            Service::Nats(address, processes) => ("nats", *address, &processes[..]),
            Service::Nothing => ("nothing", free_address(), &[][..]),
        };
        command.args(["call", system, &address.to_string()]).args(loads);
        // A curve has many points, so each gets less time.
        let time = if loads.len() > 1 { lab.time() / 2 } else { lab.time() };
        command.arg(format!("--seconds={}", time.as_secs_f64()));
        match self {
            Service::Ringway(ring) => _ = command.arg("--key-file").arg(ring.key_file()),
            Service::Nats(..) => _ = command.arg(format!("--partitions={}", servers.len() - 1)),
            _ => {}
        }
        if !servers.is_empty() {
            let pids = Vec::from_iter(servers.iter().map(|server| server.id().to_string()));
            command.args(["--servers", &pids.join(",")]);
        }
        let output = Process::start(&mut command, lab.generator_cores())?.output()?;
        let lines = output.lines().filter(|line| line.starts_with('{'));
        lines.map(|line| Ok(serde_json::from_str::<Usage>(line)?.figures())).collect()
    }

    /// The figures under one load.
    pub fn measure(&self, lab: &Lab, caller: Language, load: &str) -> Result<Figures> {
        self.call(lab, caller, &[load.into()])?.pop().context("the caller printed no figures")
    }
}
