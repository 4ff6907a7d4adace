//! Saves measurements, and turns them into the report.

mod front;
mod machine;
mod page;
mod plot;

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
pub use machine::Machine;
pub use page::{Goal, Page};
pub use plot::{Lines, Scale};
use serde::{Deserialize, Serialize};

use crate::{
    data::Data,
    lab::Method,
    sections::{SECTIONS, Section},
};

/// All that one run of a section left behind.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub machine: Machine,
    pub method: Method,
    /// How long the section took.
    pub seconds: f64,
    pub samples: Data,
}

impl Record {
    pub fn save(&self, out: &Path, section: &Section) -> Result<()> {
        let path = out.join(format!("raw/{}.json", section.name));
        fs::create_dir_all(out.join("raw"))
            .and_then(|()| fs::write(&path, serde_json::to_string_pretty(self)? + "\n"))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn load(out: &Path, section: &Section) -> Result<Option<Record>> {
        let path = out.join(format!("raw/{}.json", section.name));
        let read = || anyhow::Ok(serde_json::from_str(&fs::read_to_string(&path)?)?);
        path.exists().then(read).transpose().with_context(|| format!("in {}", path.display()))
    }

    /// The section's text and targets, for a terminal.
    pub fn preview(&self, section: &Section) -> String {
        let mut page = Page::default();
        self.render(section, &mut page);
        page.body.clone() + &page.front.table() + &page.target_table()
    }

    fn render(&self, section: &Section, page: &mut Page) {
        page.heading(section.title);
        (section.render)(&self.samples, page);
    }

    fn origin(&self) -> String {
        let Machine { cpu, cores, kernel, buffer_caps: [rmem, wmem], rustc, commit, date } =
            &self.machine;
        let Method { rounds, seconds_each, pinned, .. } = self.method;
        let placing = if pinned { "the generator on a core of its own" } else { "nothing pinned" };
        format!(
            "Measured on {date} at commit `{commit}`: {cpu}, {cores} cores, Linux {kernel}, \
             {rustc}, `net.core.rmem_max={rmem}` and `net.core.wmem_max={wmem}`. Rounds: {rounds} of \
             {seconds_each} s unless stated, with {placing}."
        )
    }
}

/// Writes `README.md` and the plots from every record in `out`.
pub fn write_report(out: &Path) -> Result<()> {
    let mut page = Page::default();
    let mut origin = None;
    let (mut seconds, mut has_baseline) = (0.0, false);
    for section in SECTIONS {
        let Some(record) = Record::load(out, section)? else { continue };
        record.render(section, &mut page);
        if *origin.get_or_insert(record.origin()) != record.origin() {
            page.text(&record.origin());
        }
        page.text(&format!("`--only {0}`, [raw data](raw/{0}.json)", section.name));
        seconds += record.seconds;
        has_baseline |= record.method.has_baseline;
    }
    ensure!(origin.is_some(), "{} holds no measurements", out.display());
    page.plot_targets();
    page.plots.push(page.front.plot());
    fs::create_dir_all(out.join("plots"))?;
    for (name, plot) in &page.plots {
        fs::write(out.join(format!("plots/{name}.svg")), plot.draw()?)?;
    }
    let report = format!(
        "# Benchmark report\n\n{}\
         ## About this report\n\n\
         `cargo run --release -p ringway-bench --example report{}` wrote this in {:.0} minutes. {}\n\n\
         A figure is the median of its rounds, with the lowest and highest in brackets, and ratios \
         are taken round by round. CPU time is user plus system, summed over every server process. \
         [The method](../docs/reference/benchmarks.md) says what one machine cannot show, and [the last \
         section](#targets) has each target that is met or missed.\n\n\
         {}## Targets\n\n![Each ratio against its target](plots/targets.svg)\n\n{}",
        page.front.text(),
        if has_baseline { " -- --baseline BINARY_OF_0.1.0" } else { "" },
        seconds / 60.0,
        origin.unwrap_or_default(),
        page.body,
        page.target_table().trim_end(),
    );
    fs::write(out.join("README.md"), report + "\n")?;
    eprintln!("wrote {}", out.join("README.md").display());
    Ok(())
}
