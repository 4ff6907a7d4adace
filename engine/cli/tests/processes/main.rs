//! The `ringway` program, driven from outside as real processes on loopback.

mod admin;
mod cluster;
mod commands;
mod cores;
mod deploy;
mod docs;
mod draining;
mod failover;
mod figures;
mod founding;
mod garbage;
mod gateways;
mod growth;
mod keys;
mod program;
mod restarts;
mod routers;
mod routing;
mod scaling_in;
mod settings;
mod shortage;
mod state;
mod staying_up;
mod tally;
mod watching;
mod xdp;
