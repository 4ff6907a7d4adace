//! The sections of the report, in its order.

mod clients;
mod counters;
mod failover;
mod filters;
mod full_table;
mod in_memory;
mod latency;
mod requests;
mod shapes;
mod simulated;
mod state;
mod statsd;
mod sweeps;

use anyhow::Result;
pub use in_memory::RoutineThreads;

use crate::{
    data::Data,
    lab::{Lab, Tool},
    output::Page,
};

pub struct Section {
    /// For `--only`, and the name of its raw data.
    pub name: &'static str,
    pub title: &'static str,
    pub needs: &'static [Tool],
    pub measure: fn(&Lab) -> Result<Data>,
    pub render: fn(&Data, &mut Page),
}

pub const SECTIONS: &[Section] = &[
    counters::COUNTER,
    counters::FEW,
    counters::SIXTEEN,
    counters::CIPHERS,
    clients::CLIENTS,
    requests::SINGLE,
    requests::BATCHED,
    requests::ROUTED,
    requests::PARTS,
    shapes::SHAPES,
    sweeps::PAYLOAD,
    sweeps::BATCH,
    latency::LATENCY,
    latency::LOAD,
    state::STATE,
    state::STATE_KEYS,
    statsd::STATSD,
    in_memory::LOOKUPS,
    full_table::LOOKUPS,
    full_table::NODE,
    in_memory::PROBES,
    in_memory::SHARDS,
    failover::FAILOVER,
    simulated::HOPS,
    simulated::SPREAD,
    filters::FILTERS,
    simulated::BALANCE,
];
