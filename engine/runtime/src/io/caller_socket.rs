//! A client's one socket. It is unconnected, since it talks to every node.

use std::{
    cell::Cell,
    io,
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    sync::Arc,
};

use nix::{
    cmsg_space,
    sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt},
};
use socket2::Socket;

use super::{
    Outgoing, Tally,
    batch::{Reads, SendSpace, Sends},
    endpoint::{Endpoint, Salvage},
    socket::{self, Port},
};
use crate::limits::RECEIVE_BATCH;

// The buffers belong to the thread, so that a process may have thousands of clients. They are
// taken out while in use, since whoever gets a datagram may use another client.
thread_local! {
    static READS: Cell<Option<Reads>> = const { Cell::new(None) };
    static SEND_SPACES: Cell<Option<[SendSpace; 2]>> = const { Cell::new(None) };
}

/// Never blocks.
pub(crate) struct CallerSocket {
    endpoint: Endpoint,
    has_gso: bool,
    /// Addresses whose hosts have said that nothing listens there.
    refusals: Vec<SocketAddr>,
}

impl CallerSocket {
    /// Only datagrams that stay on loopback `may_fragment`.
    pub(crate) fn bind(address: SocketAddr, may_fragment: bool) -> io::Result<CallerSocket> {
        let port = Port { gro: true, between_nodes: !may_fragment, ..Port::plain("client") };
        let group = port.try_bind(address)?;
        let (socket, has_gso) = (group.sockets[0].clone(), group.has_gso());
        setsockopt(&socket, sockopt::Ipv4RecvErr, &true)?;
        if address.is_ipv6() {
            setsockopt(&socket, sockopt::Ipv6RecvErr, &true)?;
        }
        let endpoint = Endpoint { socket, peer: None, gso: has_gso, watched: false, warned: false };
        Ok(CallerSocket { endpoint, has_gso, refusals: Vec::new() })
    }

    pub(crate) fn socket(&self) -> &Arc<Socket> {
        &self.endpoint.socket
    }

    pub(crate) fn set_gso(&mut self, on: bool) {
        self.endpoint.gso = on && self.has_gso;
    }

    /// What cannot be sent is lost, as it might be on the way.
    pub(crate) fn send<'a>(&mut self, outgoing: impl Iterator<Item = Outgoing<'a>>) {
        let kept = SEND_SPACES.try_with(Cell::take).ok().flatten();
        let mut spaces = kept.unwrap_or_else(|| [SendSpace::new(), SendSpace::new()]);
        let [space, salvage_space] = &mut spaces;
        let mut sends = space.begin();
        for outgoing in outgoing {
            for part in outgoing.split(self.endpoint.gso) {
                if sends.is_full() {
                    self.submit(&mut sends, salvage_space);
                }
                sends.push(&self.endpoint, part);
            }
        }
        self.submit(&mut sends, salvage_space);
        _ = SEND_SPACES.try_with(|kept| kept.set(Some(spaces)));
    }

    /// Empties `sends`.
    fn submit(&mut self, sends: &mut Sends<'_, '_>, space: &mut SendSpace) {
        let (mut next, mut patient) = (0, true);
        while next < sends.len() {
            match sends.send_from(next, usize::MAX) {
                Ok(sent) if next + sent == sends.len() => break,
                Ok(sent) => next += sent,
                Err(errno) => {
                    // The error may be an earlier datagram's, and more of those may wait.
                    self.read_errors();
                    let (outgoing, mut tally) = (sends.get(next), Tally::default());
                    tally.sent.add(outgoing.count(), outgoing.bytes.len());
                    let mut salvage = Salvage { space, tally: &mut tally, patient };
                    salvage.retry(&mut self.endpoint, outgoing, errno);
                    (next, patient) = (next + 1, salvage.patient);
                }
            }
            // A batch that ends early does not say why.
            self.read_errors();
        }
        sends.clear();
    }

    /// Gives `take` each datagram of one batch of reads, and counts them.
    pub(crate) fn read(&mut self, mut take: impl FnMut(SocketAddr, &mut [u8])) -> usize {
        let kept = READS.try_with(Cell::take).ok().flatten();
        let Some(mut reads) = kept.or_else(|| Reads::new().ok()) else { return 0 };
        reads.fill(0, self.endpoint.socket.as_fd());
        if reads.has_failed {
            // An error is reported ahead of whatever is queued.
            self.read_errors();
            reads.fill(0, self.endpoint.socket.as_fd());
            if reads.has_failed {
                self.read_errors();
            }
        }
        let mut count = 0;
        while let Some(incoming) = reads.take() {
            if !incoming.truncated {
                count += incoming.count();
                let datagrams = incoming.bytes.chunks_mut(incoming.segment);
                datagrams.for_each(|datagram| take(incoming.from, datagram));
            }
        }
        _ = READS.try_with(|kept| kept.set(Some(reads)));
        count
    }

    /// Empties the error queue, without which the socket would stay ready.
    #[cold]
    fn read_errors(&mut self) {
        let descriptor = self.endpoint.socket.as_raw_fd();
        let mut control = cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
        let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
        while let Ok(error) =
            recvmsg::<SockaddrStorage>(descriptor, &mut [], Some(&mut control), flags)
        {
            let is_refusal = error.cmsgs().into_iter().flatten().any(|message| match message {
                ControlMessageOwned::Ipv4RecvErr(cause, _)
                | ControlMessageOwned::Ipv6RecvErr(cause, _) => {
                    cause.ee_errno == libc::ECONNREFUSED as u32
                }
                _ => false,
            });
            let to = error.address.and_then(|to| match to.as_sockaddr_in() {
                Some(&to) => Some(SocketAddr::from(to)),
                None => to.as_sockaddr_in6().map(|&to| socket::canonical(to.into())),
            });
            if is_refusal && self.refusals.len() < RECEIVE_BATCH {
                self.refusals.extend(to);
            }
        }
    }

    /// The addresses that have refused a datagram since the last call.
    pub(crate) fn refusals(&mut self) -> impl Iterator<Item = SocketAddr> {
        self.refusals.drain(..)
    }
}
