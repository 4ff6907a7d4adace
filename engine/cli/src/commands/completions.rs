//! `ringway completions`.

use anyhow::Result;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: &Args, mut program: clap::Command) -> Result<()> {
    // The generators panic on a write error, so they write to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "ringway", &mut script);
    output::bytes(&script)
}
