//! From counts of requests and CPU time to the report's figures.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::data::{Figures, figures};

/// What some requests cost.
#[derive(Deserialize)]
pub struct Usage {
    pub(super) requests: u64,
    /// User plus system time.
    pub(super) server_seconds: f64,
    pub(super) client_seconds: f64,
    pub(super) per_second: f64,
    /// The median and the 99th percentile.
    pub(super) latency_us: [f64; 2],
}

impl Usage {
    pub const SERVERS: &str = "per_server_cpu_second";
    pub const CLIENT: &str = "per_client_cpu_second";
    pub const TOGETHER: &str = "per_total_cpu_second";

    pub(super) fn figures(&self) -> Figures {
        let requests = self.requests as f64;
        figures([
            (Usage::SERVERS, requests / self.server_seconds),
            (Usage::CLIENT, requests / self.client_seconds),
            (Usage::TOGETHER, requests / (self.server_seconds + self.client_seconds)),
            ("per_second", self.per_second),
            ("p50_us", self.latency_us[0]),
            ("p99_us", self.latency_us[1]),
        ])
    }
}

/// What a reply cost servers that spent `cpu` seconds on `sent` requests.
pub(super) fn of_replies(sent: u64, replied: u64, cpu: f64) -> Result<Figures> {
    ensure!(replied > 0, "none of {sent} requests was answered");
    let (sent, replied) = (sent as f64, replied as f64);
    Ok(figures([
        ("per_cpu_second", replied / cpu),
        ("cpu_us", cpu * 1e6 / replied),
        ("unanswered_percent", 100.0 * (sent - replied) / sent),
    ]))
}
