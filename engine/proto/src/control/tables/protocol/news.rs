//! The events that change what tables know about a node (E1).

use std::sync::Arc;

pub(crate) use crate::snapshot::is_sound;
pub use crate::snapshot::{Condition, Digest, Life, Listing, Role};
use crate::{Id, Point};

/// News of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// It has left or crashed. This outranks every other event of the same life, so a detector
    /// need not have heard of the node's last move.
    Gone {
        /// The node.
        id: Id,
        /// The life that has ended.
        life: Life,
    },
    /// It is online.
    Online(Arc<Listing>),
    /// Its range starts elsewhere. The node is one of the first after `start`.
    Moved {
        /// A hash of the node's ID, session and life.
        tag: Digest,
        /// The new start.
        start: Point,
        /// The new count of moves.
        moves: u32,
    },
}

impl News {
    /// The event that ends the life of `entry`.
    pub(crate) fn end_of(entry: &Listing) -> News {
        News::Gone { id: entry.peer.id, life: entry.life }
    }

    pub(crate) fn is_move(&self) -> bool {
        matches!(self, News::Moved { .. })
    }
}
