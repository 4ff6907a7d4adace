//! A full table of nodes that exist only as events, each of which lives three hours on average.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use ringway_proto::{
    Id, Member, Peer, Point, Range, Session, Time,
    control::tables::{Life, Listing, News, TableConfig, TableMessage, Tables, Wave},
};

/// The entries of a table that has the default memory.
pub const NODES: usize = 65_536;
const LIFETIME: Duration = Duration::from_secs(3 * 3600);
const FIRST_LIFE: Life = Life { starts: 1, returns: 0 };

pub struct Population {
    /// The table of one node that has heard of every change.
    pub tables: Tables,
    pub me: Peer,
    /// The nodes that come and go.
    online: BTreeMap<Id, Arc<Listing>>,
    staying: Vec<Arc<Listing>>,
    /// None of them lies here.
    reserved: Range,
    port: u16,
    joins: u32,
    is_short: bool,
    next_change: Time,
    rng: fastrand::Rng,
}

impl Population {
    /// `run` are neighbours that stay, in order, and the table is the second's. One place is kept
    /// free among them. The others have loopback addresses with their port.
    pub fn new(run: &[Member]) -> Population {
        let config = TableConfig { budget: u32::MAX, ..TableConfig::default() };
        let (me, last) = (&run[1], &run[run.len() - 1]);
        let mut population = Population {
            tables: Tables::new(Time::ZERO, config, 1, None),
            me: me.peer,
            online: BTreeMap::new(),
            staying: run.iter().map(listing).collect(),
            reserved: Range::new(run[0].peer.id, last.peer.id),
            port: me.peer.address.port(),
            joins: 0,
            is_short: false,
            next_change: Time::NEVER,
            rng: fastrand::Rng::with_seed(1),
        };
        population.tables.set_leaves(Time::ZERO, &[run[0].clone(), run[2].clone()]);
        population.tables.join(Time::ZERO, me.clone(), 1, None);
        let others = run.iter().filter(|member| member.peer != me.peer);
        population.hear(Time::ZERO, others.map(|member| News::Online(listing(member))).collect());
        (run.len() + 1..NODES).for_each(|_| drop(population.join()));
        let online = population.online.values().cloned().map(News::Online).collect();
        population.hear(Time::ZERO, online);
        population
    }

    /// What the node at `address` says of itself, unless it has gone.
    pub fn entry_at(&self, address: SocketAddr) -> Option<&Arc<Listing>> {
        self.staying.iter().chain(self.online.values()).find(|entry| entry.peer.address == address)
    }

    /// The first of those that come and go after `id`.
    pub fn near(&self, id: Id) -> Peer {
        self.after(id).peer
    }

    /// The leave of a node that nobody knew.
    pub fn stranger_gone(&mut self) -> News {
        News::Gone { id: Id::random(&mut self.rng), life: FIRST_LIFE }
    }

    /// The events that are due by `now`, which the table has then heard. Leaves and joins take
    /// turns, and each moves the start of the next node's range.
    pub fn changes(&mut self, now: Time) -> Arc<[News]> {
        let mut events = Vec::new();
        self.next_change = if self.next_change == Time::NEVER { now } else { self.next_change };
        while self.next_change <= now {
            let pause = -(1.0 - self.rng.f64()).ln() / (2 * NODES) as f64;
            self.next_change = self.next_change + LIFETIME.mul_f64(pause);
            self.is_short = !self.is_short;
            events.extend(if self.is_short { self.leave() } else { self.join() });
        }
        let events: Arc<[News]> = events.into();
        self.hear(now, events.clone());
        events
    }

    pub fn hear(&mut self, now: Time, events: Arc<[News]>) {
        let wave = Wave { ring: 0, turn: 0, is_of_a_storm: false, events };
        self.tables.handle(now, self.me.contact(), TableMessage::Wave(wave));
        while self.tables.poll_event().is_some() {}
    }

    fn join(&mut self) -> Vec<News> {
        let mut ids = std::iter::repeat_with(|| Id::random(&mut self.rng));
        let id = ids.find(|&id| !self.reserved.contains(id)).expect("there is no end of IDs");
        self.joins += 1;
        let address =
            (Ipv4Addr::from_bits(127 << 24 | 2 << 16).to_bits() + self.joins).to_be_bytes();
        let (session, address) = (Session(self.rng.u64(..)), (address, self.port).into());
        let peer = Peer { id, session, address, shards: 1 };
        let name = format!("node-{}", self.joins).parse().expect("that is a name");
        let entry = listing(&Member { peer, name, range: Range::new(self.start_of(id), id) });
        self.online.insert(id, entry.clone());
        vec![News::Online(entry), self.move_next(id)]
    }

    fn leave(&mut self) -> Vec<News> {
        let anywhere = Id::random(&mut self.rng);
        let id = self.near(anywhere).id;
        self.online.remove(&id);
        vec![News::Gone { id, life: FIRST_LIFE }, self.move_next(id)]
    }

    fn move_next(&mut self, id: Id) -> News {
        let old = self.after(id);
        let (start, moves) = (Point(self.start_of(old.peer.id)), old.moves + 1);
        let new = Listing { start, moves, ..Listing::clone(old) };
        let moved = News::Moved { tag: new.tag(), start, moves };
        self.online.insert(new.peer.id, new.into());
        moved
    }

    fn after(&self, id: Id) -> &Arc<Listing> {
        let mut round = self.online.range(id + Id::ONE..).chain(&self.online);
        round.next().expect("the population is never empty").1
    }

    /// Half way from the node before, but never among those that stay.
    fn start_of(&self, id: Id) -> Id {
        let before = self.online.range(..id).next_back().or(self.online.last_key_value());
        let before = before.map_or(self.reserved.end, |(&before, _)| before);
        let is_first = id - self.reserved.end < id - before;
        if is_first { self.reserved.end } else { before }.boundary(id)
    }
}

/// The first entry of `member`.
fn listing(member: &Member) -> Arc<Listing> {
    Listing::new(member.peer, member.name.clone(), Point(member.range.start), FIRST_LIFE, 0).into()
}
