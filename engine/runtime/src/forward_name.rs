//! Follows a `forward-to` name, on a thread that serves neither packets nor leases.

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
    sync::Arc,
    thread,
};

use crate::{
    builder::Resolve,
    io::socket,
    limits::SERVER_LOOKUP_INTERVAL,
    mailbox::Shared,
    resolver::{Resolver, Seed},
};

/// Tells the shards where `name` points until they stop. Nobody waits for the thread to end, since
/// a lookup cannot be interrupted.
pub(crate) fn follow(name: Seed, resolve: Resolve, shared: &Arc<Shared>) -> io::Result<()> {
    let mut resolver = Resolver::new(&[name], resolve, Ipv6Addr::UNSPECIFIED.into());
    let shared = Arc::downgrade(shared);
    let running = move || shared.upgrade().filter(|shared| shared.stop.get().is_none());
    let work = move || {
        let (mut current, mut refuses) = (None, false);
        loop {
            resolver.refresh(drop);
            let mut found = resolver.addresses();
            // An address without a route never refuses, so it would never be left.
            found.retain(|&address| socket::towards(address, u8::MAX).is_ok());
            let chosen = choose(&found, current, refuses);
            if let Some(address) = chosen.filter(|_| chosen != current) {
                tracing::debug!(%address, "forward-to has a new address");
                running()?.shards.iter().for_each(|mailbox| {
                    mailbox.server_address.put(address);
                    mailbox.bell.ring();
                });
                current = chosen;
            }
            // A refusal in the first half may be from the address before.
            for _ in 0..2 {
                thread::sleep(SERVER_LOOKUP_INTERVAL / 2);
                refuses = running()?.server_refused.take().is_some();
            }
        }
    };
    thread::Builder::new().name("ringway-forward".into()).spawn::<_, Option<()>>(work).map(drop)
}

/// One server gets all of a node's traffic, so the address stays for as long as it is good.
fn choose(found: &[SocketAddr], current: Option<SocketAddr>, refuses: bool) -> Option<SocketAddr> {
    let place = found.iter().position(|&address| Some(address) == current);
    found.iter().cycle().nth(place.map_or(0, |place| place + usize::from(refuses))).copied()
}
