//! A bare UDP echo. It gets bare payloads, each known by the number that it starts with.

mod pending;
mod socket;

use std::{net::SocketAddr, time::Duration};

use ringway::driver::XdpSocket;
use ringway_proto::{
    Epoch,
    limits::{
        DATAGRAM_BYTES_DEFAULT,
        shard::{SEGMENTS_MAX, UDP_BYTES_MAX},
    },
};

use self::{pending::Pending, socket::Socket};
use crate::{
    Answer, Error, Plan,
    books::Books,
    nanos,
    pace::Window,
    report::Tally,
    target::{Request, Target},
};

pub(crate) const NUMBER_BYTES: usize = size_of::<u64>();

pub(crate) struct Echo {
    address: SocketAddr,
    socket: Socket,
    /// Takes the place of the socket.
    xdp: Option<XdpSocket>,
    pending: Pending,
    timeout: Duration,
    size: usize,
    datagram_bytes: usize,
    /// The size of a full send, and the one that is being filled.
    send_bytes: usize,
    out: Vec<u8>,
    datagrams: u64,
}

impl Echo {
    pub fn connect(plan: &Plan) -> Result<Echo, Error> {
        let fit = |bytes: usize| (bytes / plan.size).max(1);
        let packed = plan.batch.unwrap_or(fit(DATAGRAM_BYTES_DEFAULT)).min(fit(UDP_BYTES_MAX));
        let datagram_bytes = packed * plan.size;
        Ok(Echo {
            address: plan.target,
            socket: Socket::connect(plan.target, plan.uses_gso())?,
            xdp: plan.xdp.then(|| XdpSocket::towards(plan.target, 1)).transpose()?,
            pending: Pending::default(),
            timeout: plan.timeout,
            size: plan.size,
            datagram_bytes,
            send_bytes: datagram_bytes * SEGMENTS_MAX.min(UDP_BYTES_MAX / datagram_bytes),
            out: Vec::new(),
            datagrams: 0,
        })
    }

    fn expire(&mut self, books: &mut Books<'_>) {
        let now = books.now();
        if let Some(due) = self.pending.mark_overdue(now.saturating_sub(nanos(Window::PATIENCE))) {
            books.window.shrink(due, now);
        }
        while let Some(request) = self.pending.expire(now.saturating_sub(nanos(self.timeout))) {
            books.lost(request);
        }
    }
}

impl Target for Echo {
    fn burst(&self) -> u64 {
        (self.send_bytes / self.size) as u64
    }

    fn buffer_bytes(&self) -> usize {
        if self.xdp.is_some() { XdpSocket::BUFFER_BYTES } else { self.socket.buffer_bytes }
    }

    fn send(
        &mut self,
        requests: impl Iterator<Item = Request>,
        books: &mut Books<'_>,
    ) -> Result<(), Error> {
        self.out.clear();
        for request in requests {
            self.out.extend_from_slice(&self.pending.open(request).to_le_bytes());
            self.out.extend_from_slice(&books.payloads().get(request.variant)[NUMBER_BYTES..]);
        }
        self.datagrams += self.out.len().div_ceil(self.datagram_bytes) as u64;
        match &mut self.xdp {
            Some(_) if self.out.is_empty() => {}
            Some(xdp) => {
                xdp.push(0, self.address, &self.out, self.datagram_bytes);
                xdp.flush();
            }
            None => self.socket.send(&self.out, self.datagram_bytes)?,
        }
        Ok(())
    }

    fn receive(&mut self, books: &mut Books<'_>) -> Result<bool, Error> {
        let mut has_come = false;
        let mut take = |datagram: &[u8]| {
            for payload in datagram.chunks(self.size) {
                has_come = true;
                let known = payload.split_first_chunk().and_then(|(number, rest)| {
                    Some((self.pending.close(u64::from_le_bytes(*number))?, rest))
                });
                let Some((request, rest)) = known else {
                    books.unexpected();
                    continue;
                };
                let is_echo = *rest == books.payloads().get(request.variant)[NUMBER_BYTES..];
                let answer = || Answer { owner: "", epoch: Epoch(0), hops: 0, payload };
                books.replied(request, 0, is_echo, answer);
            }
        };
        match &mut self.xdp {
            Some(xdp) => xdp.receive(|_, _, datagram| take(datagram)),
            None => self.socket.receive()?.for_each(take),
        }
        self.expire(books);
        match self.socket.refused && !self.socket.heard {
            true => Err(Error::Refused(self.address)),
            false => Ok(has_come),
        }
    }

    fn in_flight(&self) -> u64 {
        self.pending.timely()
    }

    fn wait(&mut self, time: Duration) -> Result<(), Error> {
        match &mut self.xdp {
            Some(xdp) => xdp.wait(time)?,
            None => self.socket.wait(time)?,
        }
        Ok(())
    }

    fn count_datagrams(&mut self, tally: &mut Tally) {
        (tally.datagrams, tally.dropped) = (self.datagrams, self.socket.dropped.into());
        tally.dropped += self.xdp.as_mut().map_or(0, XdpSocket::drops);
    }
}
