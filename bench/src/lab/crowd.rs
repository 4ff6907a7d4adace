//! Many small clients of the raw protocol, each with a socket and one request in flight.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::Result;
use mio::{Events, Interest, Poll, Token, net::UdpSocket};
use ringway_loadgen::key;

use super::{Lab, Process, callers::KEYS, cost};
use crate::data::Figures;

/// The raw protocol repairs nothing, so a client that has waited this long asks anew.
const PATIENCE: Duration = Duration::from_millis(200);
const PAYLOAD: [u8; 64] = [7; 64];
/// The bytes of `docs/reference/client-protocol.md`, which every release speaks.
const TO_NODE: u8 = 0x18;
const REQUEST: u8 = 0x02;
const REPLY: u8 = 0x81;

struct Crowd {
    poll: Poll,
    /// Each client's socket, and when it last asked.
    clients: Vec<(UdpSocket, Instant)>,
    sent: u64,
}

impl Crowd {
    fn new(node: SocketAddr, count: usize) -> Result<Crowd> {
        let poll = Poll::new()?;
        let connect = |index| {
            let mut socket = UdpSocket::bind((node.ip(), 0).into())?;
            socket.connect(node)?;
            poll.registry().register(&mut socket, Token(index), Interest::READABLE)?;
            Ok((socket, Instant::now() - PATIENCE))
        };
        let clients = (0..count).map(connect).collect::<Result<_>>()?;
        Ok(Crowd { poll, clients, sent: 0 })
    }

    fn ask(&mut self, client: usize, now: Instant) -> Result<()> {
        let (id, key) = (self.sent.to_le_bytes(), key(self.sent as u32 % KEYS));
        let body = (id.len() + key.len() + PAYLOAD.len()) as u8;
        let head = [TO_NODE, 0, REQUEST, key.len() as u8, body, 0];
        self.clients[client].0.send(&[&head[..], &id, &key, &PAYLOAD].concat())?;
        (self.clients[client].1, self.sent) = (now, self.sent + 1);
        Ok(())
    }

    /// Returns how many replies came. The last requests are awaited, so that each is paid for.
    fn run(&mut self, time: Duration) -> Result<u64> {
        let (end, mut events) = (Instant::now() + time, Events::with_capacity(512));
        let (mut replies, mut answer, mut review) = (0, [0; 2048], Instant::now());
        while replies < self.sent.max(1) && Instant::now() < end + PATIENCE {
            let now = Instant::now();
            if now >= review && now < end {
                review = now + PATIENCE / 4;
                for client in 0..self.clients.len() {
                    if now - self.clients[client].1 >= PATIENCE {
                        self.ask(client, now)?;
                    }
                }
            }
            self.poll.poll(&mut events, Some(PATIENCE / 4))?;
            for Token(client) in events.iter().map(|event| event.token()) {
                let bytes = self.clients[client].0.recv(&mut answer).unwrap_or(0);
                if answer[..bytes].get(2) == Some(&REPLY) {
                    replies += 1;
                    if now < end {
                        self.ask(client, now)?;
                    }
                }
            }
        }
        Ok(replies)
    }
}

/// Sets what `count` such clients of `node` get against the CPU time of `servers`.
pub fn measure(lab: &Lab, node: SocketAddr, count: usize, servers: &[Process]) -> Result<Figures> {
    let mut crowd = Crowd::new(node, count)?;
    let (replies, cpu) = lab.generate_for(servers, || crowd.run(lab.time()))?;
    cost::of_replies(crowd.sent, replies, cpu)
}
