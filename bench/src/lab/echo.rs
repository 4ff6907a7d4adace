//! The floors: UDP echoes that parse nothing and seal nothing.

use std::{
    io::{IoSlice, IoSliceMut},
    net::{SocketAddr, UdpSocket},
    os::fd::AsRawFd,
};

use anyhow::Result;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use ringway_loadgen::{Plan, Protocol};

use super::{Lab, Process, free_address, myself, wait_until};
use crate::data::Figures;

/// A running echo.
pub struct Echo {
    process: [Process; 1],
    address: SocketAddr,
}

impl Echo {
    /// One that moves one datagram in each system call.
    pub fn bare(lab: &Lab) -> Result<Echo> {
        Echo::start(lab, &[])
    }

    /// One that moves a whole batch in each, with GRO and GSO.
    pub fn offloaded(lab: &Lab) -> Result<Echo> {
        Echo::start(lab, &["--offloads"])
    }

    fn start(lab: &Lab, flags: &[&str]) -> Result<Echo> {
        let address = free_address();
        let process = [lab.serve(myself()?.args(["echo", &address.to_string()]).args(flags))?];
        wait_until("the echo listens", &process, || process[0].log().contains("listening"))?;
        Ok(Echo { process, address })
    }

    /// Measures it under the usual plan, as changed by `change`.
    pub fn load(&self, lab: &Lab, change: impl FnOnce(Plan) -> Plan) -> Result<Figures> {
        let plan = Plan { protocol: Protocol::Echo, ..lab.plan(self.address) };
        lab.load(&change(plan), &self.process)
    }
}

pub fn serve(address: SocketAddr, offloads: bool) -> Result<()> {
    let socket = UdpSocket::bind(address)?;
    setsockopt(&socket, sockopt::RcvBuf, &(8 << 20))?;
    setsockopt(&socket, sockopt::SndBuf, &(8 << 20))?;
    setsockopt(&socket, sockopt::UdpGroSegment, &offloads)?;
    println!("listening on {}", socket.local_addr()?);
    let mut buffer = vec![0; 1 << 16];
    if offloads {
        return serve_batches(&socket, &mut buffer);
    }
    loop {
        let (length, sender) = socket.recv_from(&mut buffer)?;
        socket.send_to(&buffer[..length], sender)?;
    }
}

fn serve_batches(socket: &UdpSocket, buffer: &mut [u8]) -> Result<()> {
    let (fd, flags) = (socket.as_raw_fd(), MsgFlags::empty());
    let mut control = nix::cmsg_space!(i32);
    loop {
        let mut buffers = [IoSliceMut::new(buffer)];
        let read = recvmsg::<SockaddrStorage>(fd, &mut buffers, Some(&mut control), flags)?;
        let segment = read.cmsgs()?.find_map(|message| match message {
            ControlMessageOwned::UdpGroSegments(size) => Some(size as u16),
            _ => None,
        });
        let (length, sender) = (read.bytes, read.address);
        let offload = segment.as_ref().map(ControlMessage::UdpGsoSegments);
        sendmsg(
            fd,
            &[IoSlice::new(&buffer[..length])],
            offload.as_slice(),
            flags,
            sender.as_ref(),
        )?;
    }
}
