//! Asks every member how it is, when somebody wants to know. Otherwise it sends nothing.

use std::collections::BTreeMap;

use super::{status::Status, tables::Role};
use crate::{
    Contact, HotKey, KeyBytes, Load, Member, Session, Spot, Time,
    limits::load::{
        HOT_KEYS_MAX, SURVEY_BURST, SURVEY_LIFE, SURVEY_PASSES, SURVEY_PATIENCE, SURVEY_PAUSE,
        SURVEYED_MAX,
    },
    wire::form::{Wire, fields, via},
};

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkup {
    /// As [`Status::unready`], inverted.
    pub is_ready: bool,
    /// Whether it cannot do its keys' work.
    pub is_sick: bool,
    /// Whether it holds a seat.
    pub is_arbiter: bool,
    /// Whether its keys may be moved for balance.
    pub is_movable: bool,
    /// What is wrong with it or why it has no keys, for people. It may be empty.
    pub remark: String,
    /// The part of the ring that it serves.
    pub share: f64,
    /// Its last few seconds, with no spots.
    pub load: Load,
}

impl Checkup {
    pub(super) fn of(status: &Status, load: Load) -> Checkup {
        let remark = match status.unready.or(status.keyless) {
            _ if !status.rivals.is_empty() => "a second cluster serves the same keys".into(),
            Some(why) => why.to_string(),
            None if status.is_store_failing => "the node cannot write to its data directory".into(),
            None => String::new(),
        };
        Checkup {
            is_ready: status.unready.is_none(),
            is_sick: status.sickness.is_some(),
            is_arbiter: status.arbiter,
            is_movable: status.is_movable,
            remark,
            share: status.served.iter().fold(0.0, |sum, served| sum + served.range.share()),
            load,
        }
    }
}

/// One member in a survey.
#[derive(Clone, Debug)]
pub struct Finding {
    /// Who it is.
    pub member: Member,
    /// What the tables say of it.
    pub role: Role,
    /// Its answer, unless it stayed silent.
    pub checkup: Option<Checkup>,
}

#[derive(Clone, Copy)]
enum Stage {
    Idle,
    /// `passes` through the silent members are over, and the next is at the session `from`.
    Asking {
        passes: u32,
        from: Session,
        due: Time,
    },
    /// The findings are shown until then, so that many who ask cause no more traffic than one.
    Over {
        until: Time,
    },
}

pub(super) struct Survey {
    stage: Stage,
    findings: BTreeMap<Session, Finding>,
    silent: usize,
}

impl Survey {
    pub fn new() -> Survey {
        Survey { stage: Stage::Idle, findings: BTreeMap::new(), silent: 0 }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    /// Starts with what this node has found of itself.
    pub fn begin(&mut self, now: Time, own: Finding, others: impl Iterator<Item = (Member, Role)>) {
        let me = own.member.peer.session;
        let others = others.map(|(member, role)| Finding { member, role, checkup: None });
        let all =
            others.filter(|it| it.member.peer.session != me).take(SURVEYED_MAX - 1).chain([own]);
        self.findings = all.map(|finding| (finding.member.peer.session, finding)).collect();
        self.silent = self.findings.len() - 1;
        self.stage = Stage::Asking { passes: 0, from: Session(0), due: now };
    }

    /// Whom to ask now.
    pub fn poll_questions(&mut self, now: Time) -> Vec<Contact> {
        match self.stage {
            Stage::Asking { passes, due, .. }
                if self.silent == 0 || passes == SURVEY_PASSES && now >= due =>
            {
                self.stage = Stage::Over { until: now + SURVEY_LIFE };
            }
            Stage::Asking { passes, from, due } if now >= due => {
                let mut silent = self.findings.range(from..).filter(|it| it.1.checkup.is_none());
                let burst = silent.by_ref().take(SURVEY_BURST);
                let asked = burst.map(|(_, finding)| finding.member.peer.contact()).collect();
                let (passes, from, wait) = match silent.next() {
                    Some((&next, _)) => (passes, next, SURVEY_PAUSE),
                    None => (passes + 1, Session(0), SURVEY_PATIENCE),
                };
                self.stage = Stage::Asking { passes, from, due: now + wait };
                return asked;
            }
            Stage::Over { until } if now >= until => *self = Survey::new(),
            _ => {}
        }
        Vec::new()
    }

    pub fn handle_answer(&mut self, from: Contact, mut checkup: Checkup) {
        checkup.load.hot_keys.truncate(HOT_KEYS_MAX);
        if let Some(finding) = from.session.and_then(|session| self.findings.get_mut(&session)) {
            self.silent -= usize::from(finding.checkup.replace(checkup).is_none());
        }
    }

    /// All that were asked, once each has answered or had its chances.
    pub fn findings(&self) -> Option<Vec<Finding>> {
        matches!(self.stage, Stage::Over { .. }).then(|| self.findings.values().cloned().collect())
    }

    pub fn due(&self) -> Time {
        match self.stage {
            Stage::Idle => Time::NEVER,
            Stage::Asking { due, .. } | Stage::Over { until: due } => due,
        }
    }
}

// Figures for people need no more than single precision.
via!(Wire: f64 as [u8; 4], |&figure| (figure as f32).to_le_bytes(),
    |bytes| Some(f32::from_le_bytes(bytes).into()).filter(|it: &f64| it.is_finite() && *it >= 0.0));
via!(Wire: String as Vec<u8>, |text| text.clone().into(), |bytes| String::from_utf8(bytes).ok());
via!(Wire: KeyBytes as Vec<u8>, |key| key.to_vec(), |bytes| Some(KeyBytes::new(&bytes)));
fields! { Wire, Open:
    Checkup { is_ready, is_sick, is_arbiter, is_movable, remark, share, load }
    Load { messages, shed, dropped, busy, work, queued_bytes, open_calls, hot_keys } - ended - spots
    HotKey { key, spot, is_too_hot }
    Spot { position, work, messages }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Id, Peer, Range};

