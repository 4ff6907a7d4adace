//! Gateways, which take keys from plain datagrams.

pub mod statsd;
