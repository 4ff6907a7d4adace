//! Tries what a node needs from its host, on loopback.

use std::{fs, io, net::Ipv4Addr, sync::Arc, time::Duration};

use nix::sys::resource::{Resource, getrlimit};
use ringway_proto::limits::shard::SESSIONS_MAX;

use crate::io::{Outgoing, Reactor, bell::Bell, clock, cores::Cores, socket::Port, xdp};

/// One finding of [`check_host`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// What was checked.
    pub name: &'static str,
    /// What was found.
    pub finding: String,
    /// How to mend it, unless it is fine. A node runs either way, only slower or less robustly.
    pub advice: Option<String>,
}

impl Check {
    fn new(name: &'static str, finding: impl ToString, advice: Option<impl ToString>) -> Check {
        Check {
            name,
            finding: finding.to_string(),
            advice: advice.map(|advice| advice.to_string()),
        }
    }
}

/// Checks io_uring, offloads, socket buffers, cores, limits and AF_XDP, as this process finds them.
pub fn check_host() -> Vec<Check> {
    let mut checks = vec![match Bell::new().and_then(|bell| Reactor::uring(Arc::new(bell))) {
        Ok(_) => Check::new("io_uring", "works", None::<&str>),
        Err(error) => Check::new("io_uring", &error, Some(uring_advice(&error))),
    }];
    match offloads() {
        Ok(found) => checks.extend(found),
        Err(error) => checks.push(Check::new("sockets", error, Some("bring loopback up"))),
    }
    let cores = Cores::of_this_thread();
    let quota = if cores.has_quota() { " under a CPU quota" } else { "" };
    let finding = format!("{} of {} usable{quota}", cores.usable, cores.allowed.len());
    checks.push(Check::new("cores", finding, None::<&str>));
    // The soft limit is the process's own to raise.
    let (_, files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let wanted = (2 * SESSIONS_MAX * cores.default_shards()) as u64;
    let advice =
        format!("raise the limit on open files to {wanted}, or bytes gateways keep fewer sessions");
    checks.push(Check::new(
        "open files",
        format!("at most {files}"),
        (files < wanted).then_some(advice),
    ));
    checks.extend(fs::read_to_string("/proc/net/stat/arp_cache").ok().map(|ipv4| {
        neighbours(&(ipv4 + &fs::read_to_string("/proc/net/stat/ndisc_cache").unwrap_or_default()))
    }));
    // No node needs it unasked, so what it lacks is a finding and nothing to mend.
    let lacks = xdp::needs::describe(cores.default_shards());
    checks.extend(lacks.into_iter().map(|finding| Check::new("xdp", finding, None::<&str>)));
    checks
}

/// Whether the kernel's neighbour tables have had room, from their statistics: a row for each
/// core, in hexadecimal, whose 13th column counts the times that the table was full.
fn neighbours(statistics: &str) -> Check {
    let overflows = |row: &str| u64::from_str_radix(row.split_whitespace().nth(12)?, 16).ok();
    match statistics.lines().filter_map(overflows).sum::<u64>() {
        0 => Check::new("neighbours", "the kernel's table has always had room", None::<&str>),
        times => Check::new(
            "neighbours",
            format!("the kernel's table was full {times} times, so datagrams were lost"),
            Some(
                "raise the sysctl net.ipv4.neigh.default.gc_thresh3, and the same for ipv6, above the number of hosts in the subnet",
            ),
        ),
    }
}

/// Sends a batch of three datagrams to itself, and sees how they leave and arrive.
fn offloads() -> io::Result<[Check; 3]> {
    let group =
        Port { gro: true, ..Port::plain("listen") }.try_bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let mut reactor = Reactor::mio(Arc::new(Bell::new()?))?;
    reactor.add(0, group.sockets[0].clone(), group.has_gso())?;
    let (to, bytes) = (group.address, &[0; 3000]);
    let now = clock::now();
    reactor.wake_by(now, now + Duration::from_secs(1))?;
    reactor.exchange([Outgoing { segment: 1000, ..Outgoing::single(0, to, bytes) }], true)?;
    let gro = reactor.take().is_some_and(|incoming| incoming.count() > 1);
    let gso = group.has_gso() && reactor.tally().gso_failures == 0;
    let offload = |name, works: bool| {
        let advice = "batched traffic costs several times more without it; it needs Linux 5.0 and no sandbox in the way";
        Check::new(name, if works { "works" } else { "does not work" }, (!works).then_some(advice))
    };
    let buffers = format!("{} bytes", group.buffer_bytes());
    Ok([
        offload("GSO", gso),
        offload("GRO", gro),
        Check::new("socket buffers", buffers, group.buffer_advice()),
    ])
}

fn uring_advice(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "allow it in the container's seccomp profile, and set the sysctl kernel.io_uring_disabled to 0"
        }
        Some(libc::ENOMEM) => {
            "raise RLIMIT_MEMLOCK (ulimit -l), which all of a user's processes share, or the limit on memory (ulimit -v, ulimit -d)"
        }
        Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (ulimit -n)",
        _ => "it needs Linux 6.1 or later, built with io_uring",
    }
}

/// Why io_uring failed, and what to do about it.
pub(crate) fn explain_uring(error: &io::Error) -> String {
    format!("{error}; {}", uring_advice(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_table_that_was_full_names_its_sysctl() {
        let row = |fulls| format!("{}{fulls}\n", "00000001 ".repeat(12));
        let head = format!("{}table_fulls\n", "entries ".repeat(12));
        assert_eq!(neighbours(&(head.clone() + &row("00000000"))).advice, None);
        let check = neighbours(&(head + &row("0000000a") + &row("00000001")));
        assert!(check.finding.contains("11 times") && check.advice.unwrap().contains("gc_thresh3"));
    }
}
