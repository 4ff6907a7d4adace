//! Bounds and intervals of leases.
