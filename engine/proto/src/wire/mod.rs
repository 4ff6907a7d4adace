//! Datagram layouts, sealing and replay windows.

/// The cluster keys: the first seals, all open. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Keyring;
