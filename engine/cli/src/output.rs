//! Standard output, for people and for programs.

use std::{
    borrow::Cow,
    fmt::{self, Write as _},
    io::{self, BufRead, Read, Write as _},
    time::Duration,
};

use anyhow::Result;
use console::style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::limits::CONFIRMATION_BYTES_MAX;

/// Whoever read standard output has gone, which ends a command quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

/// Writes bytes to standard output at once.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// Writes one line to standard output.
pub fn line(line: impl fmt::Display) -> Result<()> {
    bytes(format!("{line}\n").as_bytes())
}

/// Writes one JSON value on one line.
pub fn json(value: &impl Serialize) -> Result<()> {
    line(printable(&serde_json::to_string(value)?))
}

/// Writes one line to standard error, if anyone is there.
pub fn note(line: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Reads the answer to a question, unless standard input has ended.
pub fn answer() -> Option<io::Result<String>> {
    io::stdin().lock().take(CONFIRMATION_BYTES_MAX).lines().next()
}

/// Writes labelled values, one under the other.
pub fn fields(fields: &[(&str, String)]) -> Result<()> {
    let width = fields.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    fields.iter().try_for_each(|(label, value)| {
        line(format_args!("{}  {}", style(format!("{label:width$}")).dim(), printable(value)))
    })
}

/// Writes rows in aligned columns under a header.
pub fn table<const N: usize>(header: [&str; N], rows: &[[String; N]]) -> Result<()> {
    let header = header.map(String::from);
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().chain([&header]).map(|row| row[column].chars().count());
        cells.max().unwrap_or(0)
    });
    let joined = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        printable(cells.collect::<Vec<_>>().join("  ").trim_end()).into_owned()
    };
    line(style(joined(&header)).dim())?;
    rows.iter().try_for_each(|row| line(joined(row)))
}

/// Escapes whatever could move a cursor, start a line or reorder text. The escapes are JSON's, so
/// compact JSON keeps its value.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        let _ = match c {
            '\n' | '\r' | '\t' => write!(escaped, "{}", c.escape_default()),
            _ if acts(c) => write!(escaped, "\\u{:04x}", u32::from(c)),
            _ => write!(escaped, "{c}"),
        };
    }
    escaped.into()
}

/// A key as text that shows every byte and cannot act on a terminal. What is not UTF-8, has no shape
/// of its own or would join the character before it is escaped.
pub fn key(key: &[u8]) -> String {
    let mut text = String::from(if key.is_empty() { "(empty)" } else { "" });
    for chunk in key.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '"' | '\'' => text.push(c),
                _ => text.extend(c.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A count with its thousands set apart.
pub fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// A count with its noun, as in "1 hop" and "2 hops".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A fraction as a percentage.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// Enough of an ID to tell it from the others.
pub fn short_id(id: &str) -> String {
    id.chars().take(8).collect()
}

/// Shows on a terminal that work of unknown length goes on, and clears itself.
pub fn spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner.with_message(message).with_finish(ProgressFinish::AndClear)
}

/// A progress bar on standard error that shows only on a terminal, and clears itself.
pub fn progress(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {elapsed}");
    let bar = ProgressBar::new(1).with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(250));
    bar.with_message(message).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_act_on_a_terminal() {
        assert_eq!(printable("café\x1b[2J\n\u{9b}\u{202e}"), r"café\u001b[2J\n\u009b\u202e");
    }

    #[test]
    fn a_key_shows_every_byte_and_none_acts() {
        let bytes =
            [b"\xff\\\x1b[2J\r\0", "\u{9b}\u{202e}\u{200d}e\u{301} 'é東京".as_bytes()].concat();
        assert_eq!(key(&bytes), r"\xff\\\u{1b}[2J\r\0\u{9b}\u{202e}\u{200d}e\u{301} 'é東京");
    }

    #[test]
    fn escaped_json_keeps_its_value() {
        let text = "a\u{7f}\u{9b}\n\u{2028}\\";
        let escaped = printable(&serde_json::to_string(text).unwrap()).into_owned();
        assert!(escaped.is_ascii());
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }
}
