//! One fence machine, with the test playing all other nodes.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use ringway_proto::{
    Epoch, Id, Incarnation, Keys, Range, Time,
    control::lease::{
        Claim, Fence, FenceState, Grant, LeaseBody, LeaseMessage, Roster, RosterNumber, Seat,
    },
};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn address(node: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, node as u16).into()
}

/// The ring in 256 parts.
pub fn range(start: u8, end: u8) -> Range {
    let point = |part: u8| Id::from_prefix(u64::from(part) << 56);
    Range::new(point(start), point(end))
}

pub fn keys(start: u8, end: u8) -> Keys {
    range(start, end).into()
}

pub fn number(version: u64) -> RosterNumber {
    RosterNumber { generation: 0, version }
}

pub fn claim(node: usize, seq: u64, keys: Keys) -> Claim {
    let incarnation = Incarnation((node as u128) << 64);
    Claim {
        incarnation,
        seq,
        keys,
        top: Epoch(0),
        floor: Epoch(0),
        eligible: false,
        leaving: false,
    }
}

/// The machine is node 0.
pub struct Desk {
    pub fence: Fence,
    pub now: Time,
    pub disk: Option<FenceState>,
    /// All that it has sent and the test has not taken, with the receivers.
    pub sent: Vec<(usize, LeaseBody)>,
    starts: u128,
}

impl Desk {
    pub fn new(seats: &[usize]) -> Desk {
        let fence = Fence::new(Time::ZERO, Incarnation(0xd15c), address(0), None, 1);
        let mut desk = Desk { fence, now: Time::ZERO, disk: None, sent: Vec::new(), starts: 0 };
        desk.adopt(desk.roster(1, seats));
        desk
    }

    pub fn seat(&self, node: usize) -> Seat {
        if node == 0 { self.fence.state().seat } else { Seat { disk: 7, address: address(node) } }
    }

    pub fn roster(&self, version: u64, seats: &[usize]) -> Roster {
        let seats = seats.iter().map(|&node| self.seat(node)).collect();
        Roster { number: number(version), seats, floor: Epoch(0) }
    }

    pub fn adopt(&mut self, roster: Roster) {
        self.call(|fence, now| fence.adopt(now, roster));
    }

    pub fn call(&mut self, input: impl FnOnce(&mut Fence, Time)) {
        input(&mut self.fence, self.now);
        self.disk = self.fence.poll_store().or(self.disk.take());
        while let Some((to, message)) = self.fence.poll_transmit() {
            self.sent.push((to.address.port().into(), message.body));
        }
    }

    pub fn restart_at(&mut self, address: SocketAddr) {
        self.starts += 1;
        self.fence = Fence::new(self.now, Incarnation(self.starts), address, self.disk.clone(), 1);
    }

    pub fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        while self.fence.poll_timeout() <= end {
            self.now = self.now.max(self.fence.poll_timeout());
            self.call(Fence::handle_timeout);
        }
        self.now = end;
    }

    /// Delivers a message, and returns what its sender gets besides the machine's own claims.
    pub fn tell_under(
        &mut self,
        node: usize,
        roster: RosterNumber,
        body: LeaseBody,
    ) -> Vec<LeaseBody> {
        let earlier = self.sent.len();
        let message = LeaseMessage { sender: self.seat(node), roster, body };
        self.call(|fence, now| fence.handle(now, address(node).into(), message));
        let answer = |(to, body): &mut (usize, LeaseBody)| {
            *to == node && !matches!(body, LeaseBody::Claim(_))
        };
        self.sent.extract_if(earlier.., answer).map(|(_, body)| body).collect()
    }

    pub fn tell(&mut self, node: usize, body: LeaseBody) -> Vec<LeaseBody> {
        self.tell_under(node, self.fence.roster_number(), body)
    }

    pub fn ask(&mut self, node: usize, claim: Claim) -> Option<Grant> {
        match self.tell(node, LeaseBody::Claim(claim)).pop()? {
            LeaseBody::Grant(grant) => Some(grant),
            other => panic!("a claim was answered with {other:?}"),
        }
    }

    /// The keys granted to a claim, if it is answered.
    pub fn granted(&mut self, node: usize, seq: u64, keys: Keys) -> Option<Keys> {
        Some(self.ask(node, claim(node, seq, keys.clone()))?.only.unwrap_or(keys))
    }

    pub fn want(&mut self, intent: Option<Range>) {
        self.call(|fence, now| fence.set_intent(now, intent));
    }

    /// Takes the machine's claims to `node`, oldest first, and forgets all else that it sent.
    pub fn claims_to(&mut self, node: usize) -> Vec<Claim> {
        let claim = |sent| match sent {
            (to, LeaseBody::Claim(claim)) if to == node => Some(claim),
            _ => None,
        };
        self.sent.drain(..).filter_map(claim).collect()
    }

    pub fn last_claim(&mut self) -> Claim {
        self.claims_to(1).pop().expect("a claim")
    }

    pub fn grant(&mut self, node: usize, claim: &Claim, only: Option<Keys>, high: u64) {
        let Claim { incarnation, seq, .. } = *claim;
        let grant = Grant { incarnation, seq, only, high: Epoch(high), rivals: Vec::new() };
        self.tell(node, LeaseBody::Grant(grant));
    }

    /// Has seats 1 and 2 grant the last claim in full.
    pub fn grant_last(&mut self) {
        let claim = self.last_claim();
        (1..=2).for_each(|node| self.grant(node, &claim, None, claim.top.0));
    }

    pub fn served(&self) -> Vec<(Range, u64)> {
        self.fence.served().iter().map(|served| (served.range, served.epoch.0)).collect()
    }

    pub fn occupancy(&self, name: &str) -> usize {
        self.fence.occupancy().iter().find(|table| table.name == name).expect("a table").len
    }
}
