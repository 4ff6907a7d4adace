//! The sections of the report, in its order.

mod changes;
mod clients;
mod counters;
mod failover;
mod filters;
mod full_table;
mod in_memory;
mod latency;
mod offered;
mod python;
mod requests;
mod shapes;
mod simulated;
mod state;
mod statsd;
mod sweeps;
mod veth;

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
    counters::SIXTEEN,
    counters::FEW,
    offered::RUST,
    python::PYTHON,
    offered::PYTHON,
    changes::CHANGES,
    failover::FAILOVER,
    state::STATE,
    state::STATE_KEYS,
    shapes::SHAPES,
    clients::BUSY,
    clients::CLIENTS,
    veth::VETH,
    counters::BUFFERS,
    counters::CIPHERS,
    requests::SINGLE,
    requests::BATCHED,
    requests::ROUTED,
    requests::PARTS,
    sweeps::PAYLOAD,
    sweeps::BATCH,
    latency::LATENCY,
    latency::LOAD,
    statsd::STATSD,
    in_memory::LOOKUPS,
    full_table::LOOKUPS,
    full_table::NODE,
    in_memory::PROBES,
    in_memory::SHARDS,
    simulated::HOPS,
    simulated::SPREAD,
    filters::FILTERS,
    simulated::BALANCE,
];
