//! One walk over the keys that a handler has state for.

use crate::Id;

#[derive(Default)]
pub(super) struct Scan {
    /// Which arrangement of applications the cursor is from.
    pub generation: u64,
    /// The request for the next page, while an application owes it.
    pub asked: Option<u64>,
    cursor: u64,
    is_on_last_page: bool,
    /// The wanted keys of the page, each after its length.
    page: Vec<u8>,
    read: usize,
}

impl Scan {
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// Starts again if the cursor is from another `generation`.
    pub fn follow(&mut self, generation: u64) {
        if std::mem::replace(&mut self.generation, generation) != generation {
            (self.cursor, self.asked) = (0, None);
        }
    }

    /// Takes the page that `list` shows, which returns the next cursor. Keeps the keys that are
    /// `wanted`, and returns how many there were in all.
    pub fn turn_page(
        &mut self,
        wanted: impl Fn(Id) -> bool,
        list: impl FnOnce(&mut dyn FnMut(&[u8])) -> u64,
    ) -> usize {
        self.page.clear();
        let mut seen = 0;
        self.cursor = list(&mut |key| {
            seen += 1;
            if let Some(length) = u8::try_from(key.len()).ok().filter(|_| wanted(Id::of_key(key))) {
                self.page.push(length);
                self.page.extend_from_slice(key);
            }
        });
        (self.read, self.asked, self.is_on_last_page) = (0, None, self.cursor == 0);
        seen
    }

    pub fn next_key(&mut self) -> Option<&[u8]> {
        let start = self.read + 1;
        self.read = start + usize::from(*self.page.get(self.read)?);
        Some(&self.page[start..self.read])
    }

    pub fn needs_page(&self) -> bool {
        self.read == self.page.len() && !self.is_on_last_page
    }

    pub fn is_done(&self) -> bool {
        self.read == self.page.len() && self.is_on_last_page
    }
}
