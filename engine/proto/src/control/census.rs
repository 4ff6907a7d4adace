//! What the peers named by `--join` say of themselves, before this node founds a cluster.

use std::{collections::VecDeque, net::SocketAddr};

use crate::{
    Time,
    limits::ring::{CENSUS_ANSWER_LIFE, CENSUS_INTERVAL, SEEDS_MAX},
    support::{Backoff, Retry},
};

struct Named {
    address: SocketAddr,
    /// When it last answered, and whether it had a cluster then.
    answer: Option<(Time, bool)>,
}

impl Named {
    fn has_cluster(&self, now: Time) -> Option<bool> {
        self.answer.filter(|&(at, _)| now - at < CENSUS_ANSWER_LIFE).map(|(_, has)| has)
    }
}

/// The named peers and their answers.
#[derive(Default)]
pub struct Census {
    peers: Vec<Named>,
    /// Names that have no address yet. Each may stand for a peer that has a cluster.
    unresolved: Vec<String>,
    rounds: Option<Retry>,
    questions: VecDeque<SocketAddr>,
}

impl Census {
    pub fn set_peers(&mut self, addresses: impl Iterator<Item = SocketAddr>) {
        let known = |address| self.peers.iter().find(|peer| peer.address == address)?.answer;
        let named = |address| Named { address, answer: known(address) };
        self.peers = addresses.take(SEEDS_MAX).map(named).collect();
        self.rounds = None;
    }

    pub fn set_unresolved(&mut self, mut names: Vec<String>) {
        names.truncate(SEEDS_MAX);
        self.unresolved = names;
    }

    /// Asks every peer if that is due, and returns when it is due next.
    pub fn ask(&mut self, now: Time) -> Time {
        let rounds = self.rounds.get_or_insert(Retry::new(now, Backoff::steady(CENSUS_INTERVAL)));
        if rounds.poll(now) {
            self.questions = self.peers.iter().map(|peer| peer.address).collect();
        }
        rounds.due()
    }

    pub fn poll_question(&mut self) -> Option<SocketAddr> {
        self.questions.pop_front()
    }

    pub fn handle_answer(&mut self, now: Time, asked: SocketAddr, has_cluster: bool) {
        for peer in self.peers.iter_mut().filter(|peer| peer.address == asked) {
            peer.answer = Some((now, has_cluster));
        }
    }

    /// A peer that belongs to a cluster.
    pub fn member(&self, now: Time) -> Option<SocketAddr> {
        self.peers.iter().find(|peer| peer.has_cluster(now) == Some(true)).map(|peer| peer.address)
    }

    /// The addresses and names of which nothing is known.
    pub fn silent(&self, now: Time) -> Vec<String> {
        let silent = self.peers.iter().filter(|peer| peer.has_cluster(now).is_none());
        silent.map(|peer| peer.address.to_string()).chain(self.unresolved.clone()).collect()
    }
}
