//! The parts that need no privilege. `engine/cli/tests/processes/xdp` runs the whole on veth.

mod frames;
mod hops;
mod interpreter;
