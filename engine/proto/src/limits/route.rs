//! Bounds and intervals of routing tables.

/// The base ring and three rotated ones resolve 40 bits, enough for 10^12 nodes.
pub const RINGS_MAX: u8 = 4;

/// The smallest table, however short memory and budget are: less than a leaf set saves nothing.
pub const TABLE_ENTRIES_MIN: usize = 16;

/// The largest table. Bounds the time that one snapshot takes to build.
pub const TABLE_ENTRIES_MAX: usize = 16_384;

/// Memory for one entry: itself, one offline entry, and its part of two snapshots.
pub const ENTRY_MEMORY_BYTES: usize = 768;
