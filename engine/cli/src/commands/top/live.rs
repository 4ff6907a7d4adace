//! `top` on a terminal.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal, Frame,
    crossterm::event::{self, Event, KeyCode, KeyModifiers},
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Row, Table},
};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::sheet::{KEY_COLUMNS, NODE_COLUMNS, Sheet};
use crate::{
    admin::{client::Admin, cluster::State},
    output::printable,
};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// How soon a new sample or a signal is noticed.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The widest word for a state.
const STATE_CELLS: usize = "shedding".len();
/// On a narrow screen, columns go before names get shorter than this.
const NAME_CELLS_MIN: usize = 12;

struct Screen {
    sheet: Sheet,
    /// Why the sheet is out of date.
    fault: Option<String>,
    /// The first node that is shown, and how many fit.
    first: usize,
    page: usize,
}

pub fn run(admin: Admin, sheet: Sheet) -> Result<()> {
    let is_stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, is_stopped.clone())?;
    }
    // On a thread, so that the keys work while a node is slow to answer.
    let (sender, samples) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || {
        thread::sleep(SAMPLE_INTERVAL);
        while sender.send(admin.cluster().map(Sheet::new)).is_ok() {
            thread::sleep(SAMPLE_INTERVAL);
        }
    })?;
    let mut terminal = ratatui::try_init().context("cannot use the terminal; pipe the output")?;
    let screen = Screen { sheet, fault: None, first: 0, page: 1 };
    let shown = screen.show(&mut terminal, &samples, &is_stopped);
    ratatui::restore();
    shown
}

impl Screen {
    fn show(
        mut self,
        terminal: &mut DefaultTerminal,
        samples: &mpsc::Receiver<Result<Sheet>>,
        is_stopped: &AtomicBool,
    ) -> Result<()> {
        let mut has_changed = true;
        while !is_stopped.load(Ordering::Relaxed) {
            if has_changed {
                terminal.draw(|frame| self.draw(frame))?;
            }
            has_changed = event::poll(LOOK_INTERVAL)?;
            if has_changed && let Event::Key(key) = event::read()? {
                self.first = match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => break,
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                    KeyCode::Down | KeyCode::Char('j') => self.first + 1,
                    KeyCode::Up | KeyCode::Char('k') => self.first.saturating_sub(1),
                    KeyCode::PageDown | KeyCode::Char(' ') => self.first + self.page,
                    KeyCode::PageUp => self.first.saturating_sub(self.page),
                    KeyCode::Home => 0,
                    KeyCode::End => self.sheet.nodes.len(),
                    _ => self.first,
                };
            }
            if let Ok(sample) = samples.try_recv() {
                has_changed = true;
                self.fault = sample.map(|sheet| self.sheet = sheet).err().map(|it| it.to_string());
            }
        }
        Ok(())
    }

    fn draw(&mut self, frame: &mut Frame) {
        // The keys get a third of the rows, and any that the nodes leave.
        let (rows, nodes) = (usize::from(frame.area().height), self.sheet.nodes.len());
        let rows = rows.saturating_sub(6);
        let keys = self.sheet.keys.as_ref().map_or(0, Vec::len);
        self.page = nodes.min(rows - keys.min(rows / 3)).max(1);
        self.first = self.first.min(nodes.saturating_sub(self.page));
        let [summary, _, of_nodes, _, of_keys, footer] = frame.area().layout(&Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(1),
            Constraint::Length(self.page as u16 + 1),
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ]));
        match &self.fault {
            Some(fault) => {
                let line = Line::raw(format!("out of date: {}", printable(fault)));
                frame.render_widget(line.red().bold(), summary);
            }
            None => frame.render_widget(Line::raw(&self.sheet.summary).bold(), summary),
        }
        self.draw_nodes(frame, of_nodes);
        self.draw_keys(frame, of_keys);
        let (from, to) = (self.first + 1, self.first + self.page);
        let scroll = format!("nodes {from} to {to} of {nodes}; arrows and PgDn scroll, ");
        let hint = format!("{}q quits", if self.page < nodes { &scroll } else { "" });
        frame.render_widget(Line::raw(hint).dim(), footer);
    }

    fn draw_nodes(&self, frame: &mut Frame, area: Rect) {
        let mut widths = NODE_COLUMNS.map(str::len);
        widths[1] = STATE_CELLS;
        let others: usize = widths[1..].iter().map(|width| width + 1).sum();
        let names = self.sheet.nodes.iter().map(|(_, cells)| cells[0].len() + 1);
        let room = usize::from(area.width).saturating_sub(others).max(NAME_CELLS_MIN);
        widths[0] = names.fold(widths[0], usize::max).min(room);
        let rows = self.sheet.nodes[self.first..].iter().take(self.page).map(|(state, cells)| {
            let mut cells = cells.clone();
            cells[0] = shortened(&cells[0], widths[0]);
            Row::new(cells).style(match state {
                State::Ready => Style::new(),
                State::Drained => Style::new().dim(),
                State::Shedding => Style::new().yellow(),
                State::Silent | State::Sick | State::Unready => Style::new().red(),
            })
        });
        frame.render_widget(table(NODE_COLUMNS, widths, rows, area), area);
    }

    fn draw_keys(&self, frame: &mut Frame, area: Rect) {
        let keys = match &self.sheet.keys {
            Ok(keys) => keys,
            Err(why) => return frame.render_widget(Line::raw(*why).dim(), area),
        };
        let mut widths = KEY_COLUMNS.map(str::len);
        let names = keys.iter().map(|(_, cells)| cells[2].len());
        widths[2] = names.fold(widths[2], usize::max).min(usize::from(area.width) / 4);
        let others: usize = widths[..3].iter().map(|width| width + 1).sum();
        widths[3] = usize::from(area.width).saturating_sub(others).max(1);
        let rows = keys.iter().map(|(is_too_hot, cells)| {
            let mut cells = cells.clone();
            cells[2] = shortened(&cells[2], widths[2]);
            cells[3] = console::truncate_str(&cells[3], widths[3], "…").into();
            Row::new(cells).style(if *is_too_hot { Style::new().red() } else { Style::new() })
        });
        frame.render_widget(table(KEY_COLUMNS, widths, rows, area), area);
    }
}

/// With the columns that fit whole, since a figure that is cut off reads as another.
fn table<'a, const N: usize>(
    headings: [&'a str; N],
    widths: [usize; N],
    rows: impl Iterator<Item = Row<'a>>,
    area: Rect,
) -> Table<'a> {
    let fitting = widths.into_iter().scan(area.width + 1, |left, width| {
        *left = left.checked_sub(width as u16 + 1)?;
        Some(width as u16)
    });
    Table::new(rows, fitting).header(Row::new(headings).reversed())
}

/// Cuts the middle out, since nodes' names tend to differ at one end or the other.
fn shortened(name: &str, cells: usize) -> String {
    let (length, kept) = (name.chars().count(), cells.saturating_sub(1));
    if length <= cells {
        return name.into();
    }
    let (head, tail) = (name.chars().take(kept / 2), name.chars().skip(length - kept.div_ceil(2)));
    head.chain(['…']).chain(tail).collect()
}
