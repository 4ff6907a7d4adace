//! Checks a builder's settings and fills in their defaults.

use std::{
    env,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use ringway_proto::{
    Timing,
    control::lease::Seating,
    data::gateway,
    limits::{
        KEY_BYTES_MAX, SHARDS_MAX,
        route::{ENTRY_MEMORY_BYTES, TABLE_ENTRIES_MIN},
        seal::{DATAGRAM_BYTES_MAX, DATAGRAM_BYTES_MIN},
        shard::LOOSE_PAYLOAD_BYTES_MAX,
    },
};

use crate::{
    Builder, Consistency, Error, Gateway, Keyring, Name, Pinning,
    builder::KeySource,
    io::{
        cores::Cores,
        socket::{self, canonical},
    },
    limits::{GATEWAY_NAP_MAX, GATEWAYS_MAX, HOST_BYTES_MAX, PORT_DEFAULT, SEEDS_MAX, WEIGHT_MAX},
    read_keys,
    resolver::Seed,
    store::Store,
};

/// The data directory of a node that is given none: `$XDG_STATE_HOME/ringway`, or else
/// `~/.local/state/ringway`.
pub fn default_data_dir() -> Result<PathBuf, Error> {
    (env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute()))
        .or_else(|| Some(env::home_dir()?.join(".local/state")))
        .map(|state| state.join("ringway"))
        .ok_or_else(|| Error::setting("data-dir", "there is no home directory, so name one"))
}

/// The settings that need more than copying from the builder.
pub(crate) struct Settings {
    pub cluster: Name,
    pub name: Name,
    pub seating: Seating,
    pub keys: Keyring,
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub advertise: Option<SocketAddr>,
    pub seeds: Vec<Seed>,
    pub cores: Cores,
    pub shards: u8,
    pub gateways: Vec<gateway::Gateway>,
    pub forward_to: Option<Seed>,
}

fn require(holds: bool, setting: &'static str, problem: impl ToString) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::setting(setting, problem.to_string())) }
}

/// Whether datagrams sent to `ip` reach one host.
pub(crate) fn is_unicast(ip: IpAddr) -> bool {
    !ip.is_unspecified() && !ip.is_multicast() && ip != IpAddr::from([255; 4])
}

impl Settings {
    pub(crate) fn check(builder: &Builder) -> Result<Settings, Error> {
        let cores = Cores::of_this_thread();
        let listen =
            builder.listen.map_or_else(|| (socket::wildcard(), PORT_DEFAULT).into(), canonical);
        let settings = Settings {
            cluster: builder.cluster.parse().map_err(|error| Error::setting("cluster", error))?,
            name: name(builder.name.as_deref())?,
            seating: seating(builder)?,
            listen,
            advertise: builder.advertise.map(canonical),
            seeds: builder.join.iter().map(|text| seed(text, listen)).collect::<Result<_, _>>()?,
            shards: shards(builder, &cores)?,
            gateways: builder.gateways.iter().map(gateway).collect::<Result<_, _>>()?,
            forward_to: builder.forward_to.as_ref().map(|to| server(&to.0)).transpose()?,
            data_dir: builder.data_dir.clone().map_or_else(default_data_dir, Ok)?,
            keys: match &builder.keys {
                Some(KeySource::File(path)) => {
                    check_path("key-file", path).and_then(|()| read_keys(path))?
                }
                Some(KeySource::Given(keys)) => keys.clone(),
                None => return Err(Error::setting("key-file", "a cluster key is required")),
            },
            cores,
        };
        crate::keys::require_cluster_keys(&settings.keys)?;
        settings.check_addresses(builder)?;
        settings.check_limits(builder)?;
        require(!settings.data_dir.as_os_str().is_empty(), "data-dir", "the path is empty")?;
        check_path("data-dir", &settings.data_dir)?;
        require(
            builder.init || !settings.seeds.is_empty() || Store::is_used(&settings.data_dir),
            "join",
            format!(
                "the data directory {:?} belongs to no cluster yet; name a member to join, or turn the init setting on to found one",
                settings.data_dir
            ),
        )?;
        Ok(settings)
    }

    fn check_addresses(&self, builder: &Builder) -> Result<(), Error> {
        let listen = self.listen;
        let two_ports = "the port above is needed too, so 65535 cannot work";
        require(listen.port() != u16::MAX, "listen", two_ports)?;
        let usable = listen.ip().is_unspecified() || is_unicast(listen.ip());
        require(usable, "listen", format!("{} is not the address of one host", listen.ip()))?;
        if let Some(advertise) = self.advertise {
            let ip = advertise.ip();
            let problem =
                format!("peers cannot reach a node at {ip}; give an address of this host");
            require(is_unicast(ip), "advertise", problem)?;
            require(advertise.port() != u16::MAX, "advertise", two_ports)?;
            let problem = format!("{ip} is not of the same IP version as listen, {listen}");
            require(socket::reaches(listen.ip(), ip), "advertise", problem)?;
        }
        if let Some(Seed::Address(target)) = self.forward_to {
            let loops = builder.gateways.iter().map(Gateway::address).any(|gateway| {
                let any = gateway.ip().is_unspecified() && target.ip().is_loopback();
                gateway.port() == target.port() && (any || gateway.ip() == target.ip())
            });
            require(!loops, "forward-to", format!("{target} is this node's own gateway"))?;
        }
        Ok(())
    }

