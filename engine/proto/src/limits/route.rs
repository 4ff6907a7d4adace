//! Bounds and intervals of routing tables.
