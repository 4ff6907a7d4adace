//! The benchmark report: what is measured, how, and how it is shown.
//!
//! Each section measures into [`data::Data`], which is saved as JSON, and renders from that alone.

mod data;
mod lab;
mod output;
mod sections;
pub mod workloads;

use std::{path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use clap::{Parser, builder::PossibleValuesParser};

use crate::{
    lab::{Lab, Role},
    output::{Machine, Record},
    sections::SECTIONS,
};

/// Measures ringway beside its floors and peers.
#[derive(Parser)]
#[command(name = "report")]
struct Options {
    /// Run only these sections, and print them in place of writing results/
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(SECTIONS.iter().map(|section| section.name)))]
    only: Vec<String>,
    /// Save the sections that ran in this directory, and write its report anew
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure nothing: write the report from the saved data
    #[arg(long, conflicts_with = "only")]
    render: bool,
    #[command(flatten)]
    lab: lab::Options,
    #[command(subcommand)]
    role: Option<Role>,
}

/// The whole command.
pub fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(role) = options.role {
        return role.play(options.lab);
    }
    let out = options.out.or(options.only.is_empty().then(|| lab::checkout().join("results")));
    if !options.render {
        let wanted = |name| options.only.is_empty() || options.only.iter().any(|only| only == name);
        let sections = SECTIONS.iter().filter(|section| wanted(section.name));
        let lab = Lab::new(options.lab)?;
        sections.clone().flat_map(|section| section.needs).try_for_each(|tool| tool.check(&lab))?;
        let machine = Machine::describe()?;
        for section in sections {
            eprintln!("measuring {}", section.name);
            let start = Instant::now();
            let samples =
                (section.measure)(&lab).with_context(|| format!("in {}", section.name))?;
            let seconds = start.elapsed().as_secs_f64().round();
            let record =
                Record { machine: machine.clone(), method: lab.method(), seconds, samples };
            match &out {
                Some(out) => record.save(out, section)?,
                None => println!("{}", record.preview(section)),
            }
        }
    }
    out.map_or(Ok(()), |out| output::write_report(&out))
}
