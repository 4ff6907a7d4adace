//! Questions to the kernel over netlink, and its notices.

use std::{
    io::{self, Read},
    iter,
    net::IpAddr,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use nix::sys::socket::{NetlinkAddr, bind};
use socket2::{Domain, Protocol, Socket, Type};

const HEADER_BYTES: usize = 16;
/// The kernel makes no message larger than this.
const MESSAGE_BYTES_MAX: usize = 32 * 1024;
/// Flags in the top bits of an attribute's kind.
const KIND_FLAGS: u16 = 0xc000;

pub(super) struct Netlink {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Netlink {
    /// A socket of `protocol` that also hears `groups`, which count from 1.
    pub(super) fn new(protocol: i32, groups: &[u32]) -> io::Result<Netlink> {
        let (domain, protocol) = (Domain::from(libc::AF_NETLINK), Protocol::from(protocol));
        // The kernel answers inside the call that asks.
        let socket = Socket::new(domain, Type::DGRAM.nonblocking(), Some(protocol))?;
        let groups = groups.iter().map(|group| 1 << (group - 1)).sum();
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
        Ok(Netlink { socket, buffer: vec![0; MESSAGE_BYTES_MAX] })
    }

    /// Sends a message of `kind` with a fixed `head`, and returns the body of the answer.
    pub(super) fn ask(
        &mut self,
        kind: u16,
        head: &[u8],
        attributes: &[(u16, &[u8])],
    ) -> io::Result<&[u8]> {
        let mut message = [&[0; HEADER_BYTES], head].concat();
        for (kind, value) in attributes {
            message.extend([4 + value.len() as u16, *kind].map(u16::to_ne_bytes).as_flattened());
            message.extend(*value);
            message.resize(message.len().next_multiple_of(4), 0);
        }
        let length = message.len() as u32;
        message[..4].copy_from_slice(&length.to_ne_bytes());
        let kind_and_flags = [kind, libc::NLM_F_REQUEST as u16].map(u16::to_ne_bytes);
        message[4..8].copy_from_slice(kind_and_flags.as_flattened());
        self.socket.send(&message)?;
        match self.read()?.next() {
            Some((kind, body)) if i32::from(kind) == libc::NLMSG_ERROR => {
                Err(io::Error::from_raw_os_error(-(number(body, 0).unwrap_or(0) as i32)))
            }
            answer => Ok(answer.ok_or(io::ErrorKind::InvalidData)?.1),
        }
    }

    /// The kinds and bodies of the messages in the next datagram.
    pub(super) fn read(&mut self) -> io::Result<impl Iterator<Item = (u16, &[u8])>> {
        let length = self.socket.read(&mut self.buffer)?;
        let mut rest = &self.buffer[..length];
        Ok(iter::from_fn(move || {
            let length = number(rest, 0)? as usize;
            let message = (short(rest, 4)?, rest.get(HEADER_BYTES..length)?);
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            Some(message)
        }))
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// What follows the fixed head of a message, or fills a nested attribute.
#[derive(Clone, Copy)]
pub(super) struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    pub(super) fn after(head_bytes: usize, body: &'a [u8]) -> Attributes<'a> {
        Attributes(body.get(head_bytes..).unwrap_or_default())
    }

    pub(super) fn get(self, kind: u16) -> Option<&'a [u8]> {
        let mut rest = self.0;
        loop {
            let length = usize::from(short(rest, 0)?);
            let value = rest.get(4..length)?;
            if short(rest, 2)? & !KIND_FLAGS == kind {
                return Some(value);
            }
            rest = rest.get(length.next_multiple_of(4)..)?;
        }
    }

    pub(super) fn nested(self, kind: u16) -> Attributes<'a> {
        Attributes(self.get(kind).unwrap_or_default())
    }

    pub(super) fn number(self, kind: u16) -> Option<u32> {
        number(self.get(kind)?, 0)
    }

    pub(super) fn ip(self, kind: u16) -> Option<IpAddr> {
        ip(self.get(kind)?)
    }

    pub(super) fn text(self, kind: u16) -> String {
        text(self.get(kind).unwrap_or_default())
    }
}

pub(super) fn short(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// A C string.
pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
