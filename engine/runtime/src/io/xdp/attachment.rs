//! The program on its device.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsRawFd, OwnedFd},
};

use super::{Claim, bpf, device::Device, needs::Step, program::Filter, queue::Queue};
use crate::io::socket::once_released;

/// The kernel takes the program off when this is dropped, or the process ends in any way.
pub(super) struct Attachment {
    link: OwnedFd,
    sockets: OwnedFd,
    claims: Vec<Claim>,
    filter: Filter,
}

impl Attachment {
    /// Until a queue has a socket, its traffic stays with the kernel.
    pub(super) fn new(device: &Device, claims: &[Claim], queues: u32) -> io::Result<Attachment> {
        let sockets = bpf::socket_map(queues).map_err(Step::Load.explain())?;
        let filter = filter(device, claims);
        let program = load(&filter, &sockets)?;
        let link = once_released(io::ErrorKind::ResourceBusy, || bpf::link(&program, device.index))
            .map_err(Step::Attach.explain())?;
        Ok(Attachment { link, sockets, claims: claims.into(), filter })
    }

    pub(super) fn insert(&self, number: u32, queue: &Queue) -> io::Result<()> {
        bpf::insert(&self.sockets, number, queue)
    }

    /// Changes the program if the device's addresses have changed.
    pub(super) fn follow(&mut self, device: &Device) -> io::Result<()> {
        let filter = filter(device, &self.claims);
        if filter != self.filter {
            bpf::relink(&self.link, &load(&filter, &self.sockets)?)?;
            self.filter = filter;
        }
        Ok(())
    }
}

fn load(filter: &Filter, sockets: &OwnedFd) -> io::Result<OwnedFd> {
    bpf::load(&filter.assemble(sockets.as_raw_fd())).map_err(Step::Load.explain())
}

/// Only the device's own addresses count, so nothing that is forwarded, broadcast or meant for
/// loopback can match.
fn filter(device: &Device, claims: &[Claim]) -> Filter {
    let targets = claims.iter().flat_map(|claim| {
        let covered = device.addresses.iter().filter(|&&ip| claim.covers(ip));
        covered.map(|&ip| SocketAddr::new(ip, claim.bound.port()))
    });
    Filter { device: device.index, mac: device.mac, targets: targets.collect() }
}
