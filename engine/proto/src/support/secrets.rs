//! Numbers that nobody can guess.

pub(crate) struct Secrets {
    source: blake3::OutputReader,
    stock: [u8; 512],
    used: usize,
}

impl Secrets {
    /// Each `purpose` gives other numbers.
    pub fn new(secret: &[u8; 32], purpose: &[u8]) -> Secrets {
        let source = blake3::Hasher::new_keyed(secret).update(purpose).finalize_xof();
        Secrets { source, stock: [0; _], used: usize::MAX }
    }

    pub fn draw(&mut self) -> u64 {
        if self.used >= self.stock.len() / 8 {
            self.source.fill(&mut self.stock);
            self.used = 0;
        }
        self.used += 1;
        u64::from_le_bytes(self.stock.as_chunks().0[self.used - 1])
    }
}
