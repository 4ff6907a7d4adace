//! Gateways, which take keys from plain datagrams.
