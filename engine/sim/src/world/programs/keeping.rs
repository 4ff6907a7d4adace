//! The flows of an application that keeps state, and its answers about that, written from
//! `docs/reference/client-protocol.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use ringway_proto::{
    ClusterId, Session, Time,
    client::{Answer, CallError, Connection, ConnectionConfig, Listener},
    data::Keeper,
    limits::client::TIMEOUT_DEFAULT,
    seal::Cipher,
    wire::{
        client::{Command, Notice},
        frame::{
            Frame, Frames,
            kind::{ANSWER, HAND_BACK},
        },
        state::application::{self as kind, status},
    },
};

use super::{CLIENT_PORT, Scene, loopback};
use crate::{
    check::history::Found,
    world::{Cargo, memory::Memory},
};

/// A frame from a shard.
pub(super) struct Heard {
    pub shard: u8,
    kind: u8,
    small: u8,
    body: Vec<u8>,
}

impl Heard {
    pub fn frame(&self) -> Frame<'_> {
        Frame { kind: self.kind, small: self.small, body: &self.body }
    }

    pub fn is_reset(&self) -> bool {
        self.kind == kind::RESET
    }

    /// The key in whose turn it is due, if any.
    fn key(&self) -> Option<&[u8]> {
        match (self.kind, Notice::decode(self.frame())) {
            (kind::GIVE, _) => Some(&self.body[8..]),
            (kind::RESTORE | kind::FORGET, _) => Some(&self.body[..self.small.into()]),
            (_, Ok(Notice::TimedDeliver { key, .. })) => Some(key),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Inbox(Vec<Heard>);

impl Listener<()> for Inbox {
    fn ended(&mut self, (): (), _: Result<Answer<'_>, CallError>) {}

    fn noticed(&mut self, shard: u8, Frame { kind, small, body }: Frame<'_>) {
        self.0.push(Heard { shard, kind, small, body: body.into() });
    }
}

#[derive(Default)]
struct ShardState {
    memory: Memory,
    says_lost: bool,
    is_released: bool,
    /// The keys whose deliveries came while it said so.
    doubted: BTreeSet<Vec<u8>>,
}

pub(super) struct Keeping {
    connection: Connection<()>,
    home: Option<Session>,
    cluster: Option<ClusterId>,
    inbox: Inbox,
    /// What waits for its key's turn.
    queued: Vec<Heard>,
    shards: BTreeMap<u8, ShardState>,
}

impl Keeping {
    pub fn new(rng: &mut fastrand::Rng) -> Keeping {
        let config = ConnectionConfig {
            addresses: vec![loopback(CLIENT_PORT)],
            keys: None,
            cipher: Cipher::Aegis,
            pin: None,
            entropy: std::array::from_fn(|_| rng.u8(..)),
            is_direct: false,
        };
        let connection = Connection::new(config).expect("loopback needs no key");
        let (inbox, queued, shards) = Default::default();
        Keeping { connection, home: None, cluster: None, inbox, queued, shards }
    }

    /// The shards of a node that has just answered for the first time.
    pub fn poll_new_home(&mut self, now: Time) -> Option<u8> {
        if self.home.is_none() {
            _ = self.connection.poll_connect(now, now + TIMEOUT_DEFAULT);
        }
        let home = self.connection.home()?;
        (self.home.replace(home.session) != Some(home.session)).then_some(home.shards)
    }

    /// The cluster that its deliveries are from, although their node may have ended since.
    pub fn cluster(&mut self, scene: &Scene) -> Option<ClusterId> {
        self.cluster = scene.cluster.or(self.cluster);
        self.cluster
    }

    pub fn is_released(&self) -> bool {
        self.shards.values().all(|shard| shard.is_released)
    }

    pub fn receive(&mut self, now: Time, from: SocketAddr, datagram: &mut [u8]) {
        self.connection.receive(now, from, datagram, &mut self.inbox);
    }

    pub fn send(&mut self, now: Time, shard: u8, command: Command) {
        // These two may be larger than a raw frame.
        match command {
            Command::Answer { token, payload: Some(reply) } => {
                return self.tell(now, shard, (ANSWER, 0), &[&token.to_le_bytes(), reply]);
            }
            Command::HandBack { token, key, payload } => {
                let head = (HAND_BACK, key.len() as u8);
                return self.tell(now, shard, head, &[&token.to_le_bytes(), key, payload]);
            }
            Command::Answer { .. } => {}
            _ => self.tell(now, shard, (kind::KEEP, 0), &[]),
        }
        let mut bytes = Vec::new();
        command.encode(&mut bytes).expect("it has no payload");
        Frames(&bytes).flatten().for_each(|frame| self.connection.tell(now, shard, frame));
    }

    fn tell(&mut self, now: Time, shard: u8, (kind, small): (u8, u8), parts: &[&[u8]]) {
        self.connection.tell(now, shard, Frame { kind, small, body: &parts.concat() });
    }

    /// Starts a call.
    pub fn visit(&mut self, shard: u8, key: &[u8], number: usize) -> Found {
        let shard = self.shards.entry(shard).or_default();
        shard.memory.visit(key, number, shard.doubted.contains(key))
    }

    /// Answers what it can while these keys are `busy`, and returns the other frames that are due.
    pub fn poll(&mut self, now: Time, mut busy: BTreeSet<Vec<u8>>) -> Vec<Heard> {
        let (mut due, mut blocked) = (Vec::new(), BTreeSet::new());
        let mut arrived = std::mem::take(&mut self.inbox.0).into_iter();
        let mut queued = std::mem::take(&mut self.queued).into_iter();
        while let Some(heard) = queued.next().or_else(|| arrived.next().inspect(|it| self.note(it)))
        {
            let is_chore = matches!(heard.kind, kind::GIVE..=kind::FORGET);
            match heard.key().map(Vec::from) {
                Some(key) if blocked.contains(&key) || is_chore && busy.contains(&key) => {
                    blocked.insert(key.clone());
                    busy.insert(key);
                    self.queued.push(heard);
                }
                Some(key) if is_chore => self.do_chore(now, &heard, &key),
                None if heard.kind == kind::LIST => self.list(now, &heard, &busy),
                None if heard.is_reset() => {
                    due.extend(self.queued.extract_if(.., |it| it.shard == heard.shard));
                    due.push(heard);
                }
                None if heard.kind > kind::RESET => {}
                key => {
                    busy.extend(key);
                    due.push(heard);
                }
            }
        }
        due
    }

    /// Heeds what takes effect as it arrives.
    fn note(&mut self, heard: &Heard) {
        let shard = self.shards.entry(heard.shard).or_default();
        match (heard.kind, heard.key()) {
            (kind::RESET, _) => {
                *shard = ShardState::default();
                self.queued.retain(|it| it.shard != heard.shard || it.kind < kind::RESET);
            }
            (kind::LOST, _) => shard.says_lost = heard.small == 1,
            (kind::RELEASED, _) => shard.is_released = true,
            (..kind::RESET, Some(key)) if shard.says_lost => _ = shard.doubted.insert(key.into()),
            _ => {}
        }
    }

    fn do_chore(&mut self, now: Time, heard: &Heard, key: &[u8]) {
        let memory = &mut self.shards.entry(heard.shard).or_default().memory;
        match heard.kind {
            kind::RESTORE => _ = memory.restore(key, &heard.body[key.len()..]),
            kind::FORGET => memory.forget(key),
            _ => {
                let state = memory.take(key);
                let status = [if state.is_some() { status::GIVEN } else { status::NOTHING }];
                let parts = [&heard.body[..8], &status, key, &state.unwrap_or_default()];
                self.tell(now, heard.shard, (kind::STATE, heard.small), &parts);
            }
        }
    }

    fn list(&mut self, now: Time, heard: &Heard, busy: &BTreeSet<Vec<u8>>) {
        let (tag, cursor) = heard.body.split_at(8);
        let (cursor, mut keys) =
            (u64::from_le_bytes(cursor.try_into().expect("a cursor")), Vec::new());
        let mut show = |key: &[u8]| keys.extend([&[key.len() as u8], key].concat());
        busy.iter().filter(|_| cursor == 0).for_each(|key| show(key));
        let next = self.shards.entry(heard.shard).or_default().memory.list(cursor, &mut show);
        self.tell(now, heard.shard, (kind::KEYS, 0), &[tag, &next.to_le_bytes(), &keys]);
    }

    /// Sends what is due, and returns when there is more.
    pub fn flush(&mut self, scene: &mut Scene) -> Option<Duration> {
        self.connection.flush(scene.time(), &mut self.inbox);
        for sending in self.connection.sendings() {
            for datagram in sending.bytes.chunks(sending.segment_bytes.max(1)) {
                scene.send(sending.to, datagram.into(), Cargo::None);
            }
        }
        self.connection.clear_sendings();
        let due = self.connection.due();
        (due != Time::NEVER).then(|| scene.clock.when(due).max(scene.now))
    }
}
