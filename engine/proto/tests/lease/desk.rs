//! One fence machine, with the test playing all other nodes.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use ringway_proto::{
    Contact, Epoch, Id, Incarnation, Keys, Range, Session, Time, Timing,
    control::lease::{
        Claim, Fence, FenceMessage, FenceState, Grant, Identity, LeaseBody, LeaseMessage, Renewal,
        Renewed, Roster, RosterNumber, Seat, Seating, Stance, Tempo, Ticket,
    },
};

pub const TIMING: Timing = Timing::DEFAULT;
pub const LEASE: Duration = TIMING.lease();
pub const HOLD: Duration = TIMING.hold();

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

pub fn identity(node: usize, life: u64, seating: Seating) -> Identity {
    let incarnation = Incarnation(u128::from(life << 32 | node as u64) << 64);
    Identity {
        incarnation,
        address: address(node),
        name: format!("n{node}").parse().unwrap(),
        seating,
    }
}

pub fn claim(node: usize, seq: u64, keys: Keys) -> Claim {
    Claim {
        ticket: Ticket { holder: Session(node as u64), claim: seq, seq },
        timing: TIMING,
        keys,
        top: Epoch(0),
        floor: Epoch(0),
        stance: Stance::Unready,
        name: "n".parse().unwrap(),
        seating: Seating::default(),
        uptime: 0,
        holding: Default::default(),
    }
}

/// All of `claim`, from a seat that has recorded `high`.
pub fn grant(claim: &Claim, high: u64) -> Grant {
    Grant {
        ticket: claim.ticket,
        only: None,
        high: Epoch(high),
        recorded: Epoch(high),
        kept_millis: 0,
        has_stored: true,
        rivals: Vec::new(),
        tempo: Tempo::default(),
        pasts: Vec::new(),
    }
}

/// The machine is node 0.
pub struct Desk {
    pub fence: Fence,
    pub now: Time,
    pub disk: Option<FenceState>,
    /// Writes wait until this is cleared.
    pub is_disk_stuck: bool,
    /// All that it has sent and the test has not taken, with the receivers.
    pub sent: Vec<(usize, LeaseBody)>,
    pub renewals: Vec<(usize, Renewal)>,
    starts: u64,
}

impl Desk {
    pub fn new(seats: &[usize]) -> Desk {
        let fence = Fence::new(Time::ZERO, identity(0, 1, Seating::default()), None, 1);
        let (disk, is_disk_stuck, sent, renewals) = Default::default();
        let mut desk =
            Desk { fence, now: Time::ZERO, disk, is_disk_stuck, sent, renewals, starts: 1 };
        desk.adopt(desk.roster(1, seats));
        desk
    }

    pub fn seat(&self, node: usize) -> Seat {
        let other = Seat { disk: node as u64, address: address(node) };
        if node == 0 { self.fence.state().seat } else { other }
    }

    pub fn roster(&self, version: u64, seats: &[usize]) -> Roster {
        let seats = seats.iter().map(|&node| self.seat(node).into()).collect();
        Roster::new(number(version), seats, TIMING)
    }

    pub fn adopt(&mut self, roster: Roster) {
        self.call(|fence, now| fence.adopt(now, roster));
    }

    pub fn call(&mut self, input: impl FnOnce(&mut Fence, Time)) {
        input(&mut self.fence, self.now);
        while self.fence.needs_store() && !self.is_disk_stuck {
            self.disk = Some(self.fence.begin_store());
            self.fence.end_store(self.now, true);
        }
        while let Some((to, message)) = self.fence.poll_transmit() {
            let to = to.address.port().into();
            match message {
                FenceMessage::Lease(message) => self.sent.push((to, message.body)),
                FenceMessage::Renewal(_, renewal) => self.renewals.push((to, renewal)),
            }
        }
    }

    /// Starts another process on the disk, at the address and under the name of these nodes.
    pub fn restart_as(&mut self, at: usize, name: usize) {
        self.starts += 1;
        let me =
            Identity { address: address(at), ..identity(name, self.starts, Seating::default()) };
        self.fence = Fence::new(self.now, me, self.disk.clone(), 1);
    }

    pub fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        while self.fence.poll_timeout() <= end {
            self.now = self.now.max(self.fence.poll_timeout());
            self.call(Fence::handle_timeout);
        }
        self.now = end;
    }

    pub fn deliver(&mut self, node: usize, message: FenceMessage) {
        let from = Contact { address: address(node), session: Some(Session(node as u64)) };
        self.call(|fence, now| fence.handle(now, from, message));
    }

    pub fn tell_renewal(&mut self, node: usize, renewal: Renewal) {
        self.deliver(node, FenceMessage::Renewal(self.fence.roster_number(), renewal));
    }

    /// Whether the machine grants a relayed renewal, if it answers.
    pub fn renews(&mut self, node: u64, claim: u64, seq: u64) -> Option<bool> {
        let tickets = vec![Ticket { holder: Session(node), claim, seq }];
        self.renewals.clear();
        self.tell_renewal(9, Renewal::Batch { id: 1, tickets });
        let (_, Renewal::Vouch { refused, .. }) = self.renewals.pop()? else { return None };
        Some(refused.is_empty())
    }

    /// Waits for the machine's next renewal, and returns its relay and a full answer to it.
    pub fn await_renewal(&mut self) -> (usize, Renewed) {
        self.renewals.clear();
        while self.renewals.is_empty() {
            self.wait(self.fence.poll_timeout() - self.now);
        }
        let (relay, Renewal::Ask { seq, .. }) = self.renewals.remove(0) else {
            panic!("no renewal")
        };
        let (holder, tempo) = (Session(self.starts << 32), Tempo::default());
        (relay, Renewed { holder, seq, granted: 0b111, refused: 0, tempo })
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
        self.deliver(node, FenceMessage::Lease(message));
        self.sent.retain(|sent| self.is_disk_stuck || !matches!(sent.1, LeaseBody::Storing(_)));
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
        self.tell(node, LeaseBody::Grant(Grant { only, ..grant(claim, high) }));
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
