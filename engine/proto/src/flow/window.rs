//! How many bytes may be unconfirmed: more while they arrive, and fewer after a loss.

use crate::limits::flow::{
    WINDOW_BYTES_FIRST, WINDOW_BYTES_MAX, WINDOW_BYTES_MIN, WINDOW_STEP_BYTES,
};

pub(super) struct CongestionWindow {
    bytes: usize,
    /// Losses before this offset have been answered already. There is none until the first.
    answered_until: Option<u64>,
}

impl Default for CongestionWindow {
    fn default() -> CongestionWindow {
        CongestionWindow { bytes: WINDOW_BYTES_FIRST, answered_until: None }
    }
}

impl CongestionWindow {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Of the bytes `in_flight`, some are `confirmed`. A window that is hardly used proves nothing.
    #[inline]
    pub fn grow(&mut self, in_flight: usize, confirmed: usize) {
        if 2 * in_flight >= self.bytes {
            let more = match self.answered_until {
                None => confirmed,
                Some(_) => (confirmed * WINDOW_STEP_BYTES).div_ceil(self.bytes),
            };
            self.bytes = WINDOW_BYTES_MAX.min(self.bytes + more);
        }
    }

    /// Bytes before `lost_until` are missing. All that was `sent` by now counts as one loss.
    pub fn shrink(&mut self, lost_until: u64, sent: u64) {
        if self.answered_until.is_none_or(|answered| lost_until > answered) {
            self.bytes = WINDOW_BYTES_MIN.max(self.bytes * 7 / 10);
            self.answered_until = Some(sent);
        }
    }
}
