//! The immutable table that shards search for each message.

use std::{cmp::Reverse, sync::Arc};

use super::{
    Life, Listing, Listings,
    page::Owner,
    pages::{Grid, Pages},
};
use crate::{Id, Name, Peer, Point, Range, Route, Session};

/// Picks the next hop towards a key whose owner is not known (T4): the candidate that shares the
/// longest prefix with `key`, and of several the numerically nearest. It must beat `me`, if given.
///
/// All nodes rank by this one order, so such hops cannot form a loop. A node's neighbour on the
/// side of the key either beats it or lies past the key, so they cannot get stuck either.
pub fn nearer<T>(
    me: Option<Id>,
    key: Id,
    candidates: impl IntoIterator<Item = (Id, T)>,
) -> Option<T> {
    let rank = |id: Id| (Reverse(id.shared_prefix(key)), id.max(key) - id.min(key));
    let (id, best) = candidates.into_iter().min_by_key(|&(id, _)| rank(id))?;
    me.is_none_or(|me| rank(id) < rank(me)).then_some(best)
}

/// Where a message goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hop<'a> {
    /// To the node that is believed to own the key.
    Owner(&'a Peer),
    /// To a node that is nearer to the key, in the sense of [`nearer`].
    Nearer(&'a Peer),
}

impl<'a> Hop<'a> {
    /// That node.
    #[inline]
    pub fn peer(self) -> &'a Peer {
        let (Hop::Owner(peer) | Hop::Nearer(peer)) = self;
        peer
    }
}

/// What a routing table gives its snapshot.
pub(crate) struct Chart<'a> {
    /// Every entry, by ID.
    pub listings: &'a Listings,
    /// The part of the ring in which the table has every node.
    pub region: Range,
    /// How many owners have known ranges there: all, or none.
    pub owners: usize,
    /// The ranges of at least those that own part of the given one. Each depends only on its
    /// owner's entry and on those of the owners beside it.
    pub ranges_over: &'a dyn Fn(Range) -> Vec<(Range, &'a Arc<Listing>)>,
}

/// An immutable routing table: the ring cut into segments, each with its presumed owner.
#[derive(Debug)]
pub struct Routes {
    pages: Pages,
    /// The entries of the node's table.
    listed: Listings,
    /// The other nodes that it was given, in ID order. They win over entries with the same IDs.
    named: Vec<Arc<Listing>>,
    /// The routes that override the table.
    near: Vec<Route>,
    /// If routes are doubted, the nodes that are not, in order.
    trusted: Option<Vec<Session>>,
    me: Peer,
    /// Whether this node owns anything. If not, it has no place from which to get nearer.
    is_member: bool,
    is_regional: bool,
}

impl Routes {
    /// Builds the table of node `me`. The routes may overlap, earlier ones winning, and may leave
    /// gaps. `contacts` are further nodes, whose ranges are not known.
    pub fn new(
        me: Peer,
        routes: impl IntoIterator<Item = Route>,
        contacts: impl IntoIterator<Item = Peer>,
    ) -> Routes {
        let routes: Vec<Route> = routes.into_iter().collect();
        let named = name(me, &routes, contacts, &Listings::default());
        let grid = Grid::new(Range::WHOLE, routes.len(), None);
        let mut by_page = vec![Vec::new(); grid.pages()];
        for route in &routes {
            let owned = (route.range, owner(me, &named, route.peer));
            grid.pages_of(route.range).for_each(|page| by_page[page].push(owned));
        }
        let routes_over = |range| grid.pages_of(range).flat_map(|at| by_page[at].clone()).collect();
        Routes {
            pages: Pages::new(grid, None, routes_over),
            listed: Listings::default(),
            is_member: routes.iter().any(|route| is_same_process(me, route.peer)),
            named,
            near: Vec::new(),
            trusted: None,
            me,
            is_regional: false,
        }
    }

