//! What AF_XDP needs from the host, and how to say what is missing.

use std::{fs, io, net::Ipv6Addr};

use nix::sys::resource::{Resource, getrlimit};

use super::device::{Device, Driver};
use crate::{io::advertise, limits::xdp::QUEUE_BYTES};

const NEEDED: [(&str, u32); 3] = [("CAP_NET_ADMIN", 12), ("CAP_NET_RAW", 13), ("CAP_BPF", 39)];
const CAP_IPC_LOCK: u32 = 14;
/// It includes `CAP_BPF`.
const CAP_SYS_ADMIN: u32 = 21;
/// Devices that `doctor` describes.
const DEVICES_MAX: usize = 4;

/// What stands between this process and AF_XDP, on each device that has one of the host's
/// addresses. It only asks, and changes no device.
pub(crate) fn describe(shards: usize) -> Vec<String> {
    let mut devices: Vec<Device> = Vec::new();
    for ip in advertise::candidates(Ipv6Addr::UNSPECIFIED.into()) {
        if devices.len() < DEVICES_MAX && !devices.iter().any(|it| it.addresses.contains(&ip)) {
            devices.extend(Device::with_any(&[ip]).ok().flatten());
        }
    }
    if devices.is_empty() {
        return vec!["--io xdp lacks a network device with an address".into()];
    }
    let describe = |device: &Device| {
        let driver = device.driver();
        let mut lacks = missing(device, &driver);
        if device.has_program {
            lacks.push("a device with no XDP program, unless that is the node's own".into());
        }
        let mode = if driver.has_zero_copy == Some(true) { "zero-copy" } else { "copy mode" };
        let verdict = match lacks.is_empty() {
            true => format!("has what it needs, in {mode}"),
            false => format!("lacks {}", lacks.join("; ")),
        };
        let advice = queue_advice(device, &driver, shards).map(|advice| format!("; {advice}"));
        let Driver { name, queues, .. } = driver;
        let (device, advice) = (&device.name, advice.unwrap_or_default());
        format!("--io xdp on {device} (driver {name}, receive queues: {queues}) {verdict}{advice}")
    };
    devices.iter().map(describe).collect()
}

/// Fails with all that is missing, before the device is touched.
pub(super) fn ensure(device: &Device, driver: &Driver) -> io::Result<()> {
    match missing(device, driver)[..] {
        [] => Ok(()),
        ref lacks => Err(io::Error::other(format!("it lacks {}", lacks.join("; ")))),
    }
}

fn missing(device: &Device, driver: &Driver) -> Vec<String> {
    let mut lacks = Vec::new();
    let held = capabilities();
    let has =
        |bit: u32| held >> bit & 1 == 1 || bit == NEEDED[2].1 && held >> CAP_SYS_ADMIN & 1 == 1;
    let names: Vec<_> =
        NEEDED.iter().filter(|(_, bit)| !has(*bit)).map(|(name, _)| *name).collect();
    if !names.is_empty() {
        lacks.push(format!("the capabilities {}", names.join(", ")));
    }
    let locked = u64::from(driver.queues) * QUEUE_BYTES as u64;
    if !has(CAP_IPC_LOCK) && getrlimit(Resource::RLIMIT_MEMLOCK).is_ok_and(|it| it.0 < locked) {
        lacks.push(format!("CAP_IPC_LOCK, or {} MiB of locked memory (ulimit -l)", locked >> 20));
    }
    // A bond runs the program, but its frames arrive on its members' queues.
    if !device.is_ethernet || driver.has_xdp == Some(false) || driver.name == "bonding" {
        lacks.push(format!(
            "an Ethernet driver with AF_XDP support, which {:?} is not",
            driver.name
        ));
    }
    lacks
}

/// The calling thread's effective capabilities. If they cannot be read, trying will tell.
fn capabilities() -> u64 {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(u64::MAX)
}

pub(super) fn queue_advice(device: &Device, driver: &Driver, shards: usize) -> Option<String> {
    ((driver.queues as usize) < shards).then(|| {
        format!(
            "of {shards} shards only {} can have a queue, and the others send through the kernel; try ethtool -L {} combined {shards}",
            driver.queues, device.name
        )
    })
}

/// A step of the set-up that the kernel may refuse.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Load,
    Attach,
    Open,
    Bind,
}

impl Step {
    /// Adds the likely cause to an error.
    pub(super) fn explain(self) -> impl Fn(io::Error) -> io::Error {
        move |error| {
            let cause = match (self, error.raw_os_error().unwrap_or(0)) {
                (Step::Load, libc::EACCES) => "this kernel also wants CAP_PERFMON for the program",
                (_, libc::EPERM) => {
                    "the capabilities must be the host's, not a user namespace's, and a seccomp profile must allow bpf and AF_XDP"
                }
                (Step::Load, _) => "it needs Linux 6.1 or later, built with BPF and XDP sockets",
                (Step::Attach, libc::EBUSY | libc::EEXIST) => {
                    "the device has another XDP program, which ringway never replaces"
                }
                (Step::Attach, _) => {
                    "the driver has no XDP, or none with this MTU, these offloads or so many queues"
                }
                (Step::Open, libc::ENOBUFS | libc::ENOMEM) => {
                    "grant CAP_IPC_LOCK, or raise the limit on locked memory (ulimit -l)"
                }
                (Step::Open, libc::EAFNOSUPPORT) => {
                    "the kernel or a sandbox, such as RestrictAddressFamilies, has no AF_XDP"
                }
                (Step::Bind, libc::EBUSY) => "another AF_XDP socket holds one of its queues",
                (Step::Open | Step::Bind, _) => return error,
            };
            io::Error::new(error.kind(), format!("{error}; {cause}"))
        }
    }
}
