//! What nodes say to each other in a round.

use crate::{
    Id, Range, Session,
    control::placement::{Basis, Knot, Step},
    wire::form::{Wire, fields, kinds, via},
};

/// The kinds of message.
#[derive(Clone, Debug)]
pub enum BalanceMessage {
    /// Asks how the receiver stands, for the sender's round with this number.
    Question(u32, Purpose),
    /// The answer. A node outside the ring has nothing to report.
    Answer(u32, Option<Report>),
    /// What the receiver is to do. If it is lost, the next round plans from what was done.
    Order(Step<Session>, Basis),
}

/// What a round is for. Of two rounds at once, the one with the later purpose goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// A leaver asks only its two neighbours whether it is the only one.
    Knock,
    /// To even the ring out.
    Balance,
    /// To find heirs for nodes that leave together.
    Spread,
}

/// How a node of the ring stands.
#[derive(Clone, Debug)]
pub struct Report {
    pub id: Id,
    pub range: Range,
    pub weight: u16,
    pub is_movable: bool,
    /// It is to leave the ring, and waits for its order.
    pub is_leaving: bool,
    /// It has lately got keys from a node that left, or is about to.
    pub is_heir: bool,
    /// Nothing has lately changed around it, so its keys may be planned with.
    pub is_at_rest: bool,
    /// It is carrying an order out.
    pub is_on_duty: bool,
    pub load: LoadReport,
}

impl Report {
    /// Whether a plan can start from it.
    pub fn is_sound(&self) -> bool {
        let Range { start, end } = self.range;
        self.weight > 0 && start.prefix() != end.prefix() && self.range.contains(self.id)
    }
}

/// The work that a node's keys cause.
#[derive(Clone, Debug, Default)]
pub struct LoadReport {
    /// Whether that is high, or was lately.
    pub is_busy: bool,
    /// What the node's last order went by.
    pub basis: Basis,
    /// Over each of the spans that it has measured, the shortest first.
    pub spans: Vec<SpanWork>,
    pub knots: Vec<Knot>,
}

/// The mean work over one span, in nanoseconds a second.
#[derive(Clone, Copy, Debug)]
pub struct SpanWork {
    pub work: u64,
    /// Its standard error.
    pub error: u64,
}

type SessionStep = Step<Session>;

kinds! { Open:
    BalanceMessage { 0 Question(round, purpose), 1 Answer(round, report), 2 Order(step, basis) }
    SessionStep {
        0 Keep { start, end, before, after }, 1 Relocate { start, end, cut, turn },
        2 Leave { cut, before, after },
    }
}
kinds!(Fixed: Purpose { 0 Knock, 1 Balance, 2 Spread } Basis { 0 Share, 1 Load });
fields! { Wire, Open:
    Report { id, range, weight, is_movable, is_leaving, is_heir, is_at_rest, is_on_duty, load }
    LoadReport { is_busy, basis, spans, knots }
}
fields!(Wire, Fixed: SpanWork { work, error });
via!(Wire: Knot as ([u8; 8], u32), |knot| (knot.at.to_le_bytes(), knot.part),
    |(at, part)| Some(Knot { at: u64::from_le_bytes(at), part }));