    fn member(number: u16) -> Member {
        let (session, address) = (Session(number.into()), ([10, 0, 0, 1], number).into());
        let peer = Peer { id: Id::ZERO, session, address, shards: 1 };
        Member { peer, name: "n".parse().unwrap(), range: Range::WHOLE }
    }

    fn checkup() -> Checkup {
        let (is_ready, is_sick, is_arbiter, is_movable, remark, share, load) = Default::default();
        Checkup { is_ready, is_sick, is_arbiter, is_movable, remark, share, load }
    }

    /// Returns the silent members, how many questions were sent, and how long it took.
    fn survey(members: u16, answers: fn(u16, u32) -> bool) -> (Vec<u16>, u32, Duration) {
        let (mut survey, mut now, mut asked) = (Survey::new(), Time::ZERO, BTreeMap::new());
        let own = Finding { member: member(0), role: Role::default(), checkup: Some(checkup()) };
        survey.begin(now, own, (0..members).map(|number| (member(number), Role::default())));
        while survey.findings().is_none() {
            now = survey.due();
            let questions = survey.poll_questions(now);
            assert!(questions.len() <= SURVEY_BURST);
            for to in questions {
                let times = asked.entry(to.address).and_modify(|times| *times += 1).or_insert(1);
                if answers(to.address.port(), *times) {
                    (0..2).for_each(|_| survey.handle_answer(to, checkup()));
                }
            }
            assert_eq!(survey.poll_questions(now), []);
        }
        let findings = survey.findings().unwrap();
        assert_eq!(findings.len(), members.into());
        assert_eq!((survey.poll_questions(survey.due()), survey.due()), (vec![], Time::NEVER));
        let silent = findings.iter().filter(|finding| finding.checkup.is_none());
        let silent = silent.map(|finding| finding.member.peer.address.port()).collect();
        (silent, asked.values().sum(), now - Time::ZERO)
    }

    #[test]
    fn each_member_is_asked_until_it_answers_and_the_silent_are_shown() {
        assert_eq!(survey(1, |_, _| true), (vec![], 0, Duration::ZERO));
        assert_eq!(survey(200, |_, _| true), (vec![], 199, 6 * SURVEY_PAUSE));
        let (silent, questions, _) = survey(200, |n, times| n != 7 && (n % 10 != 1 || times == 2));
        assert_eq!((silent, questions), (vec![7], 199 + 20 + 2));
    }

    #[test]
    fn the_largest_survey_ends_in_time_if_nobody_answers() {
        let (silent, _, took) = survey(SURVEYED_MAX as u16, |_, _| false);
        assert!(silent.len() == SURVEYED_MAX - 1 && took < Duration::from_secs(3), "{took:?}");
    }
}
