//! The client protocol, plain or sealed.

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use ringway_proto::{
    Session,
    seal::{Cipher, ClientSeal, FromNode, Keyring, TAG_BYTES},
    wire::client::{
        Command, Failure, Notice, Reply, {self},
    },
};

use crate::{Error, dialect::Dialect, keys::KEY_BYTES, socket::Socket};

const HELLO_INTERVAL: Duration = Duration::from_millis(100);
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(5);

pub(crate) struct Client {
    seal: Option<ClientSeal>,
    /// Zero until the node has said.
    shards: u8,
    /// Whether replies should name their owner.
    named: bool,
    must_greet: bool,
}

impl Client {
    /// Greets the node at the other end of `socket`, and waits for its answer.
    pub fn connect(
        socket: &mut Socket,
        target: SocketAddr,
        keys: Option<&Keyring>,
        named: bool,
    ) -> Result<Client, Error> {
        let session = Session(getrandom::u64().map_err(io::Error::other)?);
        let seal = keys.map(|keys| ClientSeal::new(session, keys, Cipher::default()));
        let mut client = Client { seal, shards: 0, named, must_greet: false };
        let start = Instant::now();
        while start.elapsed() < HANDSHAKE_TIME_MAX {
            let hello = client.hello();
            socket.send(&hello, hello.len())?;
            socket.wait(HELLO_INTERVAL)?;
            let mut heard = false;
            for datagram in socket.receive()? {
                client.read(datagram, |_, _| {});
                heard = true;
            }
            if client.shards > 0 {
                return Ok(client);
            } else if socket.refused {
                return Err(Error::Refused(target));
            } else if heard {
                // A refusal must not start a tight loop of greetings.
                std::thread::sleep(HELLO_INTERVAL);
            }
        }
        Err(Error::NoHandshake(target))
    }

    fn hello(&mut self) -> Vec<u8> {
        if let Some(seal) = &mut self.seal {
            return seal.hello();
        }
        let mut hello = client::header(0).into();
        Command::Hello.encode(&mut hello).expect("a hello has no key or payload");
        hello
    }
}

impl Dialect for Client {
    fn shards(&self) -> u8 {
        self.shards
    }

    fn overhead(&self) -> usize {
        client::HEADER_BYTES + self.seal.as_ref().map_or(0, |seal| seal.overhead().0 + TAG_BYTES)
    }

    fn request_bytes(&self, size: usize) -> usize {
        let empty = Command::Request { id: 0, key: &[0; KEY_BYTES], payload: &[], named: false };
        empty.encoded_len() + size
    }

    #[inline]
    fn begin(&mut self, out: &mut Vec<u8>, shard: u8) {
        if let Some(seal) = &self.seal {
            out.resize(out.len() + seal.overhead().0, 0);
        }
        out.extend_from_slice(&client::header(shard));
    }

    #[inline]
    fn push(&mut self, out: &mut Vec<u8>, id: u64, key: &[u8; KEY_BYTES], payload: &[u8]) {
        let request = Command::Request { id, key, payload, named: self.named };
        request.encode(out).expect("the plan's size was checked");
    }

    #[inline]
    fn finish(&mut self, out: &mut Vec<u8>, start: usize, shard: u8) {
        if let Some(seal) = &mut self.seal {
            out.extend_from_slice(&[0; TAG_BYTES]);
            seal.seal(shard, &mut out[start..]).expect("the node has welcomed this client");
        }
    }

    #[inline]
    fn read(
        &mut self,
        datagram: &mut [u8],
        mut each: impl FnMut(u64, Result<Reply<'_>, Failure>),
    ) -> bool {
        let body = match &mut self.seal {
            None => datagram,
            Some(seal) => match seal.open(datagram) {
                Ok(FromNode::Body(_, body)) => body,
                Ok(FromNode::Welcome) => {
                    self.shards = seal.shards().unwrap_or(1);
                    return true;
                }
                Ok(FromNode::HelloAgain | FromNode::Resumed) => {
                    self.must_greet = true;
                    return true;
                }
                Ok(FromNode::Refused(_)) | Err(_) => return false,
            },
        };
        for notice in client::notices(body) {
            match notice {
                Ok(Notice::Reply(reply)) => each(reply.id, Ok(reply)),
                Ok(Notice::Failed { id, failure }) => each(id, Err(failure)),
                Ok(Notice::Info(info)) => self.shards = info.shards,
                _ => return false,
            }
        }
        true
    }

    fn take_greeting(&mut self) -> Option<Vec<u8>> {
        std::mem::take(&mut self.must_greet).then(|| self.hello())
    }
}
