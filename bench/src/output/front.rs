//! The report's first screen: what a user gets, in a table and two plots.

use super::{
    page::table,
    plot::{Bar, Bars, Plot, Scale},
};
use crate::data::{Rounds, number};

const SYSTEMS: [&str; 3] = ["ringway", "Valkey", "NATS"];
const PLOT: &str = "front";

#[derive(Default)]
pub struct Front {
    /// The work, and each system's requests per CPU-second.
    rows: Vec<(String, [Rounds; 3])>,
    featured: Option<&'static str>,
}

impl Front {
    pub fn add(&mut self, work: &str, figures: [Rounds; 3]) {
        self.rows.push((work.into(), figures));
    }

    pub fn feature(&mut self, plot: &'static str) {
        self.featured = Some(plot);
    }

    pub fn table(&self) -> String {
        let row = |(work, figures @ [ours, peers @ ..]): &(String, [Rounds; 3])| {
            let ratios = peers.iter().map(|peer| ours.over(peer).show());
            let medians = figures.iter().map(|rounds| number(rounds.median()));
            [work.clone()].into_iter().chain(medians).chain(ratios).collect()
        };
        let head = [&[""][..], &SYSTEMS, &["÷ Valkey", "÷ NATS"]].concat();
        if self.rows.is_empty() { String::new() } else { table(&head, self.rows.iter().map(row)) }
    }

    pub fn text(&self) -> String {
        let image = |name| format!("<img src=\"plots/{name}.svg\" alt=\"{name}\" width=\"49%\"> ");
        format!(
            "A counter for each of 100,000 keys, in requests per CPU-second of client and servers \
             together. ringway has a real handler, its real client, sealing and default settings. \
             Valkey and NATS run unsealed. In the Rust rows Valkey has its own C benchmark client.\
             \n\n{}{}\n\n",
            self.table(),
            String::from_iter([PLOT].into_iter().chain(self.featured).map(image)).trim_end(),
        )
    }

    /// The rows of tasks, in which all three systems are called in the same way.
    pub fn plot(&self) -> (&'static str, Plot) {
        let rows = self.rows.iter().filter(|(work, _)| work.contains("tasks"));
        let bars = rows.flat_map(|(work, figures)| {
            figures.clone().into_iter().enumerate().map(move |(system, value)| Bar {
                label: format!("{work}: {}", SYSTEMS[system]),
                value,
                mark: None,
                colour: system,
            })
        });
        let axis = ("requests per CPU-second of client and servers", Scale::Log);
        (PLOT, Plot::Bars(Bars { axis, bars: bars.collect() }))
    }
}
