//! Splits StatsD datagrams into lines, and finds where each belongs.
//!
//! A line is placed by its metric's name alone. One server ignores tags where another tells series
//! apart by them, and a third sorts them first; with every tagged form of a name on one node, each
//! of them sees whole series.

use fearless_simd::{Level, dispatch, prelude::*, u8x16};
use memchr::memchr;
use xxhash_rust::xxh3::Xxh3Default;

use crate::Id;

/// What may end a name: a value follows a colon, Influx tags a comma, Graphite tags a semicolon,
/// Librato tags a hash and SignalFx tags a bracket.
const SEPARATORS: [u8; 5] = *b":,;#[";

/// A vector that every CPU has, so the search is inlined. Wider ones measured no faster.
const BLOCK_BYTES: usize = 16;

/// Each line of `datagram` with its [`id`]. Blank lines are skipped, and a line comes
/// without its `\n` or `\r\n`.
#[inline]
pub fn lines(datagram: &[u8]) -> impl Iterator<Item = (Id, &[u8])> {
    Lines { datagram, start: 0 }
}

struct Lines<'a> {
    datagram: &'a [u8],
    start: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = (Id, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Lines { datagram, start } = *self;
            let first = *datagram.get(start)?;
            let (name_end, end) = dispatch!(Level::baseline(), simd => ends(simd, datagram, start));
            self.start = end + 1;
            let line = &datagram[start..end];
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let id = match line.split_at_checked(name_end - start) {
                // A metric with no blank around its name, for which `id` would say the same.
                Some((name @ [.., last], [separator, ..]))
                    if first != b'_' && first.min(*last) > b' ' && *separator != b'[' =>
                {
                    Id::of_key(name)
                }
                _ if line.trim_ascii_start().is_empty() => continue,
                _ => id(line),
            };
            return Some((id, line));
        }
    }
}

/// Where the first separator and the first line break are, from `start` on. Lines are so short
/// that a call of `memchr` for each would cost more than the search.
#[inline(always)]
fn ends<S: Simd>(simd: S, datagram: &[u8], mut start: usize) -> (usize, usize) {
    let mut name_end = usize::MAX;
    while start < datagram.len() {
        let (separators, breaks) = marks(simd, datagram, start);
        if separators != 0 {
            name_end = name_end.min(start + separators.trailing_zeros() as usize);
        }
        if breaks != 0 {
            return (name_end, start + breaks.trailing_zeros() as usize);
        }
        start += BLOCK_BYTES;
    }
    (name_end, datagram.len())
}

/// One bit for each separator, and one for each line break, in the block at `start`.
#[inline(always)]
fn marks<S: Simd>(simd: S, datagram: &[u8], start: usize) -> (u64, u64) {
    let Some(last) = datagram.len().checked_sub(BLOCK_BYTES) else {
        let bytes = || datagram[start..].iter().rev();
        let bits = |set: &[u8]| bytes().fold(0, |bits, b| bits << 1 | u64::from(set.contains(b)));
        return (bits(&SEPARATORS), bits(b"\n"));
    };
    // The last block overlaps the one before, which is quicker than padding it.
    let at = start.min(last);
    let block = u8x16::from_slice(simd, &datagram[at..at + BLOCK_BYTES]);
    let [colon, comma, semicolon, hash, bracket] = SEPARATORS;
    let separators = block.simd_eq(colon) | block.simd_eq(comma) | block.simd_eq(semicolon);
    let separators = separators | block.simd_eq(hash) | block.simd_eq(bracket);
    (separators.to_bitmask() >> (start - at), block.simd_eq(b'\n').to_bitmask() >> (start - at))
}

/// Where a line belongs: by the name of a metric without its tags, the name of a DogStatsD service
/// check, or the title of a DogStatsD event.
#[inline(never)]
pub fn id(line: &[u8]) -> Id {
    let line = line.trim_ascii_start();
    let before_bar = |text| Id::of_key(before(memchr(b'|', text), text));
    match line {
        [b'_', b's', b'c', b'|', check @ ..] => before_bar(check),
        // Clients disagree on whether the lengths count bytes or characters, so they are not used.
        [b'_', b'e', b'{', event @ ..] => {
            before_bar(memchr(b':', event).map_or(event, |colon| &event[colon + 1..]))
        }
        _ => metric_id(line),
    }
}

/// What people call the metric of a line.
pub fn name(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii_start();
    before(line.iter().position(|byte| SEPARATORS.contains(byte)), line)
}

/// SignalFx tags may stand anywhere in a name, which is what is left around them.
fn metric_id(line: &[u8]) -> Id {
    let separator = |text: &[u8]| text.iter().position(|byte| SEPARATORS.contains(byte));
    let end = separator(line);
    let tags = end.filter(|&end| line[end] == b'[');
    let rest = tags.and_then(|open| Some(&line[open + memchr(b']', &line[open..])? + 1..]));
    match (tags, rest.map(|rest| before(separator(rest), rest))) {
        (Some(open), Some(tail @ [_, ..])) => {
            let mut hasher = Xxh3Default::new();
            [&line[..open], tail].iter().for_each(|part| hasher.update(part));
            Id::from_parts(hasher.digest128(), 0)
        }
        _ => Id::of_key(before(end, line)),
    }
}

#[inline]
fn before(end: Option<usize>, text: &[u8]) -> &[u8] {
    text[..end.unwrap_or(text.len())].trim_ascii_end()
}
