//! What a sending thread needs of whatever it loads.

use std::time::Duration;

use crate::{Error, books::Books, report::Tally};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// Nanoseconds from the start of the run.
    pub due: u64,
    pub key: u32,
    /// Chooses its payload.
    pub variant: u32,
}

/// Each request that it is given ends once, in the books.
pub(crate) trait Target {
    /// How many requests are worth sending at once.
    fn burst(&self) -> u64;
    /// The size of the receive buffer, as the kernel counts it.
    fn buffer_bytes(&self) -> usize;
    /// Sends these requests together. With none, it still does what is due.
    fn send(
        &mut self,
        requests: impl Iterator<Item = Request>,
        books: &mut Books<'_>,
    ) -> Result<(), Error>;
    /// Reads without waiting, and returns whether anything came.
    fn receive(&mut self, books: &mut Books<'_>) -> Result<bool, Error>;
    /// How many requests a window must count as under way.
    fn in_flight(&self) -> u64;
    /// Waits until something comes or is due, for at most `time`.
    fn wait(&mut self, time: Duration) -> Result<(), Error>;
    /// Enters the datagrams that it has sent, and those that its socket has dropped.
    fn count_datagrams(&mut self, tally: &mut Tally);
}
