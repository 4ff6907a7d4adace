//! A connected UDP socket that moves many datagrams in each call.
//!
//! quinn-udp will not do: it cannot count what the receive buffer drops, and it forbids the IP
//! fragmentation that a large payload needs.

use std::{
    io::{
        IoSlice, IoSliceMut, {self},
    },
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

use nix::{
    cmsg_space,
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::socket::{
        ControlMessage, ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg,
        sendmmsg, sendmsg, setsockopt, sockopt,
    },
};
use ringway_proto::limits::shard::SEGMENTS_MAX;
use socket2::{Domain, Type};

/// A read may hold a whole GRO batch.
const READ_BYTES: usize = 1 << 16;
const READS: usize = 32;
/// Asked for; the kernel caps it at `net.core.rmem_max`.
const BUFFER_BYTES: usize = 8 << 20;

pub(super) struct Socket {
    socket: socket2::Socket,
    gso: bool,
    inbox: Vec<u8>,
    /// The size of the receive buffer, as the kernel counts it.
    pub buffer_bytes: usize,
    /// Whether the kernel has said that nothing listens on the target.
    pub refused: bool,
    /// Whether anything has come from the target.
    pub heard: bool,
    /// Datagrams that the receive buffer had no room for.
    pub dropped: u32,
}

impl Socket {
    pub fn connect(target: SocketAddr, gso: bool) -> io::Result<Socket> {
        let socket = socket2::Socket::new(Domain::for_address(target), Type::DGRAM, None)?;
        socket.set_recv_buffer_size(BUFFER_BYTES)?;
        socket.set_send_buffer_size(BUFFER_BYTES)?;
        setsockopt(&socket, sockopt::RxqOvfl, &1)?;
        // A kernel without GRO has no GSO worth trying either; both only save time.
        let offloads = setsockopt(&socket, sockopt::UdpGroSegment, &true).is_ok();
        socket.connect(&target.into())?;
        let (inbox, buffer_bytes) = (vec![0; READS * READ_BYTES], socket.recv_buffer_size()?);
        Ok(Socket {
            socket,
            gso: gso && offloads,
            inbox,
            buffer_bytes,
            refused: false,
            heard: false,
            dropped: 0,
        })
    }

    /// Sends `bytes` as datagrams of `segment` bytes; the last may be shorter.
    pub fn send(&mut self, mut bytes: &[u8], segment: usize) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.try_send(bytes, segment) {
                Ok(sent) => bytes = &bytes[sent..],
                // This reports an earlier datagram, in place of sending these.
                Err(Errno::ECONNREFUSED) => self.refused = true,
                Err(Errno::EINTR) => {}
                Err(Errno::EIO | Errno::EINVAL | Errno::EMSGSIZE) if self.gso => self.gso = false,
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn try_send(&self, bytes: &[u8], segment: usize) -> nix::Result<usize> {
        let (fd, flags) = (self.socket.as_raw_fd(), MsgFlags::empty());
        if bytes.len() <= segment {
            return nix::sys::socket::send(fd, bytes, flags);
        }
        if self.gso {
            let size = segment as u16;
            let offload = [ControlMessage::UdpGsoSegments(&size)];
            return sendmsg::<()>(fd, &[IoSlice::new(bytes)], &offload, flags, None);
        }
        let datagrams: Vec<_> = bytes.chunks(segment).map(|bytes| [IoSlice::new(bytes)]).collect();
        let mut headers = MultiHeaders::<()>::preallocate(datagrams.len(), None);
        let sent = sendmmsg(fd, &mut headers, &datagrams, [None; SEGMENTS_MAX], [], flags)?;
        Ok(bytes.len().min(sent.count() * segment))
    }

    /// Reads what has arrived, without waiting.
    pub fn receive(&mut self) -> io::Result<impl Iterator<Item = &[u8]>> {
        // The length of each read, and of the datagrams in it.
        let mut shapes = [(0, 1); READS];
        let mut count = 0;
        {
            // Made anew, because the kernel shortens each header's room for control messages.
            let control = Some(cmsg_space!(i32, u32));
            let mut headers = MultiHeaders::<SockaddrStorage>::preallocate(READS, control);
            let mut buffers: Vec<_> =
                self.inbox.chunks_mut(READ_BYTES).map(|buffer| [IoSliceMut::new(buffer)]).collect();
            let fd = self.socket.as_raw_fd();
            match recvmmsg(fd, &mut headers, &mut buffers, MsgFlags::MSG_DONTWAIT, None) {
                Ok(reads) => {
                    for read in reads {
                        let mut segment = read.bytes;
                        for message in read.cmsgs()? {
                            match message {
                                ControlMessageOwned::UdpGroSegments(size) => {
                                    segment = size as usize
                                }
                                ControlMessageOwned::RxqOvfl(total) => self.dropped = total,
                                _ => {}
                            }
                        }
                        shapes[count] = (read.bytes, segment.max(1));
                        count += 1;
                    }
                }
                Err(Errno::ECONNREFUSED) => self.refused = true,
                Err(Errno::EAGAIN | Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        self.heard |= count > 0;
        let reads = self.inbox.chunks(READ_BYTES).zip(shapes).take(count);
        Ok(reads.flat_map(|(buffer, (bytes, segment))| buffer[..bytes].chunks(segment)))
    }

    /// Waits until something arrives, for at most `time`.
    pub fn wait(&self, time: Duration) -> io::Result<()> {
        let mut readable = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut readable, Some(time.into()), None) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}
