//! Ways to let time pass.

use std::{collections::BTreeMap, time::Duration};

use ringway_proto::{Route, control::Status};

use super::{HostId, World};
use crate::{
    Violation,
    check::{Breach, coverage, tables},
};

impl World {
    /// Lets `span` pass.
    pub fn run_for(&mut self, span: Duration) -> Result<(), Violation> {
        let end = self.now + span;
        while self.breach.is_none() {
            let Some((at, task)) = self.agenda.pop(end) else {
                self.now = end;
                break;
            };
            self.now = at;
            self.perform(task);
            self.trace_messages();
            let verdict = self.progress.observe(at, self.hosts.len(), self.ledger.messages.len());
            self.judge(verdict);
        }
        self.breach.clone().map_or(Ok(()), |breach| Err(self.violation(breach)))
    }

    /// Runs until `done`, and returns how long that took. It is a violation if `limit` passes
    /// first; `what` names the condition there.
    pub fn run_until(
        &mut self,
        limit: Duration,
        what: &str,
        mut done: impl FnMut(&mut World) -> bool,
    ) -> Result<Duration, Violation> {
        self.run_until_ok(limit, |world| match done(world) {
            true => Ok(()),
            false => Err(Breach::new("progress", format!("waited until {what}"))),
        })
    }

    /// Runs until every running node serves its intent, the intents of each cluster tile the
    /// ring, and all leaf sets are right. Returns how long that took, which must be within `limit`.
    pub fn settle(&mut self, limit: Duration) -> Result<Duration, Violation> {
        self.run_until_ok(limit, |world| coverage::check(&world.statuses()))
    }

    /// Runs until the ring is settled and no boundary has moved for `still_for`.
    pub fn come_to_rest(
        &mut self,
        still_for: Duration,
        limit: Duration,
    ) -> Result<Duration, Violation> {
        let (mut last, mut since) = (Vec::new(), self.now);
        self.run_until_ok(limit, |world| {
            let statuses = world.statuses();
            let intents: Vec<_> = statuses.iter().map(|(_, status)| status.intent).collect();
            if intents != last {
                (last, since) = (intents, world.now);
            }
            match world.now - since >= still_for {
                true => coverage::check(&statuses),
                false => Err(Breach::new("progress", "boundaries still move".into())),
            }
        })
    }

    /// Runs until the ring is settled and every routing table is right. Returns how long that
    /// took, which must be within `limit`. With `one_table`, each node must know every other.
    pub fn converge(&mut self, limit: Duration, one_table: bool) -> Result<Duration, Violation> {
        self.run_until_ok(limit, |world| {
            let statuses = world.statuses();
            coverage::check(&statuses)?;
            let mut rings = BTreeMap::<_, Vec<_>>::new();
            for (host, Status { me, cluster, intent, .. }) in statuses {
                rings.entry(cluster.map(|(id, _)| id.0)).or_default().push(tables::View {
                    host,
                    truth: Route { range: intent.expect("a settled node has an intent"), peer: me },
                    members: world.node(host).members(),
                    routes: world.snapshot(host).routes,
                });
            }
            rings.values().try_for_each(|ring| tables::check(ring, one_table))
        })
    }

    /// Runs until `check` passes. It is asked each millisecond at first, and then each time the
    /// wait has grown by a sixteenth.
    pub fn run_until_ok(
        &mut self,
        limit: Duration,
        mut check: impl FnMut(&mut World) -> Result<(), Breach>,
    ) -> Result<Duration, Violation> {
        let start = self.now;
        loop {
            let waited = self.now - start;
            match check(self) {
                Ok(()) => return Ok(waited),
                Err(Breach { invariant, detail }) if waited >= limit => {
                    let detail = format!("after {limit:?}: {detail}");
                    return Err(self.violation(Breach { invariant, detail }));
                }
                Err(_) => {
                    self.run_for((waited / 16).max(Duration::from_millis(1)).min(limit - waited))?
                }
            }
        }
    }

    /// The status of every running host.
    pub fn statuses(&self) -> Vec<(HostId, Status)> {
        self.running().into_iter().map(|id| (id, self.status(id))).collect()
    }

    /// Adds the seed, the time and the trace to a breach.
    pub fn violation(&self, breach: Breach) -> Violation {
        Violation { seed: self.seed, at: Some(self.now), breach, trace: self.trace().to_vec() }
    }
}
