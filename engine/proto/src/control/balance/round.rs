//! B5: one node asks those around it how they stand, and works out what each is to do.

use super::message::{Purpose, Report};
use crate::{
    Peer, Session, Time,
    control::placement::{Basis, Holding, Means, Step, Work, plan, spread},
    limits::placement::*,
    support::{Backoff, Retry},
};

#[derive(Debug)]
enum Reply {
    Unasked,
    Awaited(Retry),
    Silent,
    Given(Option<Report>),
}

/// The questions of one round, and their answers.
#[derive(Debug)]
pub struct Round {
    pub number: u32,
    pub purpose: Purpose,
    /// In ring order.
    nodes: Vec<(Peer, Reply)>,
    /// This node's place among them.
    centre: usize,
    /// Whether they are all the ring's nodes.
    is_ring: bool,
}

/// What came of a round.
pub enum Verdict {
    Orders(Vec<(Peer, Step<Session>)>, Basis),
    /// Some nodes are silent, or their keys may be about to change.
    Unrest,
}

impl Round {
    /// A round among `nodes`, which are in ring order with this one at `centre`.
    pub fn new(
        number: u32,
        purpose: Purpose,
        nodes: &[Peer],
        centre: usize,
        is_ring: bool,
    ) -> Round {
        let mut nodes = Vec::from_iter(nodes.iter().map(|&peer| (peer, Reply::Unasked)));
        nodes[centre].1 = Reply::Given(None);
        Round { number, purpose, nodes, centre, is_ring }
    }

    /// The nodes to ask now.
    pub fn poll_questions(&mut self, now: Time) -> Vec<Peer> {
        let (mut asked, mut open) = (Vec::new(), 0);
        // The nearest go first, as they are the likeliest to run a round of their own.
        let (centre, count) = (self.centre, self.nodes.len());
        let around = (1..count).flat_map(|step| [centre.wrapping_sub(step), centre + step]);
        for place in around.filter(|&place| place < count) {
            let (peer, reply) = &mut self.nodes[place];
            if matches!(reply, Reply::Unasked) && open < QUESTIONS_MAX {
                *reply = Reply::Awaited(Retry::new(now, Backoff::steady(QUESTION_RESEND)));
            }
            let Reply::Awaited(retry) = reply else { continue };
            match retry.poll(now) {
                true if retry.tries() > QUESTION_TRIES => *reply = Reply::Silent,
                is_due => {
                    asked.extend(is_due.then_some(*peer));
                    open += 1;
                }
            }
        }
        asked
    }

    pub fn take_answer(&mut self, from: Session, report: Option<Report>) {
        if let Some((_, reply)) = self.nodes.iter_mut().find(|(peer, _)| peer.session == from) {
            *reply = Reply::Given(report);
        }
    }

    /// When a question is next due, unless none is open any more.
    pub fn due(&self) -> Option<Time> {
        let due = self.nodes.iter().filter_map(|(_, reply)| match reply {
            Reply::Awaited(retry) => Some(retry.due()),
            _ => None,
        });
        due.min()
    }

    /// The answers of the nodes that are in the ring, in its order.
    pub fn reports(&self) -> impl Iterator<Item = (Peer, &Report)> + Clone {
        self.nodes.iter().filter_map(|(peer, reply)| match reply {
            Reply::Given(Some(report)) if report.is_sound() => Some((*peer, report)),
            _ => None,
        })
    }

    /// Plans for all nodes, or `despite_unrest` for those at rest that are next to `me`.
    pub fn conclude(&self, me: Session, despite_unrest: bool) -> Verdict {
        let is_spread = self.purpose == Purpose::Spread;
        let reports = || self.reports().map(|(_, report)| report);
        let by_load = reports().all(|it| it.is_movable) && reports().any(|it| it.load.is_busy);
        let is_usable = |report: &Report| {
            is_spread || (report.is_at_rest && !(by_load && report.load.spans.is_empty()))
        };
        let mut row = Vec::from_iter(self.reports().filter(|(_, report)| is_usable(report)));
        let follows =
            |one: &(Peer, &Report), next: &(Peer, &Report)| one.1.range.end == next.1.range.start;
        let wraps = row.last().zip(row.first()).is_some_and(|(last, first)| follows(last, first));
        let is_unbroken =
            row.len() == reports().count() && row.is_sorted_by(follows) && (wraps || !self.is_ring);
        if reports().any(|it| it.is_on_duty && is_spread) || !(is_unbroken || despite_unrest) {
            return Verdict::Unrest;
        }

        let spans = row.iter().map(|(_, report)| report.load.spans.len()).min();
        let span = spans.filter(|_| by_load).and_then(|spans| spans.checked_sub(1));
        let means = Means::of(&Vec::from_iter(reports().map(|report| holding(report, span))));
        if let Some(gap) = row.windows(2).position(|pair| !follows(&pair[0], &pair[1])) {
            row.rotate_left(gap + 1);
        }
        let mut stretches = row.chunk_by(follows);
        let own = stretches.find(|stretch| stretch.iter().any(|(peer, _)| peer.session == me));
        let Some(own) = own else { return Verdict::Unrest };
        let holdings = Vec::from_iter(own.iter().map(|(_, report)| holding(report, span)));
        // Keys that were placed by load stay where they are through a lull.
        let placed = reports().map(|report| report.load.basis).max().unwrap_or_default();
        let is_quiet = holdings.iter().all(|holding| holding.work.total < placed.work_min());
        let is_lull = by_load && placed == Basis::Load && is_quiet;
        let (steps, basis) = match is_spread {
            true => (spread(&holdings, means), Basis::Share),
            false if is_lull => Default::default(),
            false => plan(&holdings, means, placed),
        };
        let named = |step: Step<usize>| step.naming(|node| own[node].0.session);
        let orders = steps.into_iter().map(|(node, step)| (own[node].0, named(step)));
        Verdict::Orders(orders.collect(), basis)
    }
}

fn holding(report: &Report, span: Option<usize>) -> Holding {
    let &Report { id, range, weight, is_movable, is_leaving, is_heir, ref load, .. } = report;
    let work = span.and_then(|span| load.spans.get(span)).map_or(Work::default(), |span| Work {
        total: span.work as f64 / 1e9,
        error: span.error as f64 / 1e9,
        knots: load.knots.clone(),
    });
    let (id, start, end) = (id.prefix(), range.start.prefix(), range.end.prefix());
    Holding { id, start, end, weight, is_movable, is_leaving, is_heir, work }
}
