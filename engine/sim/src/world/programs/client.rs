//! A program that sends and requests through the product's own client.

use std::{collections::BTreeMap, io, net::SocketAddr, time::Duration};

use ringway_proto::{
    Session, Time,
    client::{Attempts, CallError, Connection, ConnectionConfig, Requester, Socket},
    limits::client::TIMEOUT_DEFAULT,
    seal::Keyring,
    wire::client::Failure,
};

use super::Scene;
use crate::{
    check::Breach,
    world::{Cargo, Loss},
};

struct Call {
    key: Vec<u8>,
    attempts: Attempts,
    /// When it goes again, unless an attempt is under way.
    retry_at: Option<Time>,
}

struct Waiter(usize, Attempts);

impl Requester for Waiter {
    fn start_by(&self) -> Time {
        self.1.start_by()
    }

    fn has_given_up(&self, now: Time) -> bool {
        now >= self.1.give_up()
    }
}

#[derive(Default)]
struct Datagrams(Vec<Vec<u8>>);

impl Socket for Datagrams {
    fn send(&mut self, _shard: u8, datagram: &[u8]) -> io::Result<()> {
        self.0.push(datagram.into());
        Ok(())
    }
}

pub(super) struct Client {
    address: SocketAddr,
    connection: Connection<Waiter>,
    /// By their messages' numbers.
    calls: BTreeMap<usize, Call>,
}

impl Client {
    /// A client of the port at `address`, which needs keys unless it is on loopback.
    pub fn new(address: SocketAddr, keys: Option<Keyring>, rng: &mut fastrand::Rng) -> Client {
        let (session, random) = (Session(rng.u64(..)), rng.u64(..));
        let config = ConnectionConfig { address, keys, pin: None, session, random };
        let connection = Connection::new(config).expect("a client of another host has keys");
        Client { address, connection, calls: BTreeMap::new() }
    }

    pub fn set_keys(&mut self, keys: &Keyring) {
        self.connection.set_keys(keys);
    }

    pub fn call(&mut self, now: Time, number: usize, key: &[u8]) {
        let attempts = Attempts::new(now, TIMEOUT_DEFAULT);
        self.calls.insert(number, Call { key: key.into(), attempts, retry_at: Some(now) });
    }

    /// The messages that only this process knows of.
    pub fn held(&self) -> Vec<usize> {
        let waiting = self.calls.iter().filter(|(_, call)| call.retry_at.is_some());
        waiting.map(|(&number, _)| number).collect()
    }

    pub fn receive_refusal(&mut self) {
        self.connection.receive_error(&io::ErrorKind::ConnectionRefused.into());
    }

    pub fn receive(&mut self, scene: &mut Scene, datagram: &mut [u8]) -> Result<(), Breach> {
        let (mut sent, mut failures, mut verdict) = (Datagrams::default(), Vec::new(), Ok(()));
        self.connection.receive(scene.time(), datagram, &mut sent, |Waiter(number, _), result| {
            match result {
                Err(failure) => failures.push((number, failure)),
                Ok(_) if self.calls.remove(&number).is_some() && verdict.is_ok() => {
                    verdict = scene.ledger.conclude(number, scene.now, result);
                }
                Ok(_) => {}
            }
        });
        sent.0.into_iter().for_each(|datagram| scene.send(self.address, datagram, Cargo::None));
        verdict?;
        failures.into_iter().try_for_each(|(number, why)| self.fail(scene, number, why.into()))
    }

    /// Makes the attempts that are due, and returns when there is more to do.
    pub fn work(&mut self, scene: &mut Scene) -> Result<Option<Duration>, Breach> {
        let now = scene.time();
        self.calls.retain(|_, call| call.retry_at.is_some() || now < call.attempts.give_up());
        let due = self.calls.iter().filter(|(_, call)| call.retry_at.is_some_and(|at| at <= now));
        for number in due.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.attempt(scene, number)?;
        }
        let next = self.calls.values().map(|call| call.retry_at.unwrap_or(call.attempts.give_up()));
        Ok(next.min().map(|next| scene.clock.when(next)))
    }

    fn attempt(&mut self, scene: &mut Scene, number: usize) -> Result<(), Breach> {
        let call = self.calls.get_mut(&number).expect("the call is due");
        let is_request = scene.ledger.messages[number].is_request;
        let waiter = is_request.then_some(Waiter(number, call.attempts));
        let (payload, mut sent) = (scene.ledger.payload(number), Datagrams::default());
        let result = self.connection.submit(scene.time(), &call.key, &payload, waiter, &mut sent);
        // Any datagram before the message's own is a greeting.
        let message = result.is_ok().then(|| sent.0.pop()).flatten();
        sent.0.into_iter().for_each(|datagram| scene.send(self.address, datagram, Cargo::None));
        if let Some(datagram) = message {
            scene.send(self.address, datagram, Cargo::of(vec![number]));
            let message = &mut scene.ledger.messages[number];
            (message.dropped, message.lost) = (None, None);
            call.retry_at = None;
            if !is_request {
                self.calls.remove(&number);
            }
        }
        result.or_else(|error| self.fail(scene, number, error))
    }

    fn fail(&mut self, scene: &mut Scene, number: usize, error: CallError) -> Result<(), Breach> {
        let Some(call) = self.calls.get_mut(&number) else { return Ok(()) };
        let has_left = call.retry_at.is_none();
        let failure = match call.attempts.retry(scene.time(), error) {
            Ok(at) => {
                call.retry_at = Some(at);
                return Ok(());
            }
            Err(CallError::Failed(failure)) => failure,
            // The rest also tell the caller that nothing was handled.
            Err(_) => Failure::Retry,
        };
        self.calls.remove(&number);
        scene.ledger.lose((!has_left).then_some(number), Loss::Unsent);
        match scene.ledger.messages[number].is_request {
            true => scene.ledger.conclude(number, scene.now, Err(failure)),
            false => Ok(()),
        }
    }
}