    /// The same with a table's `chart` behind the `near` routes. It builds only the pages that
    /// differ from those of the `last` snapshot.
    pub(crate) fn charted(
        me: Peer,
        near: &[Route],
        contacts: impl Iterator<Item = Peer>,
        chart: Chart,
        last: Option<&Routes>,
    ) -> Routes {
        let last = last.filter(|last| last.me == me && last.listed.len() > 0);
        let grid = Grid::new(chart.region, chart.owners, last.map(|last| last.pages.grid()));
        let last = last.filter(|last| last.pages.grid() == grid && grid != Grid::SINGLE);
        let earlier = last.map(|last| (&last.pages, last.changes(near, &chart)));

        // Whoever the table has at this address is this node, or an earlier process of it.
        let contacts = contacts.filter(|peer| peer.address != me.address);
        let named = name(me, near, contacts, chart.listings);
        let routes_over = |range| {
            let listed = (chart.ranges_over)(range).into_iter();
            let listed = listed.filter(|(_, listing)| listing.peer.address != me.address);
            let near = near.iter().map(|route| (route.range, owner(me, &named, route.peer)));
            near.chain(listed.map(|(range, listing)| (range, Owner::Other(listing)))).collect()
        };
        Routes {
            pages: Pages::new(grid, earlier, routes_over),
            listed: chart.listings.clone(),
            named,
            near: near.to_vec(),
            trusted: None,
            me,
            is_member: near.iter().any(|route| is_same_process(me, route.peer)),
            is_regional: !chart.region.is_whole(),
        }
    }

    /// Has shards check that a node is still there before they send to it, unless it is one of
    /// those given by name and is `watched`.
    pub fn doubting(mut self, watched: impl Fn(&Peer) -> bool) -> Routes {
        let named = self.named.iter().map(|listing| &listing.peer);
        let mut trusted: Vec<_> = named.filter(|peer| watched(peer)).map(|it| it.session).collect();
        trusted.sort_unstable();
        if self.peers().any(|peer| trusted.binary_search(&peer.session).is_err()) {
            self.trusted = Some(trusted);
        }
        self
    }

    /// Says that the cluster is larger than this table.
    pub fn regional(self) -> Routes {
        Routes { is_regional: true, ..self }
    }

    /// About how many nodes it has, if the cluster is larger than that.
    pub fn regional_size(&self) -> Option<usize> {
        self.is_regional.then(|| self.listed.len() + self.named.len())
    }

    /// Whether any peer [is doubted](Routes::is_doubted).
    #[inline]
    pub fn has_doubts(&self) -> bool {
        self.trusted.is_some()
    }

    /// Whether `peer` may have gone without this node having heard of it.
    #[inline]
    pub fn is_doubted(&self, peer: &Peer) -> bool {
        self.trusted.as_ref().is_some_and(|trusted| trusted.binary_search(&peer.session).is_err())
    }

