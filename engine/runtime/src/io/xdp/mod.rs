//! The AF_XDP back end: datagrams on one device go past the kernel's IP and UDP layers.
//!
//! A [`program`] on the device hands the node's datagrams to one [`queue`] socket for each receive
//! queue, and each shard's [`Bypass`] reads some of those. A [`watcher`] thread finds next hops.
//! The ordinary sockets stay open, and carry whatever this back end leaves to the kernel.

mod assembler;
mod attachment;
#[allow(unsafe_code)]
mod bpf;
mod bypass;
mod claim;
mod device;
mod hops;
pub(crate) mod needs;
mod netlink;
mod packet;
mod program;
#[allow(unsafe_code)]
mod queue;
#[allow(unsafe_code)]
pub(super) mod ring;
mod routes;
pub(crate) mod socket;
#[cfg(test)]
mod tests;
mod watcher;

use std::{io, net::IpAddr, sync::Arc};

use self::{attachment::Attachment, device::Device, needs::Step, queue::Queue, watcher::Watcher};
pub(crate) use self::{bypass::Bypass, claim::Claim};
use super::socket::once_released;
use crate::{Error, error::Doing};

/// Takes `claims` over on the first device that has one of `addresses`, and returns each shard's
/// part. The program leaves the device when the last of them is dropped, or the process ends.
pub(crate) fn attach(
    addresses: &[IpAddr],
    claims: &[Claim],
    shards: usize,
) -> Result<Vec<Bypass>, Error> {
    let Some(device) = Device::with_any(addresses).doing("list the network devices")? else {
        let problem = "xdp needs a listen or client address on a network device, since loopback traffic stays with the kernel";
        return Err(Error::setting("io", problem));
    };
    let action = format!("use AF_XDP on {}, which the io setting demands", device.name);
    attach_to(&device, claims, shards).doing(action)
}

fn attach_to(device: &Device, claims: &[Claim], shards: usize) -> io::Result<Vec<Bypass>> {
    let driver = device.driver();
    needs::ensure(device, &driver)?;
    let attachment = Attachment::new(device, claims, driver.queues)?;
    let mut queues: Vec<Vec<Queue>> = (0..shards).map(|_| Vec::new()).collect();
    let mut is_zero_copy = true;
    for number in 0..driver.queues {
        let mut queue = Queue::new().map_err(Step::Open.explain())?;
        once_released(io::ErrorKind::ResourceBusy, || queue.bind(device.index, number))
            .map_err(Step::Bind.explain())?;
        attachment.insert(number, &queue)?;
        is_zero_copy &= queue.is_zero_copy();
        queues[number as usize % shards].push(queue);
    }
    tracing::info!(
        device = %device.name,
        driver = %driver.name,
        queues = driver.queues,
        zero_copy = is_zero_copy,
        "AF_XDP is on, so the host's firewall does not see this node's data, client and gateway traffic"
    );
    if let Some(advice) = needs::queue_advice(device, &driver, shards) {
        tracing::warn!("{advice}");
    }
    let watcher = Arc::new(Watcher::start(device.index, attachment, shards)?);
    let bypass = |(shard, queues)| Bypass::new(queues, claims, watcher.clone(), shard);
    Ok(queues.into_iter().enumerate().map(bypass).collect())
}
