//! Control messages, and which layer each is for.

use std::net::SocketAddr;

use super::{
    balance::BalanceMessage,
    lease::{self, Roster, RosterNumber},
    ring,
    survey::Checkup,
    tables::TableMessage,
};
use crate::{
    ClusterId, Contact, Time,
    seal::{Layer, Link},
    wire::form::{encode, kinds},
};

/// What the link seals.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is never stored, and a box would allocate")]
pub enum ControlMessage {
    /// With the sender's roster number, so that whoever is ahead can send the roster.
    Ring(RosterNumber, ring::RingMessage),
    /// That roster.
    Roster(ClusterId, Roster),
    /// All of the fence layer but renewals.
    Lease(ClusterId, lease::LeaseMessage),
    /// Tables talk only to sessions learnt within the cluster, so these need no cluster ID.
    Table(TableMessage),
    /// Asks whether the receiver has a cluster. It names the address that it went to, since a host
    /// may have several.
    Census(SocketAddr),
    /// The answer from that address.
    CensusAnswer(SocketAddr, bool),
    /// Asks a member how it is, for an operator.
    Survey,
    /// The answer.
    SurveyAnswer(Checkup),
    /// It names claims that only the sender's cluster has, so it needs no cluster ID either.
    Renewal(RosterNumber, lease::Renewal),
    /// A round of balancing.
    Balance(ClusterId, BalanceMessage),
}

kinds! { Fixed:
    ControlMessage {
        0 Ring(roster, message), 1 Roster(cluster, roster), 2 Lease(cluster, message),
        3 Table(message), 4 Census(asked), 5 CensusAnswer(asked, has_cluster),
        6 Renewal(roster, renewal), 7 Balance(cluster, message),
        20 Survey, 21 SurveyAnswer(checkup),
    }
}

impl ControlMessage {
    /// What the fence of a node of `cluster` has to say.
    pub fn of_fence(cluster: ClusterId, message: lease::FenceMessage) -> ControlMessage {
        match message {
            lease::FenceMessage::Lease(message) => ControlMessage::Lease(cluster, message),
            lease::FenceMessage::Renewal(roster, it) => ControlMessage::Renewal(roster, it),
        }
    }

    /// Has `link` seal and send it.
    pub fn send(&self, now: Time, to: Contact, link: &mut Link) {
        let layer = match self {
            Self::Ring(..)
            | Self::Census(_)
            | Self::CensusAnswer(..)
            | Self::Survey
            | Self::SurveyAnswer(_)
            | Self::Balance(..) => Layer::Ring,
            Self::Roster(..) | Self::Lease(..) | Self::Renewal(..) => Layer::Lease,
            Self::Table(_) => Layer::Table,
        };
        link.send(now, to, &encode(self), layer);
    }

    /// One line for a trace.
    pub fn describe(&self, from: SocketAddr) -> String {
        match self {
            Self::Ring(_, ring::RingMessage { name, range, path, body, .. }) => {
                let detour = if *path == ring::RingPath::Direct {
                    String::new()
                } else {
                    format!(" {path:?}")
                };
                let range = range.map_or("outside".into(), |range| format!("{range:?}"));
                format!("{body} from {name} [{range}]{detour}")
            }
            Self::Roster(_, roster) => format!("{roster:?} from {from}"),
            Self::Lease(_, message) => format!("{message:?} from {from}"),
            Self::Survey | Self::SurveyAnswer(_) => format!("{} from {from}", self.kind()),
            Self::Balance(_, message) => format!("{message:?} from {from}"),
            Self::Table(message) => format!("{message:?} from {from}"),
            Self::Census(_) | Self::CensusAnswer(..) | Self::Renewal(..) => {
                format!("{self:?} from {from}")
            }
        }
    }
}
