//! Addressing messages, and sending requests again until they are answered.

use std::{net::SocketAddr, time::Duration};

use super::{Body, Hears, Message, Path, Phase, Refusal, Ring};
use crate::{
    Contact, Peer, Session, Time,
    limits::ring::{REQUEST_TTL, REQUESTS_MAX, RESEND},
};

/// What a request is about. A node has at most one of each outstanding with a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Transfer,
    Introduce,
    Terminate,
    Leave(Session),
}

/// A request that has not been answered.
#[derive(Debug)]
pub struct Request {
    pub to: Peer,
    pub topic: Topic,
    body: Body,
    pub due: Time,
    wait: Duration,
    deadline: Time,
}

impl Ring {
    pub(super) fn message(&mut self, now: Time, to: Session, path: Path, body: Body) -> Message {
        self.seq += 1;
        Message {
            cluster: self.charter.as_ref().map(|charter| charter.id),
            from: self.me,
            name: self.name.clone(),
            range: self.intent,
            seq: self.seq,
            hears: self.leaves.get(to).map_or(Hears::Nothing, |leaf| leaf.hears(now)),
            has_quorum: self.standing.has_quorum,
            is_able: self.inability.is_none(),
            path,
            body,
        }
    }

    /// Sends directly, and through the peer's relay if it has one.
    pub(super) fn send(&mut self, now: Time, to: Peer, body: Body) {
        let via = self.leaves.get(to.session).and_then(|leaf| leaf.via);
        self.send_through(now, to, via, body);
    }

    /// Sends by one way only. Two copies of a routed request would double at every hop.
    pub(super) fn send_once(&mut self, now: Time, to: Peer, body: Body) {
        let via = self.leaves.get(to.session).and_then(|leaf| leaf.via);
        let message =
            self.message(now, to.session, via.map_or(Path::Direct, |_| Path::Toward(to)), body);
        self.outbox.push_back((via.unwrap_or(to).contact(), message));
    }

    pub(super) fn send_through(
        &mut self,
        now: Time,
        to: Peer,
        relays: impl IntoIterator<Item = Peer>,
        body: Body,
    ) {
        let message = self.message(now, to.session, Path::Direct, body);
        let detours: Vec<_> = relays
            .into_iter()
            .map(|relay| (relay.contact(), Message { path: Path::Toward(to), ..message.clone() }))
            .collect();
        self.outbox.push_back((to.contact(), message));
        self.outbox.extend(detours);
    }

    /// Sends to whichever process runs at `address`.
    pub(super) fn send_to_address(&mut self, now: Time, address: SocketAddr, body: Body) {
        let message = self.message(now, self.me.session, Path::Direct, body);
        self.outbox.push_back((Contact::from(address), message));
    }

    /// Answers by the way that `request` came. An answer is a grant, whoever asked.
    pub(super) fn answer(&mut self, now: Time, request: &Message, body: Body) {
        let to = request.from;
        let mut message = self.message(now, to.session, Path::Direct, body);
        if message.hears == Hears::Nothing {
            message.hears =
                if request.path == Path::Direct { Hears::Direct } else { Hears::Relayed };
        }
        if let Path::Through(relay) = request.path {
            self.outbox.push_back((
                relay.contact(),
                Message { path: Path::Toward(to), ..message.clone() },
            ));
        }
        self.outbox.push_back((to.contact(), message));
    }

    pub(super) fn refuse(&mut self, now: Time, request: &Message, reason: Refusal) {
        let leaves = match self.phase {
            Phase::Joining(_) => self.guides.clone(),
            Phase::Member => self.leaves.peers(),
            Phase::Leaving(_) => self.heirs.peers(),
        };
        self.answer(now, request, Body::Nak { reason, leaves });
    }

    /// Sends `body` now, and again until [`Ring::settle_request`] or its time is up.
    pub(super) fn request(&mut self, now: Time, to: Peer, topic: Topic, body: Body) {
        self.settle_request(to.session, topic);
        if self.requests.len() == REQUESTS_MAX {
            self.requests.remove(0);
        }
        self.send(now, to, body.clone());
        let deadline = now + REQUEST_TTL;
        self.requests.push(Request { to, topic, body, due: now + RESEND, wait: RESEND, deadline });
    }

    pub(super) fn settle_request(&mut self, with: Session, topic: Topic) {
        self.requests.retain(|request| request.to.session != with || request.topic != topic);
    }

    pub(super) fn is_requesting(&self, with: Session, topic: Topic) -> bool {
        self.requests.iter().any(|request| request.to.session == with && request.topic == topic)
    }

    pub(super) fn resend_requests(&mut self, now: Time) {
        let mut requests = std::mem::take(&mut self.requests);
        requests.retain(|request| now < request.deadline);
        for request in requests.iter_mut().filter(|request| request.due <= now) {
            self.send(now, request.to, request.body.clone());
            request.wait *= 2;
            request.due = (now + request.wait).min(request.deadline);
        }
        self.requests = requests;
    }
}
