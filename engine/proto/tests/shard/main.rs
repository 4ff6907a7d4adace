//! The packet routine, driven by hand-made snapshots over an in-memory network.

mod application;
mod bad_input;
mod caller;
mod checks;
mod codec;
mod flows;
mod gateways;
mod hand_over;
mod leases;
mod meter;
mod net;
mod overload;
mod remembered;
mod round_trip;
mod server;
