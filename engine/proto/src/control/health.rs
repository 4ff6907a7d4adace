//! Whether a node should own keys: it needs a handler, and must not be sick (H1-H4).

use std::time::Duration;

use super::{report::Event, tables::Condition};
use crate::{
    Peer, Sickness, Time, Unready,
    limits::ring::{SICK_BACKOFF_MAX, SICK_BACKOFF_MIN, SICK_NOTICE, SICK_SHARE, UNATTENDED_AFTER},
    support::Backoff,
};

/// What the other members say of themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headcount {
    able: usize,
    ailing: usize,
    sick: usize,
    /// Drained, and waiting for a node that can take their keys.
    draining: usize,
    /// Those with lower IDs, which go first.
    ailing_ahead: usize,
    sick_ahead: usize,
}

impl Headcount {
    pub fn of(me: Peer, members: impl Iterator<Item = (Peer, Condition)>) -> Headcount {
        let mut count = Headcount::default();
        for (peer, condition) in members.filter(|(peer, _)| peer.address != me.address) {
            let is_ahead = usize::from(peer.id < me.id);
            match condition {
                Condition::Able => count.able += 1,
                Condition::Ailing => {
                    count.ailing += 1;
                    count.ailing_ahead += is_ahead;
                }
                Condition::Sick => {
                    count.sick += 1;
                    count.sick_ahead += is_ahead;
                }
                Condition::Drained => count.draining += 1,
                Condition::Idle => {}
            }
        }
        count
    }

    pub fn with_able(self, able: usize) -> Headcount {
        Headcount { able, ..self }
    }

    pub fn has_ailing(&self) -> bool {
        self.ailing > 0
    }

    pub fn has_able(&self) -> bool {
        self.able > 0
    }

    pub fn with_handlers(&self) -> usize {
        self.able + self.ailing + self.sick
    }

    /// How many nodes may be out for sickness, this one included.
    fn quota(&self) -> usize {
        ((self.with_handlers() + 1) / SICK_SHARE).max(1)
    }

    fn lets_one_go(&self) -> bool {
        self.able > 0 && self.sick + self.ailing_ahead < self.quota()
    }

