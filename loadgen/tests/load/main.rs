//! The generator against echoes that misbehave on purpose, and against a real node.

mod echo;
mod node;

use std::{net::SocketAddr, time::Duration};

use ringway_loadgen::{Plan, Rate};

/// A short run of exactly `requests`.
fn plan(target: SocketAddr, requests: u64) -> Plan {
    Plan {
        rate: Rate::PerSecond(requests * 5),
        duration: Duration::from_millis(200),
        timeout: Duration::from_secs(20),
        ..Plan::new(target)
    }
}
