//! One module a command.

pub mod completions;
pub mod demo;
pub mod doctor;
pub mod drain;
pub mod init;
pub mod keygen;
pub mod load;
pub mod members;
pub mod owner;
pub mod recover;
pub mod run;
pub mod send;
pub mod simulate;
pub mod status;
pub mod top;
pub mod watch;
