//! Checks of the fence layer alone: every schedule at small size, and random ones at larger size.
//!
//! The `weakenings` example shows that they notice a broken rule.

mod cluster;
mod random;
mod scenarios;
mod search;
