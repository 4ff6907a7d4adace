//! A bounded table of endpoints that gives up its least recently used entries.

use hashbrown::HashTable;

use crate::Endpoint;

struct TableRow<T> {
    endpoint: Endpoint,
    used: u64,
    value: T,
}

pub(crate) struct Table<T> {
    entries: HashTable<TableRow<T>>,
    bound: usize,
    /// Counts uses, in place of a clock.
    uses: u64,
    uses_at_sweep: u64,
}

/// Sessions are random and only holders of the key can add one, so a multiplication is enough.
#[inline]
pub(crate) fn hash(endpoint: Endpoint) -> u64 {
    mix(endpoint.session.0 ^ u64::from(endpoint.shard) << 32)
}

/// A hash in one multiplication, which is no defence against chosen values.
#[inline]
pub(crate) fn mix(value: u64) -> u64 {
    let product = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

impl<T> Table<T> {
    pub fn new(bound: usize) -> Table<T> {
        Table { entries: HashTable::new(), bound, uses: 0, uses_at_sweep: 0 }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Finds an entry without marking it as used.
    pub fn peek(&self, endpoint: Endpoint) -> Option<&T> {
        let entry = self.entries.find(hash(endpoint), |entry| entry.endpoint == endpoint)?;
        Some(&entry.value)
    }

    /// Finds an entry and marks it as used.
    #[inline]
    pub fn get(&mut self, endpoint: Endpoint) -> Option<&mut T> {
        let entry = self.entries.find_mut(hash(endpoint), |entry| entry.endpoint == endpoint)?;
        self.uses += 1;
        entry.used = self.uses;
        Some(&mut entry.value)
    }

    pub fn remove(&mut self, endpoint: Endpoint) -> Option<T> {
        let found = self.entries.find_entry(hash(endpoint), |entry| entry.endpoint == endpoint);
        Some(found.ok()?.remove().0.value)
    }

    /// Finds an entry, or adds the one that `make` gives, and marks it as used.
    pub fn get_or(&mut self, endpoint: Endpoint, make: impl FnOnce() -> T) -> &mut T {
        if self.peek(endpoint).is_none() {
            self.insert(endpoint, make(), |_, _| {});
        }
        self.get(endpoint).expect("it is there now")
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= self.bound
    }

    /// Adds an endpoint that is not in the table. A full table first evicts its older half.
    pub fn insert(&mut self, endpoint: Endpoint, value: T, evict: impl FnMut(Endpoint, T)) {
        if self.is_full() {
            let mut uses: Vec<u64> = self.entries.iter().map(|entry| entry.used).collect();
            let median = *uses.select_nth_unstable((self.entries.len() - 1) / 2).1;
            self.evict_through(median, evict);
        }
        self.uses += 1;
        let entry = TableRow { endpoint, used: self.uses, value };
        self.entries.insert_unique(hash(endpoint), entry, |entry| hash(entry.endpoint));
    }

    /// Evicts what has not been used since the last sweep.
    pub fn sweep(&mut self, evict: impl FnMut(Endpoint, T)) {
        self.evict_through(self.uses_at_sweep, evict);
        self.uses_at_sweep = self.uses;
        if self.entries.len() * 8 < self.entries.capacity() {
            self.entries.shrink_to_fit(|entry| hash(entry.endpoint));
        }
    }

    fn evict_through(&mut self, used: u64, mut evict: impl FnMut(Endpoint, T)) {
        for entry in self.entries.extract_if(|entry| entry.used <= used) {
            evict(entry.endpoint, entry.value);
        }
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|entry| &mut entry.value)
    }
}
