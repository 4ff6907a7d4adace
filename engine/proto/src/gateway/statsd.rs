//! Splits StatsD datagrams into lines, and finds where each belongs.
//!
//! A line is placed by its metric's name alone. One server ignores tags where another tells series
//! apart by them, and a third sorts them first; with every tagged form of a name on one node, each
//! of them sees whole series.

use fearless_simd::{Level, dispatch, prelude::*, u8x16};
use memchr::memchr;

use crate::Id;

/// What may end a name: a value follows a colon, Influx tags a comma, Graphite tags a semicolon.
const SEPARATORS: [u8; 3] = *b":,;";

/// A vector that every CPU has, so the search is inlined. Wider ones measured no faster.
const BLOCK_BYTES: usize = 16;

/// Each line of `datagram` with the ID of its [`key`]. Blank lines are skipped, and a line comes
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
            let key = match line.get(..name_end - start) {
                // A metric with no blank around its name, for which `key` would say the same.
                Some(name @ [.., last]) if first != b'_' && first.min(*last) > b' ' => name,
                _ if line.trim_ascii_start().is_empty() => continue,
                _ => key(line),
            };
            return Some((Id::of_key(key), line));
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
    let [colon, comma, semicolon] = SEPARATORS;
    let separators = block.simd_eq(colon) | block.simd_eq(comma) | block.simd_eq(semicolon);
    (separators.to_bitmask() >> (start - at), block.simd_eq(b'\n').to_bitmask() >> (start - at))
}

/// What places a line: the name of a metric without its tags, the name of a DogStatsD service
/// check, or the title of a DogStatsD event.
pub fn key(line: &[u8]) -> &[u8] {
    let line = line.trim_ascii_start();
    let before_bar = |text| before(memchr(b'|', text), text);
    match line {
        [b'_', b's', b'c', b'|', check @ ..] => before_bar(check),
        // Clients disagree on whether the lengths count bytes or characters, so they are not used.
        [b'_', b'e', b'{', event @ ..] => {
            before_bar(memchr(b':', event).map_or(event, |colon| &event[colon + 1..]))
        }
        _ => before(line.iter().position(|byte| SEPARATORS.contains(byte)), line),
    }
}

#[inline]
fn before(end: Option<usize>, text: &[u8]) -> &[u8] {
    text[..end.unwrap_or(text.len())].trim_ascii_end()
}
