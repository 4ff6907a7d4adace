//! No key is served by two nodes at one instant.
//!
//! A node counts as serving whatever any snapshot allows that one of its shards could still act
//! on, until the lease in it ends in true time. Handler calls and replies must fall inside that.

use std::time::Duration;

use ringway_proto::{ClusterId, Epoch, Id, Range};

use super::Breach;
use crate::HostId;

const NAME: &str = "single owner";

/// What one snapshot allows one host.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    /// The host.
    pub host: HostId,
    /// Its cluster. Separate clusters have separate keys.
    pub cluster: Option<ClusterId>,
    /// The snapshot.
    pub serial: u64,
    /// The keys.
    pub range: Range,
    /// Their epoch.
    pub epoch: Epoch,
    /// The true time at which the host's clock ends the lease.
    pub until: Duration,
}

/// The permits in force.
#[derive(Default)]
pub struct Owners(Vec<Permit>);

impl Owners {
    /// Checks a permit that starts at `now` against those of other hosts.
    pub fn check(&self, now: Duration, new: &Permit) -> Result<(), Breach> {
        let rival = self.0.iter().find(|old| {
            let rivals = old.host != new.host && old.cluster == new.cluster;
            rivals && old.until.min(new.until) > now && old.range.overlaps(new.range)
        });
        let Some(old) = rival else { return Ok(()) };
        let detail = format!(
            "n{} may serve {:?} under epoch {}, while n{} may serve {:?} under epoch {} for {:?} more",
            new.host,
            new.range,
            new.epoch,
            old.host,
            old.range,
            old.epoch,
            old.until - now
        );
        Err(Breach::new(NAME, detail))
    }

    /// Puts a permit in force.
    pub fn insert(&mut self, permit: Permit) {
        self.0.push(permit);
    }

    /// The host can no longer act on snapshots before `serial`.
    pub fn retire(&mut self, host: HostId, serial: u64) {
        self.0.retain(|permit| permit.host != host || permit.serial >= serial);
    }

    /// Checks that `host` may do `act` for `key` under `epoch` at true time `at`.
    pub fn check_act(
        &self,
        host: HostId,
        act: &str,
        key: Id,
        epoch: Epoch,
        at: Duration,
    ) -> Result<(), Breach> {
        let permitted = self.0.iter().any(|permit| {
            (permit.host, permit.epoch) == (host, epoch)
                && permit.until > at
                && permit.range.contains(key)
        });
        let detail =
            || format!("n{host} {act} for {key:?} under epoch {epoch} at {at:?}, with no lease");
        permitted.then_some(()).ok_or_else(|| Breach::new(NAME, detail()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn permit(host: HostId, start: u64, end: u64) -> Permit {
        let range = Range::new(Id::from_prefix(start), Id::from_prefix(end));
        Permit {
            host,
            cluster: None,
            serial: 1,
            range,
            epoch: Epoch(1),
            until: SECOND * (host as u32 + 1),
        }
    }

    #[test]
    fn an_overlap_fails_until_the_lease_ends_or_its_snapshot_is_drained() {
        let mut owners = Owners(vec![permit(0, 10, 20)]);
        let just_before = SECOND - Duration::from_nanos(1);
        assert!(owners.check(just_before, &permit(1, 19, 5)).is_err());
        assert!(owners.check(just_before, &permit(1, 20, 10)).is_ok());
        assert!(owners.check(SECOND, &permit(1, 19, 5)).is_ok());
        owners.retire(0, 1);
        assert!(owners.check(just_before, &permit(1, 19, 5)).is_err());
        owners.retire(0, 2);
        assert!(owners.check(just_before, &permit(1, 19, 5)).is_ok());
    }

    #[test]
    fn an_act_needs_the_key_the_epoch_and_the_time() {
        let owners = Owners(vec![permit(0, 10, 20)]);
        let act = |host, key, epoch, at| {
            owners.check_act(host, "acts", Id::from_prefix(key), Epoch(epoch), at)
        };
        assert!(act(0, 10, 1, Duration::ZERO).is_ok());
        assert!(act(1, 10, 1, Duration::ZERO).is_err());
        assert!(act(0, 20, 1, Duration::ZERO).is_err());
        assert!(act(0, 10, 2, Duration::ZERO).is_err());
        assert!(act(0, 10, 1, SECOND).is_err());
    }
}
