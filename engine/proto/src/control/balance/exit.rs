//! B6: a node that is to leave the ring keeps its keys until their heirs have room.

use crate::{
    Id, Session, Time,
    control::{placement::Side, ring::Ring},
    limits::placement::EXIT_PATIENCE,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Exit {
    #[default]
    Staying,
    /// It asks its neighbours whether it is the only one.
    Knocking { until: Time },
    /// It is not, and waits for a round.
    Waiting { until: Time },
    /// It goes once the leavers between it and these heirs have.
    Ordered { until: Time, cut: Id, heirs: [Option<Session>; 2] },
    /// Its keys go, and the heirs meet here.
    Open { cut: Option<Id> },
}

impl Exit {
    pub fn begin(now: Time) -> Exit {
        Exit::Knocking { until: now + EXIT_PATIENCE }
    }

    /// When it goes at the latest, while it is held back.
    pub fn until(self) -> Option<Time> {
        match self {
            Exit::Knocking { until } | Exit::Waiting { until } | Exit::Ordered { until, .. } => {
                Some(until)
            }
            Exit::Staying | Exit::Open { .. } => None,
        }
    }

    /// Opens if it has waited long enough, or for its order.
    pub fn advance(&mut self, now: Time, ring: &Ring) {
        let cut = if let Exit::Ordered { cut, .. } = *self { Some(cut) } else { None };
        let is_next = |heirs: [Option<Session>; 2]| {
            let adjacent = Side::BOTH.map(|side| ring.adjacent(side).map(|peer| peer.session));
            heirs.into_iter().zip(adjacent).all(|(heir, next)| heir.is_none() || heir == next)
        };
        if self.until().is_some_and(|until| now >= until)
            || matches!(*self, Exit::Ordered { heirs, .. } if is_next(heirs))
        {
            *self = Exit::Open { cut };
        }
    }
}
