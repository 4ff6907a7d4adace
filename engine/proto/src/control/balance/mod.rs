//! Moves keys to where `placement` would have them. `docs/internals/placement.md` states the rules.
//!
//! No node is in charge. One that has too much asks the others, plans, and sends each its order. An
//! order only starts ordinary hand-overs, so a wrong or late one can make the ring uneven, and no more.
//!
//! | Part | Keeps |
//! |---|---|
//! | `record` | the work that this node's keys cause |
//! | `rest` | what has lately changed around it |
//! | `schedule`, `round` | when it runs a round, and that round's answers |
//! | `duty`, `exit` | its own order: to shift or relocate, or to leave |

mod duty;
mod exit;
mod message;
mod record;
mod rest;
mod round;
mod schedule;

use std::collections::VecDeque;

pub use self::message::BalanceMessage;
use self::{
    duty::Duty,
    exit::Exit,
    message::{LoadReport, Purpose, Report},
    record::Record,
    rest::Rest,
    round::{Round, Verdict},
    schedule::{Need, Schedule},
};
use super::{
    placement::{Basis, Side, Step},
    ring::Ring,
    status::Moves,
    tables::Tables,
};
use crate::{Contact, Id, Load, Range, Session, Time, limits::placement::*};

/// What the rest of the node lends the balancer for one input.
pub struct Lent<'a> {
    pub ring: &'a mut Ring,
    pub tables: &'a Tables,
    pub table_budget: u32,
    pub weight: u16,
    /// Whether the handlers hand their state over, or keep none.
    pub is_movable: bool,
    pub is_sick: bool,
    /// Whether its process is to end, so that it goes even if no node stays.
    pub is_quitting: bool,
    pub wish: Wish,
}

/// Whether the node is to stay in the ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wish {
    Stay,
    /// It is drained, but no other node could take its keys.
    Drain,
    /// It is to go, and its keys are best spread.
    Go,
    /// It is to go, and has nothing to wait for.
    GoAtOnce,
}

/// One node's part in the balance.
#[derive(Debug)]
pub struct Balancer {
    record: Record,
    rest: Rest,
    schedule: Schedule,
    round: Option<Round>,
    duty: Duty,
    exit: Exit,
    /// An order counts only until then.
    asked_until: Time,
    look_due: Time,
    /// The tables' serial, the ring's and whether the node was at rest, when it last looked.
    seen: (u64, u64, bool),
    is_heavy: bool,
    due: Time,
    outbox: VecDeque<(Contact, BalanceMessage)>,
    rng: fastrand::Rng,
}

