//! Raw measurements, and the statistics drawn from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Named figures from one measurement.
pub type Figures = BTreeMap<String, f64>;

pub fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

#[derive(Serialize, Deserialize)]
struct Sample {
    series: String,
    /// What the section varies, or zero.
    x: f64,
    #[serde(flatten)]
    figures: Figures,
}

/// Every measurement of a section, in the order taken.
#[derive(Default, Serialize, Deserialize)]
pub struct Data(Vec<Sample>);

impl Data {
    pub fn push(&mut self, series: &str, x: f64, mut figures: Figures) {
        // JSON cannot hold them.
        figures.retain(|_, value| value.is_finite());
        self.0.push(Sample { series: series.into(), x, figures });
    }

    /// The series, in the order of their first samples.
    pub fn series(&self) -> Vec<&str> {
        distinct(self.0.iter().map(|sample| sample.series.as_str()))
    }

    /// The values of `x`, in the order of their first samples.
    pub fn xs(&self) -> Vec<f64> {
        distinct(self.0.iter().map(|sample| sample.x))
    }

    /// One figure of a series, from each round.
    pub fn at(&self, series: &str, x: f64, figure: &str) -> Rounds {
        let samples = self.0.iter().filter(|sample| sample.series == series && sample.x == x);
        Rounds(samples.filter_map(|sample| sample.figures.get(figure).copied()).collect())
    }

    /// The same, in a section that varies nothing.
    pub fn of(&self, series: &str, figure: &str) -> Rounds {
        self.at(series, 0.0, figure)
    }

    /// One figure of a series at each `x` that has it.
    pub fn curve(&self, series: &str, figure: &str) -> Vec<(f64, Rounds)> {
        let points = self.xs().into_iter().map(|x| (x, self.at(series, x, figure)));
        points.filter(|(_, rounds)| !rounds.0.is_empty()).collect()
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

/// One value from each round. Its statistics are NaN if there is none.
#[derive(Clone)]
pub struct Rounds(Vec<f64>);

impl Rounds {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        match sorted.len() {
            0 => f64::NAN,
            count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
        }
    }

    pub fn min(&self) -> f64 {
        self.0.iter().copied().fold(f64::NAN, f64::min)
    }

    pub fn max(&self) -> f64 {
        self.0.iter().copied().fold(f64::NAN, f64::max)
    }

    /// Round by round, so that a slow spell of the machine slows both sides of a ratio.
    pub fn over(&self, other: &Rounds) -> Rounds {
        Rounds(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }

    /// The median, and the range if the rounds differ.
    pub fn show(&self) -> String {
        let [median, min, max] = [self.median(), self.min(), self.max()].map(number);
        if min == max { median } else { format!("{median} ({min}–{max})") }
    }
}

/// Three significant digits, with a suffix from 10,000 up.
pub fn number(value: f64) -> String {
    if !value.is_finite() {
        return "–".into();
    }
    let (scaled, suffix) = match value.abs() {
        1e12.. => (value / 1e12, "T"),
        1e9.. => (value / 1e9, "G"),
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = if scaled.fract() == 0.0 { 0.0 } else { 2.0 - scaled.abs().log10().floor() };
    format!("{scaled:.*}{suffix}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_pair_the_rounds() {
        let mut data = Data::default();
        for (ours, floor) in [(10.0, 5.0), (3.0, 1.0), (8.0, 8.0), (5.0, 2.0)] {
            data.push("ours", 0.0, figures([("rate", ours)]));
            data.push("floor", 0.0, figures([("rate", floor)]));
        }
        assert_eq!(data.of("ours", "rate").over(&data.of("floor", "rate")).show(), "2.25 (1–3)");
        assert_eq!(data.of("ours", "absent").show(), "–");
    }

    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, 0.012_34, 0.95, 12.345, 1234.5, 240_400.0, 12.6e6, 1e12].map(number);
        assert_eq!(shown, ["0", "0.0123", "0.950", "12.3", "1234", "240k", "12.6M", "1T"]);
    }
}
