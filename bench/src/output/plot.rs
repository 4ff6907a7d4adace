//! SVG plots. A point or a bar is a median, and its whisker spans the rounds.

use std::ops::Range;

use anyhow::Result;
use plotters::{
    coord::{
        Shift,
        ranged1d::{DefaultFormatting, KeyPointHint},
    },
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::data::{Data, Rounds, number};

/// The Okabe-Ito palette, which stays distinct under colour blindness.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const GRID: RGBColor = RGBColor(225, 225, 225);
const FONT: (&str, u32) = ("sans-serif", 17);
/// Of a chart with its axes. Its labels or its legend get as much more as they need.
const CHART_WIDTH: u32 = 650;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Linear,
    Log,
}

pub struct Lines {
    pub title: &'static str,
    pub x: (&'static str, Scale),
    pub y: (&'static str, Scale),
    pub series: Vec<(String, Vec<(f64, Rounds)>)>,
}

impl Lines {
    /// A line for each series that has this figure.
    pub fn of(data: &Data, figure: &str) -> Vec<(String, Vec<(f64, Rounds)>)> {
        let lines = data.series().into_iter().map(|name| (name.into(), data.curve(name, figure)));
        lines.filter(|(_, points)| !points.is_empty()).collect()
    }

    /// Each line's colour, and whether it is dashed. The two lines of one system, such as "NATS, 3
    /// nodes" and "NATS, 16 nodes", share a colour, and the second is dashed.
    fn strokes(&self) -> Vec<(RGBColor, bool)> {
        let systems = Vec::from_iter(self.series.iter().map(|(name, _)| name.split(',').next()));
        let (mut strokes, mut colours) = (Vec::<(RGBColor, bool)>::new(), COLOURS.iter().cycle());
        for (line, system) in systems.iter().enumerate() {
            let same = Vec::from_iter((0..systems.len()).filter(|&it| systems[it] == *system));
            strokes.push(match same[..] {
                [first, second] if second == line => (strokes[first].0, true),
                _ => (*colours.next().expect("a cycle has no end"), false),
            });
        }
        strokes
    }
}

pub(super) struct Bar {
    pub label: String,
    pub value: Rounds,
    pub mark: Option<f64>,
    /// Its place in the palette.
    pub colour: usize,
}

pub(super) struct Bars {
    pub axis: (&'static str, Scale),
    pub bars: Vec<Bar>,
}

impl Bars {
    fn label_width(&self) -> u32 {
        width_of(self.bars.iter().map(|bar| &bar.label))
    }
}

/// About the pixels that the longest of `labels` takes.
fn width_of<'a>(labels: impl Iterator<Item = &'a String>) -> u32 {
    16 + 15 * labels.map(|label| label.chars().count()).max().unwrap_or(0) as u32 / 2
}

pub(super) enum Plot {
    Lines(Lines),
    Bars(Bars),
}

impl Plot {
    pub fn draw(&self) -> Result<String> {
        let (labels, height) = match self {
            Plot::Lines(lines) => (30 + width_of(lines.series.iter().map(|it| &it.0)), 440),
            Plot::Bars(bars) => (bars.label_width(), 70 + 30 * bars.bars.len() as u32),
        };
        let mut svg = String::new();
        let area =
            SVGBackend::with_string(&mut svg, (CHART_WIDTH + labels, height)).into_drawing_area();
        area.fill(&WHITE)?;
        match self {
            Plot::Lines(lines) => draw_lines(&area, lines)?,
            Plot::Bars(bars) => draw_bars(&area, bars)?,
        }
        area.present()?;
        drop(area);
        Ok(svg)
    }
}

fn draw_lines(area: &Area<'_>, lines: &Lines) -> Result<()> {
    let points = || lines.series.iter().flat_map(|(_, points)| points);
    let x = Axis::around(lines.x.1, points().map(|point| point.0));
    let y = Axis::around(lines.y.1, points().flat_map(|(_, y)| [y.min(), y.max()]));
    let (left, legend) = area.split_horizontally(CHART_WIDTH);
    let mut chart = ChartBuilder::on(&left)
        .caption(lines.title, (FONT.0, 21))
        .margin(14)
        .x_label_area_size(46)
        .y_label_area_size(64)
        .build_cartesian_2d(x, y)?;
    (chart.configure_mesh().bold_line_style(GRID).label_style(FONT))
        .x_desc(lines.x.0)
        .y_desc(lines.y.0)
        .x_label_formatter(&tick)
        .y_label_formatter(&tick)
        .draw()?;
    for (((name, points), (colour, is_dashed)), row) in
        lines.series.iter().zip(lines.strokes()).zip(0..)
    {
        let medians = points.iter().map(|(x, y)| (*x, y.median()));
        let whisker =
            |(x, y): &(f64, Rounds)| PathElement::new([(*x, y.min()), (*x, y.max())], colour);
        let stroke = colour.stroke_width(2);
        match is_dashed {
            true => chart.draw_series(DashedLineSeries::new(medians.clone(), 7, 5, stroke))?,
            false => chart.draw_series(LineSeries::new(medians.clone(), stroke))?,
        };
        chart.draw_series(medians.map(|point| Circle::new(point, 3, colour.filled())))?;
        chart.draw_series(points.iter().map(whisker))?;
        let y = 60 + 24 * row;
        let dashes: &[_] = if is_dashed { &[(0, 7), (13, 20)] } else { &[(0, 20)] };
        for &(from, to) in dashes {
            legend.draw(&PathElement::new([(from, y), (to, y)], colour.stroke_width(3)))?;
        }
        legend.draw_text(name, &text(HPos::Left), (26, y))?;
    }
    Ok(())
}

fn draw_bars(area: &Area<'_>, all @ Bars { axis, bars }: &Bars) -> Result<()> {
    let values =
        bars.iter().flat_map(|bar| [bar.value.min(), bar.value.max()].into_iter().chain(bar.mark));
    // The halves keep the shortest bar on a logarithmic axis from vanishing.
    let x = Axis::around(axis.1, values.flat_map(|value| [value / 2.0, value]));
    let (origin, end) = (x.range.start, x.range.end);
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_left(all.label_width())
        .margin_right(60)
        .x_label_area_size(46)
        .build_cartesian_2d(x, 0.0..bars.len().max(1) as f64)?;
    (chart.configure_mesh().disable_y_mesh().bold_line_style(GRID).label_style(FONT))
        .x_desc(format!("{}{}", axis.0, if axis.1 == Scale::Log { " (log scale)" } else { "" }))
        .x_label_formatter(&tick)
        .draw()?;
    for (row, bar) in bars.iter().rev().enumerate() {
        let (y, value) = (row as f64 + 0.5, bar.value.median());
        let colour = COLOURS[bar.colour].mix(0.8).filled();
        chart.draw_series([Rectangle::new([(origin, y - 0.3), (value, y + 0.3)], colour)])?;
        chart
            .draw_series([PathElement::new([(bar.value.min(), y), (bar.value.max(), y)], BLACK)])?;
        let mark = |x| PathElement::new([(x, y - 0.42), (x, y + 0.42)], BLACK.stroke_width(3));
        chart.draw_series(bar.mark.map(mark))?;
        let [(left, middle), (right, _)] = [origin, end].map(|x| chart.backend_coord(&(x, y)));
        area.draw_text(&bar.label, &text(HPos::Right), (left - 8, middle))?;
        area.draw_text(&number(value), &text(HPos::Left), (right + 8, middle))?;
    }
    Ok(())
}

fn text(side: HPos) -> TextStyle<'static> {
    TextStyle::from(FONT.into_font()).pos(Pos::new(side, VPos::Center))
}

fn tick(value: &f64) -> String {
    let text = number(*value);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

/// A linear axis from zero, or a logarithmic one, with round ticks.
struct Axis {
    scale: Scale,
    range: Range<f64>,
}

impl Axis {
    fn around(scale: Scale, values: impl Iterator<Item = f64>) -> Axis {
        let values = values.filter(|&value| value > 0.0);
        let bounds = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = bounds.unwrap_or((1.0, 10.0));
        let range = match scale {
            Scale::Linear => 0.0..most * 1.05,
            Scale::Log => least / 1.2..most * 1.2,
        };
        Axis { scale, range }
    }
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, &value: &f64, (first, last): (i32, i32)) -> i32 {
        let Range { start, end } = self.range;
        let share = match self.scale {
            Scale::Linear => value / end,
            Scale::Log => (value.max(start) / start).ln() / (end / start).ln(),
        };
        first + (share * f64::from(last - first)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let Range { start, end } = self.range;
        if hint.weight().allow_light_points() {
            return Vec::new();
        }
        if self.scale == Scale::Linear {
            return plotters::coord::types::RangedCoordf64::from(start..end).key_points(8usize);
        }
        let steps: &[f64] = if end / start < 500.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let powers = (-3..=13).map(|power| 10f64.powi(power));
        let ticks = powers.flat_map(|power| steps.iter().map(move |step| step * power));
        ticks.filter(|tick| self.range.contains(tick)).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}
