//! Routing tables, alone and on a small network whose ring layer is played by an oracle.

mod golden;
mod hostile;
mod large;
mod net;
mod regions;
mod reports;
mod returning;
mod routers;
mod snapshot;
mod spreading;
