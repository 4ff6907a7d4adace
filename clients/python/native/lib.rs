//! `ringway._core`: the Rust client for the Python package, which does all the waiting.
//!
//! `src/ringway/_core.pyi` gives its types.
#![cfg(feature = "extension")]

mod batch;
mod callers;
mod link;
mod signal;
mod values;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::link::{Keys, Link};

    #[pymodule_export]
    const KEY_BYTES_MAX: usize = ringway::KEY_BYTES_MAX;
    #[pymodule_export]
    const PAYLOAD_BYTES_MAX: usize = ringway::PAYLOAD_BYTES_MAX;
    #[pymodule_export]
    const KEY_FILE_BYTES_MAX: usize = ringway_proto::limits::seal::KEY_FILE_BYTES_MAX;

    /// A key's ID, big-endian.
    #[pyfunction]
    fn key_id(key: &[u8]) -> [u8; ringway::Id::BYTES] {
        ringway::Id::of_key(key).to_bytes()
    }

    /// The 32 bits of a key's ID that choose its shard.
    #[pyfunction]
    fn spread(key: &[u8]) -> u32 {
        let [.., a, b, c, d, _, _, _, _] = key_id(key);
        u32::from_be_bytes([a, b, c, d])
    }
}
