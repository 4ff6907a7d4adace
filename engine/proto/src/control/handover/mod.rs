//! M1: one move of one range, be it to a joiner, to a neighbour, or to a leaver's heirs.
//!
//! ```text
//! idle --begin--> draining --drained--> transferring --release--> idle
//!                    `--abandon--> idle
//! ```

use crate::{Name, Peer, Range, Session};

/// Who gets the keys.
#[derive(Clone, Debug, PartialEq)]
pub enum Taker {
    /// A node that is not yet a leaf.
    Joiner(Peer, Name),
    /// An adjacent node.
    Neighbour(Peer),
    /// Both adjacent nodes, since this one leaves.
    Heirs,
}

/// The keys that move, and where to.
#[derive(Clone, Debug)]
pub struct Move {
    pub taker: Taker,
    pub give: Range,
    /// The intent afterwards.
    pub keep: Option<Range>,
}

/// The one move that a node has under way.
#[derive(Debug, Default)]
pub struct Handover {
    current: Option<Move>,
    /// The transfer's number once it is sent. Until then the shards are draining.
    sent: Option<u64>,
    changes: u64,
}

impl Handover {
    /// Starts to drain all of `intent` but `keep`, if that is anything.
    pub fn begin(&mut self, intent: Range, keep: Option<Range>, taker: Taker) {
        debug_assert!(self.sent.is_none() && self.taker().is_none(), "one move at a time");
        debug_assert_eq!(keep.is_none(), taker == Taker::Heirs);
        if let Some(give) = keep.map_or(Some(intent), |keep| intent.without(keep).next()) {
            self.changes += u64::from(keep.is_some());
            self.current = Some(Move { taker, give, keep });
        }
    }

    /// Drains the range of a node that is `leaving`, once no other move is under way.
    pub fn set_leaving(&mut self, leaving: Option<Range>) {
        if self.sent.is_none() && self.taker().is_none() {
            self.current = None;
            leaving.into_iter().for_each(|intent| self.begin(intent, None, Taker::Heirs));
        }
    }

    /// What the move was planned from has changed, so it is off unless somebody has been told.
    pub fn abandon(&mut self) {
        if self.is_cutting() {
            self.release();
        }
    }

    /// No handler runs for the keys any more, and their lease is given back: they go, for good.
    pub fn drained(&mut self, number: u64) -> Option<Move> {
        let drained = self.draining()?.clone();
        self.sent = Some(number);
        Some(drained)
    }

    /// Ends the move, and lets the messages go that waited for it.
    pub fn release(&mut self) {
        self.changes += u64::from(self.current.take().is_some());
        self.sent = None;
    }

    pub fn current(&self) -> Option<&Move> {
        self.current.as_ref()
    }

    pub fn draining(&self) -> Option<&Move> {
        self.current().filter(|_| self.sent.is_none())
    }

    /// Whether a part of the range is draining, so that its edges must stay where they are.
    pub fn is_cutting(&self) -> bool {
        self.draining().is_some_and(|draining| draining.keep.is_some())
    }

    /// The taker, if there is just one.
    pub fn taker(&self) -> Option<Peer> {
        match self.current()?.taker {
            Taker::Joiner(peer, _) | Taker::Neighbour(peer) => Some(peer),
            Taker::Heirs => None,
        }
    }

    /// That taker and its transfer's number, once the transfer is sent.
    pub fn awaited(&self) -> Option<(Peer, u64)> {
        self.taker().zip(self.sent)
    }

    /// Whether that is this taker, and this number.
    pub fn awaits(&self, taker: Session, number: u64) -> bool {
        self.awaited().is_some_and(|(peer, sent)| (peer.session, sent) == (taker, number))
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }
}

#[test]
fn a_move_can_be_called_off_only_until_it_has_drained() {
    for has_drained in [false, true] {
        let mut handover = Handover::default();
        handover.set_leaving(Some(Range::WHOLE));
        assert!(!has_drained || handover.drained(1).is_some());
        handover.set_leaving(None);
        assert_eq!(handover.current().is_some(), has_drained);
        assert!(handover.drained(2).is_none());
    }
}
