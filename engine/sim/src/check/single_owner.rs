//! No key is served by two nodes at one instant.
//!
//! A node counts as serving whatever any snapshot allows that one of its shards could still act
//! on, until the lease in it ends in true time. Handler calls must start inside that. A reply
//! needs a lease too, and no other node may have served its key since the call began.

use std::time::Duration;

use ringway_proto::{ClusterId, Epoch, Id, Range};

use super::{Breach, clusters::Clusters};
use crate::HostId;

const NAME: &str = "single owner";

/// What one snapshot allows one host.
#[derive(Clone, Copy, Debug)]
pub struct Permit {
    /// The host.
    pub host: HostId,
    /// Its cluster.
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
pub struct Owners {
    serving: Vec<Permit>,
    /// Those under which calls may only end.
    finishing: Vec<Permit>,
    /// Every permit that was no renewal, and when it began.
    grants: Vec<(Duration, Permit)>,
}

impl Owners {
    /// Checks a permit that starts at `now` against those of other hosts.
    pub fn check(&self, now: Duration, new: &Permit, clusters: &Clusters) -> Result<(), Breach> {
        let rival = self.serving.iter().find(|old| {
            old.host != new.host
                && old.until.min(new.until) > now
                && old.range.overlaps(new.range)
                && clusters.share_keys(old.cluster, new.cluster)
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
    pub fn insert(&mut self, now: Duration, permit: Permit) {
        let terms = |permit: &Permit| (permit.host, permit.cluster, permit.range, permit.epoch);
        if !self.serving.iter().any(|old| terms(old) == terms(&permit) && old.until > now) {
            self.grants.push((now, permit));
        }
        self.serving.push(permit);
    }

    /// Lets the calls that have started for some keys end.
    pub fn insert_finishing(&mut self, permit: Permit) {
        self.finishing.push(permit);
    }

    /// The host can no longer act on snapshots before `serial`.
    pub fn retire(&mut self, host: HostId, serial: u64) {
        for permits in [&mut self.serving, &mut self.finishing] {
            permits.retain(|permit| permit.host != host || permit.serial >= serial);
        }
    }

    /// Checks that `host` may start a call for `key` at true time `at`, under `epoch` if given.
    pub fn check_call(
        &self,
        host: HostId,
        key: Id,
        epoch: Option<Epoch>,
        at: Duration,
    ) -> Result<(), Breach> {
        let permits = |permit: &Permit| {
            permit.covers(host, key, at) && epoch.is_none_or(|epoch| permit.epoch == epoch)
        };
        let detail =
            || format!("n{host} delivered {key:?} under {epoch:?} at {at:?}, with no lease");
        self.serving.iter().any(permits).then_some(()).ok_or_else(|| Breach::new(NAME, detail()))
    }

    /// Checks that no other node may serve a key at true time `at`, when an application on `host`
    /// starts a call for it.
    pub fn check_start(
        &self,
        host: HostId,
        (cluster, key): (Option<ClusterId>, Id),
        at: Duration,
        clusters: &Clusters,
    ) -> Result<(), Breach> {
        let rival = self.serving.iter().find(|permit| {
            permit.host != host
                && permit.covers(permit.host, key, at)
                && clusters.share_keys(permit.cluster, cluster)
        });
        let Some(Permit { host: rival, .. }) = rival else { return Ok(()) };
        let detail =
            format!("the application of n{host} started on {key:?}, which n{rival} serves");
        Err(Breach::new(NAME, detail))
    }

    /// Checks that `host` may reply at true time `at` to a call for `key` that `began` earlier.
    pub fn check_reply(
        &self,
        host: HostId,
        key: Id,
        began: Duration,
        at: Duration,
        clusters: &Clusters,
    ) -> Result<(), Breach> {
        let breach =
            |why| Breach::new(NAME, format!("n{host} replied for {key:?} at {at:?}, {why}"));
        let mut permits = self.serving.iter().chain(&self.finishing);
        let own = permits.find(|permit| permit.covers(host, key, at));
        let cluster = own.ok_or_else(|| breach("with no lease".into()))?.cluster;
        let since = self.grants.iter().rev().take_while(|(granted, _)| *granted >= began);
        let mut rivals = since.filter(|(granted, permit)| {
            permit.host != host
                && permit.covers(permit.host, key, *granted)
                && clusters.share_keys(permit.cluster, cluster)
        });
        rivals
            .next()
            .map_or(Ok(()), |(_, rival)| Err(breach(format!("after n{} served it", rival.host))))
    }
}

impl Permit {
    fn covers(&self, host: HostId, key: Id, at: Duration) -> bool {
        self.host == host && self.until > at && self.range.contains(key)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::two_clusters, *};

    const SECOND: Duration = Duration::from_secs(1);

    fn permit(host: HostId, start: u64, end: u64) -> Permit {
        let range = Range::new(Id::from_prefix(start), Id::from_prefix(end));
        Permit {
            host,
            cluster: Some(ClusterId(1)),
            serial: 1,
            range,
            epoch: Epoch(1),
            until: SECOND * (host as u32 + 1),
        }
    }

    fn owned() -> Owners {
        let mut owners = Owners::default();
        owners.insert(Duration::ZERO, permit(0, 10, 20));
        owners
    }

    #[test]
    fn a_reply_needs_a_lease_and_no_other_owner_since_its_call() {
        let (mut owners, key, tick) = (owned(), Id::from_prefix(10), SECOND / 10);
        let clusters = &two_clusters(true);
        owners.retire(0, 2);
        assert!(owners.check_reply(0, key, tick, 3 * tick, clusters).is_err());
        owners.insert_finishing(permit(0, 10, 20));
        owners.insert(2 * tick, permit(1, 11, 20));
        assert!(owners.check_reply(0, key, tick, 3 * tick, clusters).is_ok());
        assert!(owners.check_reply(0, key, tick, SECOND, clusters).is_err());
        owners.insert(2 * tick, permit(1, 10, 11));
        assert!(owners.check_reply(0, key, tick, 3 * tick, clusters).is_err());
    }

    #[test]
    fn an_overlap_fails_until_the_lease_ends_or_its_snapshot_is_drained() {
        let mut owners = owned();
        let clusters = &two_clusters(true);
        let just_before = SECOND - Duration::from_nanos(1);
        assert!(owners.check(just_before, &permit(1, 19, 5), clusters).is_err());
        assert!(owners.check(just_before, &permit(1, 20, 10), clusters).is_ok());
        assert!(owners.check(SECOND, &permit(1, 19, 5), clusters).is_ok());
        owners.retire(0, 1);
        assert!(owners.check(just_before, &permit(1, 19, 5), clusters).is_err());
        owners.retire(0, 2);
        assert!(owners.check(just_before, &permit(1, 19, 5), clusters).is_ok());
    }

    #[test]
    fn a_second_cluster_is_a_second_owner_unless_its_founder_is_alone() {
        let (rival, key) = (Some(ClusterId(2)), Id::from_prefix(10));
        for is_joined in [false, true] {
            let (now, clusters) = (Duration::ZERO, &two_clusters(is_joined));
            let permit = Permit { cluster: rival, ..permit(1, 10, 20) };
            assert_eq!(owned().check(now, &permit, clusters).is_err(), is_joined);
            assert_eq!(owned().check_start(1, (rival, key), now, clusters).is_err(), is_joined);
            assert!(owned().check_start(1, (rival, key), SECOND, clusters).is_ok());
        }
    }

    #[test]
    fn a_call_needs_the_key_the_epoch_and_the_time() {
        let owners = owned();
        let act = |host, key, epoch, at| {
            owners.check_call(host, Id::from_prefix(key), Some(Epoch(epoch)), at)
        };
        assert!(act(0, 10, 1, Duration::ZERO).is_ok());
        assert!(act(1, 10, 1, Duration::ZERO).is_err());
        assert!(act(0, 20, 1, Duration::ZERO).is_err());
        assert!(act(0, 10, 2, Duration::ZERO).is_err());
        assert!(act(0, 10, 1, SECOND).is_err());
    }
}