    fn check_limits(&self, builder: &Builder) -> Result<(), Error> {
        require(self.seeds.len() <= SEEDS_MAX, "join", format!("at most {SEEDS_MAX} are allowed"))?;
        let problem = format!("at most {GATEWAYS_MAX} are allowed");
        require(self.gateways.len() <= GATEWAYS_MAX, "gateway", problem)?;
        require(
            (DATAGRAM_BYTES_MIN..=DATAGRAM_BYTES_MAX).contains(&builder.datagram_bytes),
            "datagram-bytes",
            format!("it must be from {DATAGRAM_BYTES_MIN} to {DATAGRAM_BYTES_MAX}"),
        )?;
        let problem = format!("it must be at most {GATEWAY_NAP_MAX:?}");
        require(builder.gateway_nap <= GATEWAY_NAP_MAX, "gateway-nap", problem)?;
        let problem = format!("it must be at most {WEIGHT_MAX}");
        require(builder.weight <= WEIGHT_MAX, "weight", problem)?;
        require(builder.tables.budget > 0, "table-budget", "it must be above 0")?;
        let least = TABLE_ENTRIES_MIN * ENTRY_MEMORY_BYTES;
        let problem = format!("it must be at least {least} bytes, which the smallest table takes");
        require(builder.tables.memory >= least, "table-memory", problem)?;
        if let Pinning::Cores(cores) = &builder.pinning {
            let allowed = &self.cores.allowed;
            for core in cores {
                let problem = format!("core {core} is not among the allowed {allowed:?}");
                require(allowed.contains(core), "pinning", problem)?;
            }
        }
        Ok(())
    }
}

fn name(given: Option<&str>) -> Result<Name, Error> {
    if let Some(name) = given {
        return name.parse().map_err(|error| Error::setting("name", error));
    }
    let host = nix::unistd::gethostname().unwrap_or_default();
    host.to_string_lossy().parse().map_err(|error| {
        Error::setting("name", format!("the host name {host:?} cannot serve as one: {error}"))
    })
}

fn seating(builder: &Builder) -> Result<Seating, Error> {
    let is_founder = builder.init && builder.consistency == Consistency::Exclusive;
    let problem = "a founder is its cluster's first arbiter, so init needs it to be true";
    require(builder.arbiter || !is_founder, "arbiter", problem)?;
    let zone = builder.zone.as_deref().map(str::parse).transpose();
    let lease = builder.lease.map(Timing::new).transpose();
    Ok(Seating {
        zone: zone.map_err(|error| Error::setting("zone", error))?,
        is_willing: builder.arbiter,
        lease: lease.map_err(|error| Error::setting("lease", error))?,
    })
}

fn shards(builder: &Builder, cores: &Cores) -> Result<u8, Error> {
    (u8::try_from(builder.shards.unwrap_or(cores.default_shards())).ok())
        .filter(|shards| (1..=SHARDS_MAX).contains(shards))
        .ok_or_else(|| Error::setting("shards", format!("it must be from 1 to {SHARDS_MAX}")))
}

fn seed(text: &str, listen: SocketAddr) -> Result<Seed, Error> {
    let seed = text.parse().map_err(|why| bad_host("join", text, why))?;
    if let Seed::Address(address) = seed {
        let problem = format!("{address} is not of the same IP version as listen, {listen}");
        require(socket::reaches(listen.ip(), address.ip()), "join", problem)?;
    }
    Ok(seed)
}

/// Unlike a member, a server has no usual port.
fn server(text: &str) -> Result<Seed, Error> {
    let has_port = text.contains(':') && !text.trim().ends_with(']');
    let parsed = match text.trim().parse::<IpAddr>() {
        Err(_) if has_port => text.parse(),
        _ => Err("expected HOST:PORT"),
    };
    parsed.map_err(|why| bad_host("forward-to", text, why))
}

fn bad_host(setting: &'static str, text: &str, why: &str) -> Error {
    let problem = if text.len() > HOST_BYTES_MAX { why.into() } else { format!("{text:?}: {why}") };
    Error::setting(setting, problem)
}

/// Refuses a path that no system call takes, before some error repeats it.
fn check_path(setting: &'static str, path: &Path) -> Result<(), Error> {
    let problem = format!("a path has fewer than {} bytes", libc::PATH_MAX);
    require(path.as_os_str().len() < libc::PATH_MAX as usize, setting, problem)
}

fn gateway(gateway: &Gateway) -> Result<gateway::Gateway, Error> {
    let Gateway::Bytes { offset, len, .. } = *gateway else { return Ok(gateway::Gateway::Statsd) };
    let problem = format!("a key has 1 to {KEY_BYTES_MAX} bytes, not {len}");
    require((1..=KEY_BYTES_MAX).contains(&len), "gateway", problem)?;
    let problem = format!("the key must end within the first {LOOSE_PAYLOAD_BYTES_MAX} bytes");
    require(offset <= LOOSE_PAYLOAD_BYTES_MAX - len, "gateway", problem)?;
    Ok(gateway::Gateway::Bytes { offset, len: len as u8 })
}
