//! What the fence layer sends.

use std::net::SocketAddr;

use super::{Ballot, Roster, RosterNumber, Seat};
use crate::{
    Epoch, Incarnation, Keys, Session,
    wire::form::{Wire, fields, kinds, via},
};

/// A message of the fence layer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaseMessage {
    /// The sender. Answers go to this address, since a NAT may have rewritten the datagram's.
    pub sender: Seat,
    /// The sender's roster. Claims, grants and votes count only between nodes on the same one.
    pub roster: RosterNumber,
    /// The rest.
    pub body: LeaseBody,
}

/// What a [`LeaseMessage`] says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LeaseBody {
    /// Asks a seat for keys.
    Claim(Claim),
    /// Answers a claim.
    Grant(Grant),
    /// The sender's roster, which is decided.
    Roster(Roster),
    /// The sender has an older roster, and wants the receiver's.
    Behind,
    /// Opens a ballot on the next roster. It also goes to the node that is to be seated.
    Prepare(Ballot),
    /// The sender will accept nothing under a lower ballot.
    Promise(Promise),
    /// Proposes the next roster.
    Accept(Ballot, Roster),
    /// The sender has stored the proposal.
    Accepted(Ballot),
    /// The sender has promised this higher ballot.
    Outbid(Ballot),
    /// Every key must move to an epoch above this.
    Lift(Epoch),
    /// A recovery asks who is there.
    RollCall,
    /// Answers a roll call. The sender has stored the roster that the message names.
    Present {
        /// The sender runs a recovery of its own.
        recovering: bool,
    },
}

/// Replaces all that a process holds at a seat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    /// The claimant.
    pub incarnation: Incarnation,
    /// Rises with each of its claims.
    pub seq: u64,
    /// What it wants.
    pub keys: Keys,
    /// The highest epoch that it has picked.
    pub top: Epoch,
    /// It has heard that all epochs must be above this.
    pub floor: Epoch,
    /// It could take a seat now.
    pub eligible: bool,
    /// It is about to exit.
    pub leaving: bool,
}

/// One seat's answer to a claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    /// The claimant.
    pub incarnation: Incarnation,
    /// Its claim.
    pub seq: u64,
    /// The keys granted, unless that is all of them.
    pub only: Option<Keys>,
    /// The highest epoch that the seat has recorded.
    pub high: Epoch,
    /// Some holders of the keys that were refused.
    pub rivals: Vec<(SocketAddr, Session)>,
}

/// A seat's answer to [`LeaseBody::Prepare`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Promise {
    /// The ballot promised.
    pub ballot: Ballot,
    /// The last proposal that the seat accepted.
    pub accepted: Option<(Ballot, Roster)>,
    /// The highest epoch that the seat has recorded.
    pub high: Epoch,
    /// One bit for each seat of the roster that has answered the sender in the last few seconds.
    pub heard: u8,
}

via!(Wire: Seat as ([u8; 8], SocketAddr), |seat| (seat.disk.to_le_bytes(), seat.address),
    |(disk, address)| Some(Seat { disk: u64::from_le_bytes(disk), address }));
fields!(Wire, Fixed: RosterNumber { generation, version } Ballot { round, proposer });
fields! { Wire, Open:
    LeaseMessage { sender, roster, body }
    Roster { number, seats, floor }
    Claim { incarnation, seq, keys, top, floor, eligible, leaving }
    Grant { incarnation, seq, only, high, rivals }
    Promise { ballot, accepted, high, heard }
}
kinds! { Open:
    LeaseBody {
        0 Claim(claim), 1 Grant(grant), 2 Roster(roster), 3 Behind, 4 Prepare(ballot),
        5 Promise(promise), 6 Accept(ballot, roster), 7 Accepted(ballot), 8 Outbid(ballot),
        9 Lift(epoch), 10 RollCall, 11 Present { recovering },
    }
}
