//! Splits StatsD datagrams into lines, and finds where each belongs.
//!
//! A line is placed by its metric's name alone. One server ignores tags where another tells series
//! apart by them, and a third sorts them first; with every tagged form of a name on one node, each
//! of them sees whole series.

use memchr::{memchr, memchr3};

use crate::Id;

/// Each line of `datagram` with the ID of its [`key`]. Blank lines are skipped, and a line comes
/// without its `\n` or `\r\n`.
#[inline]
pub fn lines(datagram: &[u8]) -> impl Iterator<Item = (Id, &[u8])> {
    let mut rest = datagram;
    std::iter::from_fn(move || {
        while !rest.is_empty() {
            let (line, tail) = rest.split_at(memchr(b'\n', rest).unwrap_or(rest.len()));
            rest = tail.get(1..).unwrap_or_default();
            if !line.trim_ascii_start().is_empty() {
                let line = line.strip_suffix(b"\r").unwrap_or(line);
                return Some((Id::of_key(key(line)), line));
            }
        }
        None
    })
}

/// What places a line: the name of a metric without its tags, the name of a DogStatsD service
/// check, or the title of a DogStatsD event.
#[inline]
pub fn key(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii_start();
    let before_bar = |text| before(memchr(b'|', text), text);
    match line {
        [b'_', b's', b'c', b'|', check @ ..] => before_bar(check),
        // Clients disagree on whether the lengths count bytes or characters, so they are not used.
        [b'_', b'e', b'{', event @ ..] => {
            before_bar(memchr(b':', event).map_or(event, |colon| &event[colon + 1..]))
        }
        // A value follows a colon, Influx tags a comma, and Graphite tags a semicolon.
        _ => before(memchr3(b':', b',', b';', line), line),
    }
}

#[inline]
fn before(end: Option<usize>, text: &[u8]) -> &[u8] {
    text[..end.unwrap_or(text.len())].trim_ascii_end()
}