    /// The cluster has shrunk, or two nodes went at once without knowing of each other.
    fn calls_one_back(&self) -> bool {
        self.able + self.ailing == 0 || self.sick_ahead >= self.quota()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Handler {
    /// The node has had none since it started.
    Never,
    Up,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Illness {
    Well,
    /// It keeps its keys, at least until the others have heard.
    Ailing {
        why: Sickness,
        heard_by: Option<Time>,
    },
    Out {
        why: Sickness,
        until: Option<Time>,
    },
    /// It still counts as out until it has keys again.
    Returning,
}

pub struct Health {
    handler: Handler,
    illness: Illness,
    /// Why the node is to own no keys though it could.
    abstention: Option<Unready>,
    /// How often in a row it has been out, each time soon after the last.
    absences: u32,
    last_return: Time,
    unattended_since: Option<Time>,
    is_unattended: bool,
}

impl Health {
    pub fn new(now: Time, has_handler: bool) -> Health {
        Health {
            handler: if has_handler { Handler::Up } else { Handler::Never },
            illness: Illness::Well,
            abstention: None,
            absences: 0,
            last_return: now,
            unattended_since: (!has_handler).then_some(now),
            is_unattended: false,
        }
    }

    pub fn set_application_up(&mut self, up: bool) {
        self.handler = if up { Handler::Up } else { Handler::Down };
        self.note_new_application();
    }

    pub fn set_abstention(&mut self, abstention: Option<Unready>) {
        self.abstention = abstention;
    }

    fn is_offering(&self) -> bool {
        self.handler == Handler::Up && self.abstention.is_none()
    }

    /// A new application deserves its trial at once.
    pub fn note_new_application(&mut self) {
        if let Illness::Out { until, .. } = &mut self.illness {
            *until = None;
        }
    }

    /// Whether [`Health::update`] would look at the headcount.
    pub fn needs_headcount(&self, symptom: Option<Sickness>) -> bool {
        !self.is_offering() || self.illness != Illness::Well || symptom.is_some()
    }

    /// `others` is `None` while the node cannot tell what they are.
    pub fn update(
        &mut self,
        now: Time,
        symptom: Option<Sickness>,
        others: Option<Headcount>,
        is_in_ring: bool,
    ) -> Option<Event> {
        let was_sick = self.sickness().is_some();
        let ail = |why| Illness::Ailing { why, heard_by: Some(now + SICK_NOTICE) };
        self.illness = match (self.illness, symptom) {
            (Illness::Out { why, until }, _) => {
                let until = until.filter(|&until| now < until);
                let is_cured = until.is_none() && symptom.is_none();
                if is_cured || others.is_some_and(|others| others.calls_one_back()) {
                    self.last_return = now;
                    Illness::Returning
                } else {
                    Illness::Out { why: symptom.unwrap_or(why), until }
                }
            }
            (Illness::Returning, None) if !is_in_ring => Illness::Returning,
            (_, None) => Illness::Well,
            (Illness::Well | Illness::Returning, Some(why)) => ail(why),
            (Illness::Ailing { heard_by, .. }, Some(why)) => {
                let heard_by = heard_by.filter(|&heard_by| now < heard_by);
                let may_go = self.handler == Handler::Up && heard_by.is_none();
                match may_go && others.is_some_and(|others| others.lets_one_go()) {
                    true => Illness::Out { why, until: Some(now + self.next_backoff(now)) },
                    false => Illness::Ailing { why, heard_by },
                }
            }
        };

        let anyone_has =
            self.is_offering() || others.is_some_and(|o| o.with_handlers() + o.draining > 0);
        self.unattended_since = (!anyone_has).then(|| self.unattended_since.unwrap_or(now));
        self.is_unattended = others.is_some()
            && self.unattended_since.is_some_and(|since| now - since >= UNATTENDED_AFTER);
        (self.sickness().is_some() != was_sick)
            .then(|| self.sickness().map_or(Event::Healed, Event::FellSick))
    }

    fn next_backoff(&mut self, now: Time) -> Duration {
        let has_relapsed = now - self.last_return < SICK_BACKOFF_MAX;
        self.absences = if has_relapsed { self.absences.saturating_add(1) } else { 1 };
        Backoff { first: SICK_BACKOFF_MIN, most: SICK_BACKOFF_MAX }.wait(self.absences)
    }

    /// When [`Health::update`] must be called, if the node's regular wake-ups are too rare for it.
    pub fn due(&self) -> Time {
        match self.illness {
            Illness::Ailing { heard_by: Some(due), .. } => due,
            _ => Time::NEVER,
        }
    }

    /// Why the node must own no keys, if it must not.
    pub fn inability(&self) -> Option<Unready> {
        match (self.handler, self.illness) {
            (Handler::Never, _) => self.abstention.or(Some(Unready::NoHandler)),
            (Handler::Down, _) => Some(Unready::ApplicationDown),
            (Handler::Up, Illness::Out { why, .. }) => Some(Unready::Sick(why)),
            (Handler::Up, _) => self.abstention,
        }
    }

    pub fn sickness(&self) -> Option<Sickness> {
        match self.illness {
            Illness::Ailing { why, .. } | Illness::Out { why, .. } => Some(why),
            Illness::Well | Illness::Returning => None,
        }
    }

    pub fn condition(&self) -> Condition {
        match (self.handler, self.illness) {
            _ if !self.is_offering() => Condition::Idle,
            (_, Illness::Well) => Condition::Able,
            (_, Illness::Ailing { .. }) => Condition::Ailing,
            (_, Illness::Out { .. } | Illness::Returning) => Condition::Sick,
        }
    }

    /// Whether no node has had a handler for so long that messages should not wait for one.
    pub fn is_unattended(&self) -> bool {
        self.is_unattended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUT: Option<Sickness> = Some(Sickness::DataPortCut);

    fn others(able: usize, sick: usize) -> Option<Headcount> {
        Some(Headcount { able, sick, sick_ahead: sick, ..Headcount::default() })
    }

    #[test]
    fn a_third_may_be_out_and_at_least_one_but_never_the_last() {
        for (able, sick, goes) in [(0, 0, false), (1, 0, true), (3, 1, false), (4, 1, true)] {
            let mut health = Health::new(Time::ZERO, true);
            health.update(Time::ZERO, CUT, others(able, sick), true);
            assert_eq!((health.condition(), health.inability()), (Condition::Ailing, None));
            health.update(health.due(), CUT, others(able, sick), true);
            assert_eq!(health.inability().is_some(), goes, "{able} able, {sick} sick");
            assert_eq!(health.sickness(), CUT);
        }
    }

    #[test]
    fn a_node_comes_back_sick_when_too_many_are_out() {
        let mut health = Health::new(Time::ZERO, true);
        let now = Time::ZERO + SICK_NOTICE;
        health.update(Time::ZERO, CUT, others(4, 1), true);
        health.update(now, CUT, others(4, 1), true);
        health.update(now, CUT, others(3, 1), false);
        assert_eq!(health.inability(), None);
    }

    #[test]
    fn each_relapse_doubles_the_time_out() {
        let (mut health, mut now) = (Health::new(Time::ZERO, true), Time::ZERO);
        let mut seconds_out = || {
            health.update(now, CUT, others(2, 0), true);
            now = health.due();
            health.update(now, CUT, others(2, 0), true);
            let left = now;
            while health.inability().is_some() {
                now = now + Duration::from_secs(1);
                health.update(now, None, others(2, 0), false);
            }
            (now - left).as_secs()
        };
        assert_eq!([(); 8].map(|()| seconds_out()), [5, 10, 20, 40, 80, 120, 120, 120]);
    }
}
