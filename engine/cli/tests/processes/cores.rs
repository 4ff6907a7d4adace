//! Nodes that may use only some of the machine's processors.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid,
};
use ringway_loadgen::{Hooks, Plan};

use crate::{
    cluster::{Cluster, Node, random},
    program::{clean, read, wait_until},
};

/// Starts `node` by way of `wrapper`, and leaves shards and pinning to their defaults.
fn start_within(node: &mut Node, mut wrapper: Command) {
    let inner = node.command();
    wrapper.arg(inner.get_program()).args(inner.get_args());
    node.spawn(wrapper);
}

#[test]
fn a_node_in_a_cpuset_of_one_core_runs_one_shard_and_stays_on_that_core() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let last = (0..CpuSet::count()).rfind(|&core| allowed.is_set(core).unwrap()).unwrap();
    let mut cluster = Cluster::empty();
    let mut taskset = clean("taskset");
    taskset.args(["--cpu-list", &last.to_string()]);
    start_within(cluster.add(&["--echo"]), taskset);
    cluster.settle();

    assert_eq!(cluster[0].status()["shards"], 1);
    for thread in fs::read_dir(cluster[0].proc("task")).unwrap() {
        let status = read(thread.unwrap().path().join("status"));
        assert!(status.contains(&format!("Cpus_allowed_list:\t{last}\n")), "{status}");
    }
    assert_eq!(cluster[0].connect().request("key", "x").unwrap().payload, b"x");
}

/// A control group of this test's own, with a fifth of a core.
struct Quota(PathBuf);

impl Quota {
    fn new() -> Quota {
        let version_1 = PathBuf::from("/sys/fs/cgroup/cpu");
        let (parent, file) = match version_1.exists() {
            true => (version_1, "cpu.cfs_quota_us"),
            false => ("/sys/fs/cgroup".into(), "cpu.max"),
        };
        let quota = Quota(parent.join(format!("ringway-test-{}", random())));
        fs::create_dir(&quota.0).unwrap();
        fs::write(quota.0.join(file), "20000").unwrap();
        quota
    }

    fn times_throttled(&self) -> u64 {
        let stat = read(self.0.join("cpu.stat"));
        stat.lines().find_map(|line| line.strip_prefix("nr_throttled ")).unwrap().parse().unwrap()
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}

#[test]
#[ignore = "needs root, to make a control group"]
fn under_a_cpu_quota_a_node_runs_one_shard_and_throttling_costs_it_no_lease() {
    let quota = Quota::new();
    let mut cluster = Cluster::of(2);
    let mut enter = clean("sh");
    enter.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&quota.0);
    start_within(cluster.add(&["--echo"]), enter);
    cluster.wait_to_tolerate(1);
    cluster.wait_until_level();
    assert_eq!(cluster[2].status()["shards"], 1);

    let (ranges, throttled) = (cluster[2].status()["ranges"].take(), quota.times_throttled());
    let plan = Plan { duration: Duration::from_secs(2), ..Plan::new(cluster[2].client) };
    wait_until("five seconds of throttling", || {
        assert!(ringway_loadgen::run(&plan, Hooks::default()).unwrap().replied > 0);
        quota.times_throttled() >= throttled + 50
    });
    assert_eq!(cluster[2].status()["ranges"], ranges);
}
