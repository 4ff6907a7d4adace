//! Bounds of the gateways.
