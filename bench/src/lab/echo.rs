//! The floors: UDP echoes that parse nothing and seal nothing.

use std::{
    array,
    io::{IoSlice, IoSliceMut},
    net::{SocketAddr, UdpSocket},
    os::fd::AsRawFd,
};

use anyhow::Result;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg,
    recvmsg, sendmsg, setsockopt, sockopt,
};
use ringway_loadgen::{Plan, Protocol};
use ringway_proto::limits::shard::READ_BATCH;

use super::{Lab, Process, free_address, myself, wait_until};
use crate::data::Figures;

/// What an echo does to move many datagrams in one system call.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Batching {
    None,
    /// Read those that have queued up with recvmmsg, and answer them in one send, as a node does
    Queued,
    /// Take and return whole GSO batches
    Offloads,
}

/// A running echo.
pub struct Echo {
    process: [Process; 1],
    address: SocketAddr,
}

impl Echo {
    /// One that moves one datagram in each system call.
    pub fn bare(lab: &Lab) -> Result<Echo> {
        Echo::start(lab, "none")
    }

    /// One that answers together what has queued up.
    pub fn batching(lab: &Lab) -> Result<Echo> {
        Echo::start(lab, "queued")
    }

    /// One that moves a whole batch in each, with GRO and GSO.
    pub fn offloaded(lab: &Lab) -> Result<Echo> {
        Echo::start(lab, "offloads")
    }

    fn start(lab: &Lab, batching: &str) -> Result<Echo> {
        let address = free_address();
        let process =
            [lab.serve(myself()?.args(["echo", &address.to_string(), "--batching", batching]))?];
        wait_until("the echo listens", &process, || process[0].log().contains("listening"))?;
        Ok(Echo { process, address })
    }

    /// Measures it under the usual plan, as changed by `change`.
    pub fn load(&self, lab: &Lab, change: impl FnOnce(Plan) -> Plan) -> Result<Figures> {
        let plan = Plan { protocol: Protocol::Echo, ..lab.plan(self.address) };
        lab.load(&change(plan), &self.process)
    }
}

pub fn serve(address: SocketAddr, batching: Batching) -> Result<()> {
    let socket = UdpSocket::bind(address)?;
    setsockopt(&socket, sockopt::RcvBuf, &(8 << 20))?;
    setsockopt(&socket, sockopt::SndBuf, &(8 << 20))?;
    setsockopt(&socket, sockopt::UdpGroSegment, &(batching == Batching::Offloads))?;
    println!("listening on {}", socket.local_addr()?);
    let mut buffer = vec![0; 1 << 16];
    match batching {
        Batching::None => loop {
            let (length, sender) = socket.recv_from(&mut buffer)?;
            socket.send_to(&buffer[..length], sender)?;
        },
        Batching::Queued => serve_queued(&socket, &mut buffer),
        Batching::Offloads => serve_batches(&socket, &mut buffer),
    }
}

/// Datagrams of up to 1 KiB. A run of one sender and one size goes back in one GSO send.
fn serve_queued(socket: &UdpSocket, buffer: &mut [u8]) -> Result<()> {
    let (fd, mut headers) = (socket.as_raw_fd(), MultiHeaders::preallocate(READ_BATCH, None));
    let mut reads: Vec<(Option<SockaddrStorage>, usize, usize)> = Vec::new();
    loop {
        let mut slots = buffer.chunks_mut(1024).map(|slot| [IoSliceMut::new(slot)]);
        let mut slots: [_; READ_BATCH] = array::from_fn(|_| slots.next().expect("all fit"));
        let read = recvmmsg(fd, &mut headers, &mut slots, MsgFlags::MSG_WAITFORONE, None)?;
        reads.clear();
        reads.extend(read.enumerate().map(|(slot, it)| (it.address, it.bytes, slot * 1024)));
        for run in reads.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (sender, bytes, _) = run[0];
            let mut parts = [IoSlice::new(&[]); READ_BATCH];
            for (part, &(.., start)) in parts.iter_mut().zip(run) {
                *part = IoSlice::new(&buffer[start..][..bytes]);
            }
            let segment = Some(bytes as u16).filter(|_| run.len() > 1);
            let offload = segment.as_ref().map(ControlMessage::UdpGsoSegments);
            sendmsg(
                fd,
                &parts[..run.len()],
                offload.as_slice(),
                MsgFlags::empty(),
                sender.as_ref(),
            )?;
        }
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
