//! The client ports that a client was given, by address or by name.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    thread,
};

use crossbeam::channel::{self, Receiver, TryRecvError};

use crate::{
    RequestError,
    builder::Resolve,
    io::socket,
    limits::{CLIENT_PORT_DEFAULT, HOST_BYTES_MAX, SEEDS_MAX},
    resolver::{Resolver, Seed},
};

pub(crate) struct Targets {
    resolver: Resolver,
    /// The result of the lookup that is under way.
    lookup: Option<Receiver<Resolver>>,
}

impl Targets {
    /// Blocks while it looks names up.
    pub(crate) fn new(
        texts: impl Iterator<Item = String>,
        resolve: Resolve,
    ) -> Result<Targets, RequestError> {
        let seeds: Vec<_> = texts.take(SEEDS_MAX + 1).map(parse).collect::<Result<_, _>>()?;
        if !(1..=SEEDS_MAX).contains(&seeds.len()) {
            return Err(RequestError::Address(format!("a client takes 1 to {SEEDS_MAX} of them")));
        }
        let mut resolver = Resolver::new(&seeds, resolve, socket::wildcard());
        resolver.refresh(drop);
        if resolver.in_order().is_empty() {
            let names = resolver.unresolved().join(", ");
            return Err(RequestError::Address(format!("cannot look up {names}")));
        }
        Ok(Targets { resolver, lookup: None })
    }

    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.resolver.in_order()
    }

    /// Where to bind. A sealed client goes on to nodes of which it knows nothing yet.
    pub(super) fn local_address(&self, is_sealed: bool) -> SocketAddr {
        let addresses = self.addresses();
        let local = socket::local_for(addresses[0]);
        let is_fixed = !is_sealed && !self.resolver.has_names();
        match is_fixed && addresses.iter().all(|&address| socket::local_for(address) == local) {
            true => local,
            false => (socket::wildcard(), 0).into(),
        }
    }

    /// Looks the names up again, on a thread that no call waits for.
    pub(super) fn look_up(&mut self) {
        if self.lookup.is_none() && self.resolver.has_names() {
            let (mut resolver, (done, lookup)) = (self.resolver.clone(), channel::bounded(1));
            self.lookup = Some(lookup);
            _ = thread::Builder::new().name("ringway-resolve".into()).spawn(move || {
                resolver.refresh(drop);
                done.send(resolver)
            });
        }
    }

    /// The addresses, if a lookup has just changed them.
    pub(super) fn take_change(&mut self) -> Option<Vec<SocketAddr>> {
        let result = self.lookup.as_ref()?.try_recv();
        self.lookup.take_if(|_| !matches!(result, Err(TryRecvError::Empty)));
        let old = std::mem::replace(&mut self.resolver, result.ok()?);
        Some(self.addresses()).filter(|new| *new != old.in_order())
    }
}

fn parse(text: String) -> Result<Seed, RequestError> {
    match text.parse::<SocketAddr>() {
        // A node that listens on every address gives this as its own.
        Ok(address) if address.ip().is_unspecified() && address.port() != 0 => {
            let loopback: IpAddr = match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            };
            Ok(Seed::Address((loopback, address.port()).into()))
        }
        _ => Seed::parse(&text, CLIENT_PORT_DEFAULT).map_err(|why| {
            let shown = &text[..text.floor_char_boundary(HOST_BYTES_MAX)];
            RequestError::Address(format!("{shown:?}: {why}"))
        }),
    }
}
