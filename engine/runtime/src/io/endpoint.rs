//! One socket of a reactor, and what to do when a send on it fails.

use std::{net::SocketAddr, os::fd::AsFd, sync::Arc};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
};
use ringway_proto::DropReason;
use socket2::Socket;

use super::{Outgoing, Tally, batch::SendSpace};
use crate::limits::SEND_PATIENCE_MS;

pub(super) struct Endpoint {
    pub socket: Arc<Socket>,
    /// The address that it is connected to. Sockets that a node listens on never are.
    pub peer: Option<SocketAddr>,
    pub gso: bool,
    /// The back end is reading it.
    pub watched: bool,
    /// A failure has been logged; the rest are only counted.
    pub warned: bool,
}

/// The slow path for the failed sends of one batch.
pub(super) struct Salvage<'a> {
    pub space: &'a mut SendSpace,
    pub tally: &'a mut Tally,
    /// The batch may still wait for room in a full socket.
    pub patient: bool,
}

impl Salvage<'_> {
    /// Sends `outgoing` another way if there is one, and otherwise counts it. The kernel refused
    /// it whole, so nothing arrives twice.
    pub(super) fn retry(&mut self, endpoint: &mut Endpoint, outgoing: Outgoing<'_>, errno: Errno) {
        match errno {
            Errno::EIO | Errno::EINVAL | Errno::EMSGSIZE if outgoing.count() > 1 => {
                let mut all_went = true;
                for single in outgoing.split(false) {
                    all_went &= self.send(endpoint, single);
                }
                if all_went && std::mem::take(&mut endpoint.gso) {
                    self.tally.gso_failures += 1;
                    tracing::warn!(to = %outgoing.to, "segmentation offload failed ({errno}), so it is now off on this socket");
                }
            }
            // The socket may have room by now, or have reported the fate of an earlier datagram.
            _ => {
                self.tally.refused |= errno == Errno::ECONNREFUSED;
                self.send(endpoint, outgoing);
            }
        }
    }

    fn send(&mut self, endpoint: &mut Endpoint, outgoing: Outgoing<'_>) -> bool {
        let socket = endpoint.socket.as_fd();
        let mut sends = self.space.begin();
        sends.push(endpoint, outgoing);
        let mut result = sends.send_from(0, 1);
        if result == Err(Errno::EAGAIN) && std::mem::take(&mut self.patient) {
            _ = poll(&mut [PollFd::new(socket, PollFlags::POLLOUT)], SEND_PATIENCE_MS);
            result = sends.send_from(0, 1);
        }
        result.map_err(|errno| self.count(endpoint, outgoing, errno)).is_ok()
    }

    fn count(&mut self, endpoint: &mut Endpoint, outgoing: Outgoing<'_>, errno: Errno) {
        let reason = match errno {
            Errno::EAGAIN | Errno::ENOBUFS => DropReason::SendQueueFull,
            Errno::EMSGSIZE => DropReason::TooLarge,
            _ => DropReason::SendFailed,
        };
        self.tally.sent.datagrams -= outgoing.count() as u64;
        self.tally.sent.bytes -= outgoing.bytes.len() as u64;
        // Whoever takes the refusal counts the latest sends, these among them.
        if errno == Errno::ECONNREFUSED {
            self.tally.refused = true;
            return;
        }
        self.tally.dropped.add(reason, outgoing.messages as u64);
        if reason != DropReason::SendQueueFull && !std::mem::replace(&mut endpoint.warned, true) {
            let advice = match errno {
                Errno::EMSGSIZE => "; lower datagram-bytes to fit the path's MTU",
                _ => "",
            };
            tracing::warn!(to = %outgoing.to, "a send failed ({errno}), and further failures are only counted{advice}");
        }
    }
}
