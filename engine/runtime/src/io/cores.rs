//! How many shards to run, and on which cores.

use std::{
    os::{linux::net::SocketAddrExt, unix::net},
    thread,
};

use core_affinity::CoreId;
use ringway_proto::limits::SHARDS_MAX;

use crate::Pinning;

/// The processors that this process may use. Read it before any thread is pinned.
#[derive(Clone, Debug)]
pub(crate) struct Cores {
    /// The cpuset, which need not start at 0.
    pub allowed: Vec<usize>,
    /// How many of them its CPU quota keeps busy.
    pub usable: usize,
}

/// A core for one shard. Other nodes on the host see it as taken until this is dropped.
pub(crate) struct Seat {
    pub core: usize,
    _claim: Option<net::UnixDatagram>,
}

impl Cores {
    pub(crate) fn of_this_thread() -> Cores {
        let ids = core_affinity::get_core_ids().unwrap_or_default();
        Cores {
            allowed: ids.into_iter().map(|core| core.id).collect(),
            usable: thread::available_parallelism().map_or(1, usize::from),
        }
    }

    pub(crate) fn default_shards(&self) -> usize {
        self.usable.min(SHARDS_MAX.into())
    }

    /// Under a quota, spinning spends the time that the control thread needs.
    pub(crate) fn has_quota(&self) -> bool {
        self.usable < self.allowed.len()
    }

    /// A seat, or none, for each shard. `Auto` searches from a random `start`, because nodes in
    /// other network namespaces cannot see its claims.
    pub(crate) fn seats(
        &self,
        pinning: &Pinning,
        shards: usize,
        start: usize,
    ) -> Vec<Option<Seat>> {
        let mut seats: Box<dyn Iterator<Item = Seat>> = match pinning {
            Pinning::Cores(cores) => {
                Box::new(cores.iter().cycle().map(|&core| Seat { core, _claim: claim(core) }))
            }
            // With a quota the cores are shared with other containers, whose load is unknown.
            Pinning::Auto if !self.has_quota() => {
                let count = self.allowed.len();
                let cores =
                    (0..count).map(move |step| self.allowed[(start % count + step) % count]);
                Box::new(cores.filter_map(|core| Some(Seat { core, _claim: Some(claim(core)?) })))
            }
            Pinning::Auto | Pinning::Off => Box::new(std::iter::empty()),
        };
        (0..shards).map(|_| seats.next()).collect()
    }
}

/// An abstract socket name is exclusive, needs no file, and is freed when its process dies.
fn claim(core: usize) -> Option<net::UnixDatagram> {
    let name = net::SocketAddr::from_abstract_name(format!("ringway/core/{core}")).ok()?;
    let socket = net::UnixDatagram::bind_addr(&name).ok()?;
    socket.shutdown(std::net::Shutdown::Both).ok()?;
    Some(socket)
}

impl Seat {
    /// Pins the calling thread. Failing to is only a warning.
    pub(crate) fn take(self) -> Option<Seat> {
        let pinned = core_affinity::set_for_current(CoreId { id: self.core });
        if !pinned {
            tracing::warn!("cannot pin a shard to core {}, so it runs unpinned", self.core);
        }
        pinned.then_some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cores_of(seats: &[Option<Seat>]) -> Vec<Option<usize>> {
        seats.iter().map(|seat| seat.as_ref().map(|seat| seat.core)).collect()
    }

    /// Numbers that no real node, and no other run of this test, claims.
    fn private(core: usize) -> usize {
        std::process::id() as usize * 10_000 + core
    }

    #[test]
    fn a_cpuset_of_two_gives_two_shards_on_those_cores_and_a_second_node_takes_neither() {
        let cores = Cores { allowed: vec![private(2), private(5)], usable: 2 };
        assert_eq!(cores.default_shards(), 2);
        let first = cores.seats(&Pinning::Auto, 3, 1);
        assert_eq!(cores_of(&first), [Some(private(5)), Some(private(2)), None]);
        assert_eq!(cores_of(&cores.seats(&Pinning::Auto, 1, 0)), [None]);
    }

    #[test]
    fn nodes_on_one_host_take_different_cores() {
        let cores = Cores { allowed: (10..14).map(private).collect(), usable: 4 };
        let nodes: Vec<_> = (0..4).flat_map(|_| cores.seats(&Pinning::Auto, 1, 0)).collect();
        assert_eq!(cores_of(&nodes), (10..14).map(private).map(Some).collect::<Vec<_>>());
    }

    #[test]
    fn a_quota_of_two_on_sixteen_cores_gives_two_unpinned_shards() {
        let cores = Cores { allowed: (20..36).map(private).collect(), usable: 2 };
        assert_eq!((cores.default_shards(), cores.has_quota()), (2, true));
        assert_eq!(cores_of(&cores.seats(&Pinning::Auto, 2, 0)), [None, None]);
    }

    #[test]
    fn the_real_cpuset_is_seen_and_a_failed_pin_is_survived() {
        let check = || {
            let last = *Cores::of_this_thread().allowed.last().unwrap();
            assert!(Seat { core: 1023, _claim: None }.take().is_none());
            assert!(Seat { core: last, _claim: None }.take().is_some());
            let cores = Cores::of_this_thread();
            assert_eq!((cores.default_shards(), cores.allowed), (1, vec![last]));
        };
        thread::spawn(check).join().unwrap();
    }
}
