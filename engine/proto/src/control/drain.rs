//! An operator's order to hand a node's keys and seat away while it stays up.

/// How far a drain has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drain {
    /// The node still has keys, their state or a seat to hand over, or has yet to store the order.
    UnderWay,
    /// It has nothing left that another node could take.
    Done,
}

/// Why a node will not be drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DrainRefusal {
    /// It has nowhere to store the order.
    #[error("the node has not joined a cluster yet")]
    NoCluster,
    /// Every request would fail.
    #[error("no other node can take its keys; start or undrain one first")]
    LastOwner,
}