    /// The other ways towards `key`, should the next hop be gone: the nodes that are nearer to it
    /// than this one, the nearest first.
    ///
    /// The longest prefix is always shared by one of the two IDs around those already taken.
    pub fn detours(&self, key: Id) -> impl Iterator<Item = Hop<'_>> {
        let (mut below, mut above) = (key, Some(key));
        std::iter::from_fn(move || {
            let around = [self.last_below(below), above.and_then(|from| self.first_from(from))];
            let around = around.into_iter().flatten().map(|peer| (peer.id, peer));
            let next = nearer(self.is_member.then_some(self.me.id), key, around)?;
            match next.id < key {
                true => below = next.id,
                false => above = (next.id != Id::MAX).then(|| next.id + Id::ONE),
            }
            Some(Hop::Nearer(next))
        })
    }

    /// Every node that [`Routes::next_hop`] may name, once. Never this node.
    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        let is_named = |peer: &Peer| find(&self.named, peer).is_some();
        let listed = self.usable(self.listed.iter()).filter(move |peer| !is_named(peer));
        self.named.iter().map(|listing| &listing.peer).chain(listed)
    }

    /// Those nodes once round the ring from `id`, one for each ID.
    pub fn peers_from(&self, id: Id) -> impl Iterator<Item = &Peer> {
        let from = |id| self.first_from(id).or_else(|| self.first_from(Id::ZERO));
        std::iter::successors(from(id), move |last| {
            from(last.id + Id::ONE).filter(|next| next.id - id > last.id - id)
        })
    }

    /// The one of them that is this process. It takes a scan.
    pub fn peer_with(&self, session: Session) -> Option<&Peer> {
        let mut named = self.named.iter().map(|listing| &listing.peer);
        let listed = || self.usable(self.listed.with_session(session)).next();
        named.find(|peer| peer.session == session).or_else(listed)
    }

    /// How many pages it has, and how many of those it shares with `other`.
    pub fn pages_shared_with(&self, other: &Routes) -> (usize, usize) {
        (self.pages.grid().pages(), self.pages.shared_with(&other.pages))
    }

    /// Where a message for `key` goes. `None` if this node is itself the presumed owner, or knows
    /// of no node that is nearer.
    #[inline]
    pub fn next_hop(&self, key: Id) -> Option<Hop<'_>> {
        match self.pages.glance(key.prefix()) {
            Some(owner) => Some(Hop::Owner(owner)),
            None => self.search(key.to_bytes()),
        }
    }

    /// The presumed owner of `key`, which may be this node, and its unbroken range around `key`.
    pub fn owner(&self, key: Id) -> Option<Route> {
        let peer = match self.pages.search(key).1 {
            Owner::Unknown => return None,
            Owner::Me => self.me,
            Owner::Other(listing) => listing.peer,
        };
        Some(Route { range: self.pages.range_at(key).0, peer })
    }

    /// It takes bytes: an `Id` would be spilled on the hot path, which costs a tenth.
    #[cold]
    fn search(&self, key: [u8; Id::BYTES]) -> Option<Hop<'_>> {
        let key = Id::from_bytes(key);
        match self.pages.search(key).1 {
            Owner::Unknown => self.detours(key).next(),
            Owner::Me => None,
            Owner::Other(listing) => Some(Hop::Owner(&listing.peer)),
        }
    }

    /// Where a snapshot with these `near` routes and this `chart` may name other owners.
    fn changes(&self, near: &[Route], chart: &Chart) -> Vec<Range> {
        let changed = chart.listings.changed_since(&self.listed);
        let between_neighbours = changed.filter(|&id| chart.region.contains(id)).map(|id| {
            let round = chart.listings.within(Range::new(id, id));
            let mut others = round.filter(|(at, listing)| *at != id && listing.is_owner());
            match (others.next(), others.next_back()) {
                (Some((after, _)), Some((before, _))) => Range::new(before, after + Id::ONE),
                _ => Range::WHOLE,
            }
        });
        let overrides = self.near.iter().chain(near).filter(|_| self.near != near);
        between_neighbours.chain(overrides.map(|route| route.range)).collect()
    }

    /// The node with the lowest ID that is at least `id`.
    fn first_from(&self, id: Id) -> Option<&Peer> {
        let named = self.named.get(self.named.partition_point(|listing| listing.peer.id < id));
        let listed = self.listed.within(Range::new(id, Id::ZERO)).map(|(_, listing)| listing);
        let both = named.map(|listing| &listing.peer).into_iter().chain(self.usable(listed).next());
        both.min_by_key(|peer| peer.id)
    }

    /// The node with the highest ID below `id`.
    fn last_below(&self, id: Id) -> Option<&Peer> {
        let named = self.named[..self.named.partition_point(|listing| listing.peer.id < id)].last();
        let listed = self.listed.within(Range::new(Id::ZERO, id)).rev().map(|(_, listing)| listing);
        let listed = self.usable(listed).next().filter(|peer| peer.id < id);
        listed.into_iter().chain(named.map(|listing| &listing.peer)).max_by_key(|peer| peer.id)
    }

    /// Those entries that a message may go to.
    fn usable<'a>(
        &'a self,
        entries: impl Iterator<Item = &'a Arc<Listing>>,
    ) -> impl Iterator<Item = &'a Peer> {
        let owners = entries.filter(|listing| listing.is_owner()).map(|listing| &listing.peer);
        owners.filter(|peer| peer.address != self.me.address)
    }
}

fn is_same_process(a: Peer, b: Peer) -> bool {
    a.contact() == b.contact()
}

fn find<'a>(named: &'a [Arc<Listing>], peer: &Peer) -> Option<&'a Arc<Listing>> {
    let order = |listing: &Arc<Listing>| (listing.peer.id, listing.peer.session);
    named.binary_search_by_key(&(peer.id, peer.session), order).ok().map(|at| &named[at])
}

fn owner(me: Peer, named: &[Arc<Listing>], peer: Peer) -> Owner<'_> {
    find(named, &peer).filter(|_| !is_same_process(me, peer)).map_or(Owner::Me, Owner::Other)
}

/// An entry for each other node of `routes` and `contacts`, in order: the table's, or a bare one.
fn name(
    me: Peer,
    routes: &[Route],
    contacts: impl IntoIterator<Item = Peer>,
    listed: &Listings,
) -> Vec<Arc<Listing>> {
    let all = routes.iter().map(|route| route.peer).chain(contacts);
    let mut peers: Vec<Peer> = all.filter(|&peer| !is_same_process(me, peer)).collect();
    peers.sort_by_key(|peer| (peer.id, peer.session));
    peers.dedup_by_key(|peer| (peer.id, peer.session));
    let nameless: Name = "-".parse().expect("that is a name");
    let entry = |peer: &Peer| {
        let known = listed.get(peer.id).filter(|listing| listing.peer == *peer);
        known.cloned().unwrap_or_else(|| {
            Arc::new(Listing::new(*peer, nameless.clone(), Point(peer.id), Life::default(), 0))
        })
    };
    peers.iter().map(entry).collect()
}
