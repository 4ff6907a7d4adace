//! The whole ring in pages. A snapshot shares with the last all those that no change has touched.

use std::{
    ops::{Range as Indexes, RangeInclusive},
    sync::Arc,
};

use super::page::{Owner, Page, SLOT_BITS, spans};
use crate::{Id, Peer, Range, Span};

/// Pages are cut for at most this many owners each.
const OWNERS_A_PAGE: usize = 128;
/// They stay as they are for this many, so that a cluster near a threshold is not cut anew each time.
const OWNERS_A_PAGE_KEPT: RangeInclusive<usize> = 48..=176;

/// Equal pages over the keys that share a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The lowest of those keys.
    base: u64,
    /// A slot spans 2^`shift` prefixes.
    shift: u32,
    pages: usize,
}

impl Grid {
    /// The whole ring on one page.
    pub const SINGLE: Grid = Grid { base: 0, shift: u64::BITS - SLOT_BITS, pages: 1 };

    /// A grid for so many `owners` in an aligned `region`: the `last` one, if that will do.
    pub fn new(region: Range, owners: usize, last: Option<Grid>) -> Grid {
        let region_bits = region.start.shared_prefix(region.last());
        let cut = |pages: usize| {
            let shift = (u64::BITS - SLOT_BITS).checked_sub(region_bits + pages.ilog2())?;
            (pages > 1).then_some(Grid { base: region.start.prefix(), shift, pages })
        };
        let will_do = |last: &Grid| {
            OWNERS_A_PAGE_KEPT.contains(&(owners / last.pages))
                && cut(last.pages).unwrap_or(Grid::SINGLE) == *last
        };
        let fitting = || cut(owners.div_ceil(OWNERS_A_PAGE).next_power_of_two());
        last.filter(will_do).or_else(fitting).unwrap_or(Grid::SINGLE)
    }

    pub fn pages(self) -> usize {
        self.pages
    }

    /// The pages that `range` touches.
    pub fn pages_of(self, range: Range) -> impl Iterator<Item = usize> {
        let all = self.span(0..self.pages);
        let clipped = spans(range).filter_map(move |span| span.overlap(all));
        let page = move |id: Id| (self.slot(id.prefix()) >> SLOT_BITS) as usize;
        clipped.flat_map(move |span| page(span.first)..=page(span.last))
    }

    #[inline]
    fn slot(self, prefix: u64) -> u64 {
        prefix.wrapping_sub(self.base) >> self.shift
    }

    fn span(self, pages: Indexes<usize>) -> Span {
        let edge = |page: usize| {
            let offset = (page as u64).unbounded_shl(self.shift + SLOT_BITS);
            Id::from_prefix(self.base.wrapping_add(offset))
        };
        Span { first: edge(pages.start), last: edge(pages.end) - Id::ONE }
    }
}

#[derive(Debug)]
pub struct Pages {
    grid: Grid,
    pages: Box<[Arc<Page>]>,
    /// The keys before and after the grid, where few owners are known.
    rims: Box<[Page]>,
}

impl Pages {
    /// Takes the `earlier` pages, on the same grid, that none of the `changed` ranges touches. For
    /// the rest it asks for the routes over a range, of which earlier ones win.
    pub fn new<'a>(
        grid: Grid,
        earlier: Option<(&Pages, Vec<Range>)>,
        routes_over: impl Fn(Range) -> Vec<(Range, Owner<'a>)>,
    ) -> Pages {
        let build = |span: Span| Page::new(span, grid.shift, routes_over(span.range()).into_iter());
        let mut kept = vec![None; grid.pages];
        if let Some((earlier, changed)) = earlier {
            debug_assert_eq!(earlier.grid, grid);
            kept = earlier.pages.iter().map(Some).collect();
            changed
                .into_iter()
                .flat_map(|range| grid.pages_of(range))
                .for_each(|at| kept[at] = None);
        }
        let pages = kept.into_iter().enumerate().map(|(at, kept)| {
            kept.cloned().unwrap_or_else(|| Arc::new(build(grid.span(at..at + 1))))
        });
        let inside = grid.span(0..grid.pages);
        let outside = Range::new(inside.last + Id::ONE, inside.first);
        let rims = spans(outside).filter(|_| !outside.is_whole()).map(build);
        Pages { grid, pages: pages.collect(), rims: rims.collect() }
    }

    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// How many of these pages `other` has too.
    pub fn shared_with(&self, other: &Pages) -> usize {
        self.pages.iter().zip(&other.pages).filter(|(a, b)| Arc::ptr_eq(a, b)).count()
    }

    /// The other node that owns the keys with this `prefix`, where that is quick to tell.
    #[inline]
    pub fn glance(&self, prefix: u64) -> Option<&Peer> {
        let slot = self.grid.slot(prefix);
        self.pages.get((slot >> SLOT_BITS) as usize)?.glance(slot as usize, prefix)
    }

    /// The owner of `key`, and its keys around that on the same page.
    pub fn search(&self, key: Id) -> (Span, Owner<'_>) {
        let page = self.pages.get((self.grid.slot(key.prefix()) >> SLOT_BITS) as usize);
        let rim = || self.rims.iter().find(|rim| rim.holds(key)).expect("rims hold all the rest");
        page.map_or_else(rim, Arc::as_ref).search(key)
    }

    /// The owner of `key`, and its unbroken range around that.
    pub fn range_at(&self, key: Id) -> (Range, Owner<'_>) {
        let (Span { mut first, mut last }, owner) = self.search(key);
        let more = |at: Id| Some(self.search(at)).filter(|found| found.1 == owner).map(|it| it.0);
        while let Some(after) = more(last + Id::ONE) {
            if after.first == first {
                return (Range::WHOLE, owner);
            }
            last = after.last;
        }
        while let Some(before) = more(first - Id::ONE) {
            first = before.first;
        }
        (Range::new(first, last + Id::ONE), owner)
    }
}
