//! The report while it is being put together.

use super::{
    front::Front,
    plot::{Bar, Bars, Lines, Plot, Scale},
};
use crate::data::{Data, Rounds};

/// What a ratio should be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

struct Target {
    work: String,
    against: String,
    ratio: Rounds,
    goal: Goal,
    /// A condition beside the ratio that did not hold.
    flaw: Option<String>,
}

impl Target {
    fn is_met(&self) -> bool {
        self.flaw.is_none()
            && match self.goal {
                Goal::AtLeast(least) => self.ratio.median() >= least,
                Goal::AtMost(most) => self.ratio.median() <= most,
            }
    }
}

#[derive(Default)]
pub struct Page {
    pub(super) front: Front,
    pub(super) body: String,
    pub(super) plots: Vec<(&'static str, Plot)>,
    targets: Vec<Target>,
}

impl Page {
    pub(super) fn heading(&mut self, title: &str) {
        self.text(&format!("## {title}"));
    }

    pub fn text(&mut self, paragraph: &str) {
        self.body += &format!("{paragraph}\n\n");
    }

    pub fn table(&mut self, head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
        self.body += &table(head, rows);
    }

    /// A row for each series, and a column for each pair of a heading and a figure.
    pub fn series_table(&mut self, data: &Data, columns: &[(&str, &str)]) {
        let head: Vec<_> = [""].into_iter().chain(columns.iter().map(|column| column.0)).collect();
        let row = |series: &str| {
            let cells = columns.iter().map(|(_, figure)| data.of(series, figure).show());
            [series.into()].into_iter().chain(cells).collect()
        };
        self.table(&head, data.series().into_iter().map(row));
    }

    /// Draws the lines, and gives their figures in a table.
    pub fn lines(&mut self, name: &'static str, lines: Lines) {
        let mut xs: Vec<f64> =
            lines.series.iter().flat_map(|(_, points)| points).map(|point| point.0).collect();
        xs.sort_by(f64::total_cmp);
        xs.dedup();
        let names = lines.series.iter().map(|(name, _)| name.as_str());
        let head: Vec<_> = [lines.x.0].into_iter().chain(names).collect();
        let row = |&x: &f64| {
            let cells = lines.series.iter().map(|(_, points)| {
                points
                    .iter()
                    .find(|point| point.0 == x)
                    .map_or("–".into(), |point| point.1.show())
            });
            [crate::data::number(x)].into_iter().chain(cells).collect()
        };
        let table = table(&head, xs.iter().map(row));
        self.text(&format!("![{}](plots/{name}.svg)", lines.title));
        self.body += &format!("<details><summary>{}</summary>\n\n{table}</details>\n\n", lines.y.0);
        self.plots.push((name, Plot::Lines(lines)));
    }

    /// Draws one figure of each series as a bar.
    pub fn bars(
        &mut self,
        name: &'static str,
        axis: (&'static str, Scale),
        data: &Data,
        figure: &str,
    ) {
        let bar = |series: &str| Bar {
            label: series.into(),
            value: data.of(series, figure),
            mark: None,
            colour: 0,
        };
        self.text(&format!("![{}](plots/{name}.svg)", axis.0));
        let bars = data.series().into_iter().map(bar).collect();
        self.plots.push((name, Plot::Bars(Bars { axis, bars })));
    }

    /// Adds a row to the first screen: requests per CPU-second of ringway, Valkey and NATS.
    pub fn lead(&mut self, work: &str, figures: [Rounds; 3]) {
        self.front.add(work, figures);
    }

    /// Shows one of the plots on the first screen too.
    pub fn feature(&mut self, plot: &'static str) {
        self.front.feature(plot);
    }

    /// Adds a row to the table of targets.
    pub fn target(&mut self, work: &str, against: &str, ratio: Rounds, goal: Goal) {
        let (work, against) = (work.into(), against.into());
        self.targets.push(Target { work, against, ratio, goal, flaw: None });
    }

    /// Counts the last target as missed, whatever its ratio.
    pub fn spoil_target(&mut self, why: String) {
        if let Some(target) = self.targets.last_mut() {
            target.flaw = Some(why);
        }
    }

    pub(super) fn target_table(&self) -> String {
        let row = |target: &Target| {
            let goal = match target.goal {
                Goal::AtLeast(least) => format!("at least {least}"),
                Goal::AtMost(most) => format!("at most {most}"),
            };
            let verdict = match &target.flaw {
                Some(why) => format!("**missed**: {why}"),
                None => if target.is_met() { "met" } else { "**missed**" }.into(),
            };
            vec![target.work.clone(), target.against.clone(), target.ratio.show(), goal, verdict]
        };
        if self.targets.is_empty() {
            return String::new();
        }
        table(&["Work", "Against", "Ratio", "Target", ""], self.targets.iter().map(row))
    }

    pub(super) fn plot_targets(&mut self) {
        let bar = |target: &Target| {
            let (mark, note) = match target.goal {
                Goal::AtLeast(least) => (least, ""),
                Goal::AtMost(most) => (most, " (lower is better)"),
            };
            let label = format!("{} ÷ {}{note}", target.work, target.against).replace('`', "");
            let colour = usize::from(!target.is_met());
            Bar { label, value: target.ratio.clone(), mark: Some(mark), colour }
        };
        let axis = ("ratio in the same run; the black mark is the target", Scale::Log);
        let bars = self.targets.iter().map(bar).collect();
        self.plots.push(("targets", Plot::Bars(Bars { axis, bars })));
    }
}

pub(super) fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: String| format!("| {cells} |\n");
    let rows: String = rows.into_iter().map(|row| line(row.join(" | "))).collect();
    line(head.join(" | ")) + &line(vec!["---"; head.len()].join(" | ")) + &rows + "\n"
}