impl Balancer {
    pub fn new(seed: u64) -> Balancer {
        Balancer {
            record: Record::default(),
            rest: Rest::default(),
            schedule: Schedule::default(),
            round: None,
            duty: Duty::default(),
            exit: Exit::Staying,
            asked_until: Time::ZERO,
            look_due: Time::ZERO,
            seen: Default::default(),
            is_heavy: false,
            due: Time::NEVER,
            outbox: VecDeque::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn handle_load(&mut self, now: Time, load: &Load) {
        self.record.add(now, load);
    }

    /// Takes a message. [`Balancer::advance`] must follow.
    pub fn handle(&mut self, now: Time, from: Contact, message: BalanceMessage, lent: &Lent) {
        let Some(sender) = from.session else { return };
        match message {
            BalanceMessage::Question(number, purpose) => {
                let report = self.report(now, sender, purpose, lent);
                self.outbox.push_back((from, BalanceMessage::Answer(number, report)));
                if purpose == Purpose::Knock {
                    return self.rest.note_knock(now, sender);
                }
                let me = lent.ring.me().session;
                self.round.take_if(|own| {
                    (own.purpose, me) < (purpose, sender) && own.purpose != Purpose::Knock
                });
                self.schedule.note_question(now + TURN, self.rng.u32(100..1000));
                self.asked_until = now + ORDER_TTL;
            }
            BalanceMessage::Answer(number, report) => {
                if let Some(round) = self.round.as_mut().filter(|round| round.number == number) {
                    round.take_answer(sender, report);
                }
            }
            BalanceMessage::Order(step, basis) if now < self.asked_until => {
                self.obey(now, step, basis, lent)
            }
            BalanceMessage::Order(..) => {}
        }
    }

    /// Does what is due, and what the ring has become free for.
    pub fn advance(&mut self, now: Time, lent: &mut Lent) {
        self.rest.follow(now, lent.ring, lent.tables);
        self.record.follow(now, lent.ring.intent());
        self.follow_wish(now, lent);
        let need = self.need(now, lent).filter(|_| self.round.is_none());
        let next_round = need.map(|need| self.schedule.due(need, lent.tables.owner_count()));
        if next_round.is_some_and(|due| now >= due) {
            let purpose =
                if need == Some(Need::Leaving) { Purpose::Spread } else { Purpose::Balance };
            self.round = self.open_round(purpose, lent);
            self.schedule.note_round(now, 0);
        }
        self.run_round(now, lent);
        self.duty.advance(now, lent.ring, lent.is_movable);
        self.exit.advance(now, lent.ring);
        // The node wakes often enough for the looks, and for all rounds but a leaver's.
        let own_round = (self.round.is_none() && matches!(self.exit, Exit::Waiting { .. }))
            .then(|| self.schedule.due(Need::Leaving, 0));
        let dues = [self.round.as_ref().and_then(Round::due), self.exit.until(), own_round];
        self.due = dues.into_iter().flatten().fold(self.duty.due(now), Time::min);
    }

    /// When [`Balancer::advance`] must be called.
    pub fn due(&self) -> Time {
        self.due
    }

    pub fn poll_transmit(&mut self) -> Option<(Contact, BalanceMessage)> {
        self.outbox.pop_front()
    }

    /// Whether a node that is to go may give its keys up now.
    pub fn lets_go(&self) -> bool {
        matches!(self.exit, Exit::Open { .. })
    }

    /// Where its heirs are then to meet.
    pub fn cut(&self) -> Option<Id> {
        if let Exit::Open { cut } = self.exit { cut } else { None }
    }

    /// Whether it left its place moments ago, and may not have the keys of the new one yet.
    pub fn has_just_relocated(&self, now: Time) -> bool {
        self.duty.has_just_relocated(now)
    }

    pub fn moves(&self) -> Moves {
        self.duty.moves()
    }

    fn follow_wish(&mut self, now: Time, lent: &Lent) {
        let adjacent = Side::BOTH.map(|side| lent.ring.adjacent(side));
        match (lent.wish, self.exit, adjacent) {
            (Wish::Stay, Exit::Staying, _) => return,
            (Wish::Stay, ..) => self.exit = Exit::Staying,
            (_, Exit::Open { .. }, _) => return,
            (Wish::GoAtOnce, ..) => self.exit = Exit::Open { cut: None },
            (Wish::Drain, ..) | (_, _, [None, _] | [_, None]) => self.exit = Exit::Staying,
            (Wish::Go, Exit::Staying, [Some(before), Some(after)]) => {
                let nodes = [before, lent.ring.me(), after];
                let nodes = &nodes[..if before == after { 2 } else { 3 }];
                self.round = Some(Round::new(self.rng.u32(..), Purpose::Knock, nodes, 1, false));
                self.schedule = Schedule::default();
                self.exit = Exit::begin(now);
                return self.duty.cancel();
            }
            (Wish::Go, ..) => return,
        }
        self.round = None;
        self.duty.cancel();
    }

    /// Why this node would run a round, if it would.
    fn need(&mut self, now: Time, lent: &Lent) -> Option<Need> {
        let is_at_rest = self.is_at_rest(now, lent);
        let state = (lent.tables.serial(), lent.ring.changes(), is_at_rest);
        let is_waiting = matches!(self.exit, Exit::Waiting { .. });
        let is_affordable =
            lent.tables.owner_count() <= lent.table_budget as usize / BUDGET_PER_MEMBER;
        if self.seen != state && (is_waiting || now >= self.look_due) {
            (self.seen, self.look_due) = (state, now + LOOK_INTERVAL);
            self.is_heavy = is_at_rest && is_affordable && is_heavy(lent).unwrap_or(false);
            self.schedule.note_change();
        }
        let is_busy = is_affordable && lent.is_movable && self.record.wants_rounds(now);
        let need = is_busy.then_some(Need::Busy).or(self.is_heavy.then_some(Need::Heavy));
        let need = is_waiting.then_some(Need::Leaving).or(need.filter(|_| is_at_rest));
        if need.is_none() {
            self.schedule.set_unrest(now, false);
        }
        need
    }

    fn is_at_rest(&self, now: Time, lent: &Lent) -> bool {
        let is_free = lent.wish == Wish::Stay && !lent.is_sick && !self.duty.is_on();
        is_free && lent.ring.absence().is_none() && self.rest.is_at_rest(now)
    }

    fn report(&self, now: Time, asker: Session, purpose: Purpose, lent: &Lent) -> Option<Report> {
        Some(Report {
            id: lent.ring.me().id,
            range: lent.ring.intent()?,
            weight: lent.weight.max(1),
            is_movable: lent.is_movable,
            is_leaving: !matches!(lent.wish, Wish::Stay | Wish::Drain),
            is_heir: self.rest.is_heir(now, asker),
            is_at_rest: self.is_at_rest(now, lent),
            is_on_duty: self.duty.is_on() || lent.ring.is_relocating(),
            load: if purpose == Purpose::Balance {
                self.record.report(now)
            } else {
                LoadReport::default()
            },
        })
    }

    /// A round among the owners that are nearest to this one, if the table has it.
    fn open_round(&mut self, purpose: Purpose, lent: &Lent) -> Option<Round> {
        let mut nodes = Vec::from_iter(lent.tables.weights().map(|(peer, _)| peer));
        let mut centre = nodes.iter().position(|&peer| peer == lent.ring.me())?;
        let (count, is_whole) = (nodes.len(), lent.tables.is_whole_ring());
        if is_whole {
            nodes.rotate_left((centre + count - count / 2) % count);
            centre = count / 2;
        }
        let first = centre.saturating_sub(ROUND_NODES_MAX / 2);
        let nodes = &nodes[first..count.min(first + ROUND_NODES_MAX)];
        let is_ring = is_whole && nodes.len() == count;
        Some(Round::new(self.rng.u32(..), purpose, nodes, centre - first, is_ring))
    }

    fn run_round(&mut self, now: Time, lent: &Lent) {
        let Some(round) = &mut self.round else { return };
        let question = BalanceMessage::Question(round.number, round.purpose);
        let asked = round.poll_questions(now).into_iter();
        self.outbox.extend(asked.map(|peer| (peer.contact(), question.clone())));
        let Some(mut round) = self.round.take_if(|round| round.due().is_none()) else { return };
        if round.purpose == Purpose::Knock {
            return self.end_knock(&round, lent);
        }
        let me = lent.ring.me().session;
        round.take_answer(me, self.report(now, me, round.purpose, lent));
        let patience =
            if round.purpose == Purpose::Spread { SILENCE_PATIENCE } else { UNREST_PATIENCE };
        let mut verdict = round.conclude(me, false);
        self.schedule.set_unrest(now, matches!(verdict, Verdict::Unrest));
        if self.schedule.has_had_unrest_for(now, patience) {
            verdict = round.conclude(me, true);
        }
        let Verdict::Orders(orders, basis) = verdict else { return };
        for (peer, step) in orders {
            if let Step::Relocate { turn, .. } = step {
                self.schedule.postpone(now + TURN * u32::from(turn));
            }
            match peer.session == me {
                true => self.obey(now, step, basis, lent),
                false => {
                    self.outbox.push_back((peer.contact(), BalanceMessage::Order(step, basis)))
                }
            }
        }
    }

    /// The only leaver far and wide goes at once, and each neighbour gets half of its keys.
    fn end_knock(&mut self, knock: &Round, lent: &Lent) {
        let Exit::Knocking { until } = self.exit else { return };
        let middle = |range: Range| range.start.boundary(range.end);
        self.exit = match knock.reports().any(|(_, it)| it.is_leaving || it.is_heir) {
            true => Exit::Waiting { until },
            false => Exit::Open { cut: lent.ring.intent().map(middle) },
        };
    }

    fn obey(&mut self, now: Time, step: Step<Session>, basis: Basis, lent: &Lent) {
        match (step, self.exit.until()) {
            (Step::Leave { before: None, after: None, .. }, _) if !lent.is_quitting => {}
            (Step::Leave { cut, before, after }, Some(until)) => {
                let (until, cut) = (until.min(now + ORDER_TTL), Id::from_prefix(cut));
                self.exit = Exit::Ordered { until, cut, heirs: [before, after] };
                self.round = None;
            }
            (Step::Leave { .. }, None) => {}
            _ if lent.wish == Wish::Stay => {
                self.record.note_order(basis);
                self.duty.take(now, step);
            }
            _ => {}
        }
    }
}

/// Whether the tables show that this node has over its share of keys.
fn is_heavy(lent: &Lent) -> Option<bool> {
    let mut owners = lent.tables.weights();
    let first = owners.next()?;
    let (last, weight) =
        owners.fold((first, 0.0), |(last, sum), next| (next, sum + f64::from(last.1)));
    // The range of a region's last node goes on past what the table shows.
    let fair = match lent.tables.is_whole_ring() {
        true => 1.0 / (weight + f64::from(last.1)),
        false => (last.0.id - first.0.id).fraction() / weight,
    };
    Some(lent.ring.intent()?.share() > fair * f64::from(lent.weight) * SHED_ABOVE)
}
