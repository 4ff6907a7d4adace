//! What the fence layer sends.

use std::net::SocketAddr;

use super::{Arbiter, Ballot, Holding, Past, Roster, RosterNumber, Seat, Seating};
use crate::{
    Epoch, Keys, Name, Session, Timing,
    wire::form::{Wire, fields, kinds, via},
};

/// A message of the fence layer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FenceMessage {
    /// One that names its sender.
    Lease(LeaseMessage),
    /// One of the four that an idle cluster sends, which leave that to the seal.
    Renewal(RosterNumber, Renewal),
}

/// All but renewals.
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
    /// Opens a ballot on the next roster. It also goes to the nodes that are to be seated.
    Prepare(Ballot),
    /// The sender will accept nothing under a lower ballot.
    Promise(Promise),
    /// Proposes the next roster.
    Accept(Ballot, Roster),
    /// The sender has stored the proposal.
    Accepted(Ballot),
    /// The sender has promised this higher ballot.
    Outbid(Ballot),
    /// The sender will answer once its vote is on disk.
    Storing(Ballot),
    /// Every key must move to an epoch above this.
    Lift(Epoch),
    /// A recovery asks who is there.
    RollCall,
    /// Answers a roll call.
    Present(Presence),
    /// This process, whose keys border on the receiver's, has stopped renewing.
    Overdue(Session),
    /// The sender has a seat at another address, and looks for the other seats.
    Moved,
    /// The seats that have lately spoken to the sender from other addresses than the roster's.
    Whereabouts(Vec<Seat>),
}

/// Replaces all that a process holds at a seat.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    /// The claimant, and which of its claims this is.
    pub ticket: Ticket,
    /// The lease that it will take a grant for.
    pub timing: Timing,
    /// What it wants.
    pub keys: Keys,
    /// The highest epoch that it has picked.
    pub top: Epoch,
    /// It has heard that all epochs must be above this.
    pub floor: Epoch,
    /// Whether it could take a seat.
    pub stance: Stance,
    /// Its name.
    pub name: Name,
    /// Its settings.
    pub seating: Seating,
    /// For how many seconds it has run.
    pub uptime: u32,
    /// Its epochs.
    pub holding: Holding,
}

/// Names one sending of one claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    /// The claimant.
    pub holder: Session,
    /// The claim: the `seq` with which it was first sent.
    pub claim: u64,
    /// Rises with each claim and each renewal.
    pub seq: u64,
}

/// Whether a node could take a seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stance {
    /// It could now.
    Eligible,
    /// It has just started, hears no quorum, or cannot write to its disk.
    Unready,
    /// It is about to exit.
    Leaving,
}

/// One seat's answer to a claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    /// From the claim.
    pub ticket: Ticket,
    /// The keys granted, unless that is all of them.
    pub only: Option<Keys>,
    /// The highest epoch that the seat has heard of.
    pub high: Epoch,
    /// The highest that its disk covers.
    pub recorded: Epoch,
    /// For how many milliseconds the seat has given those keys to no other process.
    pub kept_millis: u64,
    /// Whether the seat has its roster on disk.
    pub has_stored: bool,
    /// Some holders of the keys that were refused.
    pub rivals: Vec<SocketAddr>,
    /// When to renew.
    pub tempo: Tempo,
    /// Who had the granted keys last, unless the claim itself says so.
    pub pasts: Vec<Past>,
}

/// What lets nodes renew in step. Safety owes nothing to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tempo {
    /// A clock that the seats keep roughly alike, in milliseconds.
    pub clock: u64,
    /// The nodes renew in two to this power groups.
    pub crowd: u8,
}

/// The four steps of a renewal (N9, A7).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Renewal {
    /// From a holder to one seat: the same claim again.
    Ask {
        /// As in [`Ticket`].
        claim: u64,
        /// As in [`Ticket`].
        seq: u64,
    },
    /// From that seat to every seat.
    Batch {
        /// Names the batch.
        id: u32,
        /// The renewals.
        tickets: Vec<Ticket>,
    },
    /// A seat's answer to a batch.
    Vouch {
        /// The batch.
        id: u32,
        /// The seat's places in the roster, one bit for each.
        places: u16,
        /// Where in the batch the renewals are that it has refused. It has granted the others.
        refused: Vec<u8>,
    },
    /// From the relaying seat to the holder.
    Answer(Renewed),
}

/// What the seats made of one renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Renewed {
    /// Who asked.
    pub holder: Session,
    /// The renewal.
    pub seq: u64,
    /// The places that have granted it.
    pub granted: u16,
    /// The places that have refused it, and need the claim in full.
    pub refused: u16,
    /// When to renew next.
    pub tempo: Tempo,
}

/// A seat's answer to [`LeaseBody::Prepare`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Promise {
    /// The ballot promised.
    pub ballot: Ballot,
    /// The last proposal that the seat accepted.
    pub accepted: Option<(Ballot, Roster)>,
    /// The highest epoch that the seat has heard of.
    pub high: Epoch,
    /// The places that have answered the sender in the last few seconds.
    pub heard: u16,
}

/// A node's answer to [`LeaseBody::RollCall`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Presence {
    /// The sender runs a recovery of its own.
    pub is_recovering: bool,
    /// It has stored the roster that the message names.
    pub has_stored: bool,
    /// The longest lease that it may still have.
    pub longest: Timing,
}

via!(Wire: Seat as ([u8; 8], SocketAddr), |seat| (seat.disk.to_le_bytes(), seat.address),
    |(disk, address)| Some(Seat { disk: u64::from_le_bytes(disk), address }));
fields! { Wire, Fixed:
    RosterNumber { generation, version }
    Ballot { round, proposer }
    Ticket { holder, claim, seq }
    Tempo { clock, crowd }
    Renewed { holder, seq, granted, refused, tempo }
}
fields! { Wire, Open:
    LeaseMessage { sender, roster, body }
    Roster { number, seats, outgoing, floor, timing, earlier }
    Arbiter { seat, name, zone }
    Seating { zone, is_willing, lease }
    Claim { ticket, timing, keys, top, floor, stance, name, seating, uptime, holding }
    Grant { ticket, only, high, recorded, kept_millis, has_stored, rivals, tempo, pasts }
    Promise { ballot, accepted, high, heard }
    Presence { is_recovering, has_stored, longest }
}
kinds! { Fixed:
    FenceMessage { 0 Lease(message), 1 Renewal(roster, renewal) }
    Stance { 0 Eligible, 1 Unready, 2 Leaving }
}
kinds! { Open:
    LeaseBody {
        0 Claim(claim), 1 Grant(grant), 2 Roster(roster), 3 Behind, 4 Prepare(ballot),
        5 Promise(promise), 6 Accept(ballot, roster), 7 Accepted(ballot), 8 Outbid(ballot),
        9 Lift(epoch), 10 RollCall, 11 Present(presence), 12 Storing(ballot), 13 Overdue(holder),
        14 Moved, 15 Whereabouts(seats),
    }
    Renewal {
        0 Ask { claim, seq }, 1 Batch { id, tickets }, 2 Vouch { id, places, refused },
        3 Answer(renewed),
    }
}
