//! The iterative Bloom filter by which a returning node learns who is online.
