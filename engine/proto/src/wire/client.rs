//! The messages inside a datagram of the client port.
