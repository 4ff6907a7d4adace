//! Turns the names of seeds, servers and client ports into addresses.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    str::FromStr,
};

use crate::{
    builder::Resolve,
    io::socket::{self, canonical},
    limits::{HOST_BYTES_MAX, PORT_DEFAULT, SEEDS_MAX},
    settings::is_unicast,
};

/// The system's resolver.
pub(crate) fn ask_system(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok((host, port).to_socket_addrs()?.collect())
}

/// A host as a setting gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Seed {
    Address(SocketAddr),
    Name(String, u16),
}

impl FromStr for Seed {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Seed, &'static str> {
        Seed::parse(text, PORT_DEFAULT)
    }
}

impl Seed {
    pub(crate) fn parse(text: &str, default_port: u16) -> Result<Seed, &'static str> {
        const BAD_PORT: &str = "a port is a number from 1 to 65535";
        let text = text.trim();
        if text.len() > HOST_BYTES_MAX {
            return Err("that is longer than any host name");
        }
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        let literal = text.parse().or(bare.parse().map(|ip: IpAddr| (ip, default_port).into()));
        if let Ok(address) = literal.map(canonical) {
            return match (is_unicast(address.ip()), address.port()) {
                (false, _) => Err("that is not the address of one host"),
                (true, 0) => Err(BAD_PORT),
                (true, _) => Ok(Seed::Address(address)),
            };
        }
        let (host, port) =
            text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
        if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        {
            return Err("that is neither an IP address nor a host name");
        }
        let port = port.map_or(Ok(default_port), str::parse).ok().filter(|&port| port != 0);
        Ok(Seed::Name(host.into(), port.ok_or(BAD_PORT)?))
    }
}

/// A seed with its last good answer.
#[derive(Clone)]
struct Entry {
    seed: Seed,
    addresses: Vec<SocketAddr>,
    failing: bool,
}

#[derive(Clone)]
pub(crate) struct Resolver {
    entries: Vec<Entry>,
    resolve: Resolve,
    listen: IpAddr,
}

impl Resolver {
    pub(crate) fn new(seeds: &[Seed], resolve: Resolve, listen: IpAddr) -> Resolver {
        let entry = |seed: &Seed| Entry {
            seed: seed.clone(),
            addresses: if let Seed::Address(address) = seed { vec![*address] } else { Vec::new() },
            failing: false,
        };
        Resolver { entries: seeds.iter().map(entry).collect(), resolve, listen }
    }

    pub(crate) fn has_names(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.seed, Seed::Name(..)))
    }

    /// Every address known, each once.
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        let mut all = self.in_order();
        all.sort();
        all
    }

    /// The same in the order of the seeds.
    pub(crate) fn in_order(&self) -> Vec<SocketAddr> {
        let mut seen = HashSet::new();
        let all = self.entries.iter().flat_map(|entry| &entry.addresses);
        all.copied().filter(|&address| seen.insert(address)).collect()
    }

    /// The names that have never had an address.
    pub(crate) fn unresolved(&self) -> Vec<String> {
        let name = |entry: &Entry| match &entry.seed {
            Seed::Name(host, port) if entry.addresses.is_empty() => Some(format!("{host}:{port}")),
            _ => None,
        };
        self.entries.iter().filter_map(name).collect()
    }

    /// Looks each name up, which may block, and reports each change as soon as it is known.
    pub(crate) fn refresh(&mut self, mut changed: impl FnMut(Vec<SocketAddr>)) {
        for index in 0..self.entries.len() {
            let entry = &mut self.entries[index];
            let Seed::Name(host, port) = &entry.seed else { continue };
            let answer = (self.resolve)(host, *port).map_err(|error| error.to_string());
            let usable = answer.and_then(|addresses| {
                let mut usable: Vec<_> = addresses.into_iter().map(canonical).collect();
                usable.retain(|to| is_unicast(to.ip()) && socket::reaches(self.listen, to.ip()));
                usable.truncate(SEEDS_MAX);
                usable.sort();
                let none = || format!("it has no address that {} can reach", self.listen);
                Some(usable).filter(|usable| !usable.is_empty()).ok_or_else(none)
            });
            let was_failing = std::mem::replace(&mut entry.failing, usable.is_err());
            match usable {
                Ok(addresses) if addresses != entry.addresses => {
                    tracing::debug!(host, ?addresses, "a name has new addresses");
                    entry.addresses = addresses;
                    changed(self.addresses());
                }
                Err(why) if !was_failing => {
                    tracing::warn!("cannot look up {host}, will retry: {why}")
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;

    fn address(text: &str) -> SocketAddr {
        text.parse().unwrap()
    }

    #[test]
    fn seeds_are_read_as_people_write_them() {
        for (text, expected) in [
            ("127.0.0.1", "127.0.0.1:7420"),
            (" 127.0.0.1:9 ", "127.0.0.1:9"),
            ("::1", "[::1]:7420"),
            ("[::1]", "[::1]:7420"),
            ("[::1]:9", "[::1]:9"),
            ("[::ffff:127.0.0.1]:9", "127.0.0.1:9"),
        ] {
            assert_eq!(text.parse(), Ok(Seed::Address(address(expected))), "{text}");
        }
        assert_eq!("host-a".parse(), Ok(Seed::Name("host-a".into(), 7420)));
        assert_eq!("a.test.:81".parse(), Ok(Seed::Name("a.test.".into(), 81)));
        for bad in ["", ":1", "a:0", "a:x", "a:65536", "a b", "udp://a", "0.0.0.0", "[::1]:0"] {
            assert!(bad.parse::<Seed>().is_err(), "{bad}");
        }
    }

    #[test]
    fn the_last_good_answer_outlives_failures() {
        let answers = Mutex::new(vec![
            Ok(vec![address("127.0.0.3:1")]),
            Ok(vec![address("[::1]:1")]),
            Err(io::Error::other("no answer")),
            Ok(vec![address("127.0.0.2:1"), address("[::1]:1")]),
        ]);
        let resolve = Arc::new(move |_: &str, _| answers.lock().unwrap().pop().unwrap());
        let mut resolver = Resolver::new(&["a".parse().unwrap()], resolve, [127, 0, 0, 1].into());
        let mut changes = Vec::new();
        for expected in ["127.0.0.2:1", "127.0.0.2:1", "127.0.0.2:1", "127.0.0.3:1"] {
            resolver.refresh(|addresses| changes.push(addresses));
            assert_eq!(resolver.addresses(), [address(expected)]);
        }
        assert_eq!(changes.len(), 2);
    }
}
