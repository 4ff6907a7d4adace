//! A host that lacks something, and input without end: the program says so, and never panics.

use std::{
    fs::{self, File, Permissions},
    io,
    net::{IpAddr, Ipv4Addr},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Command, Stdio},
};

use crate::{
    cluster::{Cluster, Node, free_ports, random},
    program::{Finish, PROGRAM, Running, clean, exit_of, wait_for},
};

/// An address that comes up after the node has first tried to start.
const LATE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 77));

/// `command`, started by a shell in which `launch` comes before its arguments.
fn launched(launch: &str, command: &Command) -> Command {
    let mut shell = clean("bash");
    shell.args(["-c", &format!("{launch} \"$@\""), PROGRAM]).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

/// Whether the node comes to be ready. If not, it must exit 1 and name `limit`.
#[track_caller]
fn runs_or_names(node: &mut Node, command: Command, limit: &str) -> bool {
    node.spawn(command);
    let exit = wait_for("the node to be ready or to exit", || {
        let exit = node.process.as_mut().unwrap().0.try_wait().unwrap();
        (exit.is_some() || node.log().contains("INFO ready")).then_some(exit)
    });
    node.kill();
    let log = node.log();
    assert!(!log.contains("panicked"), "{limit}: {log}");
    if let Some(exit) = exit {
        let named = log.lines().any(|line| line.starts_with("error:") && line.contains(limit));
        assert!(exit.code() == Some(1) && named, "{limit}: {exit}: {log}");
    }
    exit.is_none()
}

fn runs_under(option: char, value: u64) -> bool {
    let mut cluster = Cluster::empty();
    let node = cluster.add(&["--echo"]);
    let command = launched(&format!("ulimit -{option} {value}; exec \"$0\""), &node.command());
    runs_or_names(node, command, &format!("ulimit -{option} (now {value})"))
}

#[test]
fn each_step_of_a_start_names_the_memory_that_it_lacks() {
    // The steps are smaller than a thread's stack, so each thread is the one to fail once.
    let enough = (2_000..200_000).step_by(700).find(|&kibibytes| runs_under('d', kibibytes));
    assert!(enough.is_some_and(|kibibytes| kibibytes > 2_000));
}

#[test]
fn a_limit_on_address_space_is_not_spent_on_reserves() {
    for kibibytes in (150_000..=250_000).step_by(25_000) {
        assert!(runs_under('v', kibibytes), "{kibibytes}");
    }
}

#[test]
fn each_step_of_a_start_names_the_descriptor_that_it_lacks() {
    assert!((5..100).find(|&files| runs_under('n', files)).is_some_and(|files| files > 5));
}

#[test]
#[ignore = "needs root, to run as a user who has no other process"]
fn as_root_each_thread_that_is_refused_names_the_limit() {
    let user = 100_000 + random() % 100_000;
    let enough = (1..100).find(|threads| {
        let mut cluster = Cluster::empty();
        let program = cluster.dir.path().join("ringway");
        fs::copy(PROGRAM, &program).unwrap();
        fs::set_permissions(&cluster.dir, Permissions::from_mode(0o777)).unwrap();
        let node = cluster.add(&["--echo"]);
        let launch = format!("ulimit -u {threads}; exec {program:?}");
        let mut command = launched(&launch, &node.command());
        command.uid(user);
        runs_or_names(node, command, &format!("ulimit -u (now {threads})"))
    });
    assert!(enough.is_some_and(|threads| threads > 1));
}

/// The node's command on a host of its own, which has loopback and perhaps [`LATE`].
fn on_a_bare_host(node: &Node, has_address: bool) -> Command {
    let add = if has_address { format!("ip address add {LATE} dev lo;") } else { String::new() };
    let script = format!("ip link set lo up; {add} exec \"$@\"");
    launched(&format!("exec unshare --net sh -c '{script}' sh \"$0\""), &node.command())
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn as_root_an_address_that_is_not_up_yet_is_no_bad_setting() {
    for setting in ["listen", "client", "admin"] {
        let mut cluster = Cluster::empty();
        let node = cluster.add(&[]);
        match setting {
            "listen" => node.listen.set_ip(LATE),
            "client" => node.client.set_ip(LATE),
            _ => node.admin.set_ip(LATE),
        }
        on_a_bare_host(node, false).fails(1, &[&LATE.to_string(), setting]);
        node.spawn(on_a_bare_host(node, true));
        wait_for("the node to be ready", || node.log().find("INFO ready"));
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn as_root_a_member_waits_for_its_address_rather_than_advertise_loopback() {
    let mut cluster = Cluster::empty();
    cluster.add(&[]);
    let node = cluster.add(&[]);
    node.listen.set_ip(Ipv4Addr::UNSPECIFIED.into());
    node.spawn(on_a_bare_host(node, true));
    wait_for("the node to start", || node.log().find(&format!("address={LATE}")));
    node.kill();
    on_a_bare_host(node, false).fails(1, &[&LATE.to_string(), "loopback"]);
}

#[test]
fn input_without_end_is_refused() {
    let mut cluster = Cluster::of(1);
    let silent_peer = format!("--join={}", free_ports(cluster.host));
    let waiting = cluster.add(&[]);
    waiting.flags = vec![silent_peer];
    waiting.start();
    waiting.status();
    let node = &cluster[0];
    let [member, waiting] = [0, 1].map(|node| cluster[node].data_dir.to_str().unwrap());
    for (args, words) in [
        (&["send", "k"][..], "line 1 of standard input: too_large"),
        (&["send"], "line 1 of standard input: too_large"),
        (&["send", "k", "v", "--key-file=/dev/zero"], "/dev/zero"),
        (&["run", "--config=/dev/zero"], "/dev/zero"),
        (&["recover", "--data-dir", member], "nothing was changed"),
        (&["init", "--data-dir", waiting], "no cluster was founded"),
    ] {
        // Should the bound be missing, this ends the command before it harms the host.
        let mut command = launched("ulimit -d 500000; exec \"$0\"", &node.cli(args));
        command.stdin(File::open("/dev/zero").unwrap()).stderr(Stdio::piped());
        let mut process = Running(command.spawn().unwrap());
        assert!(matches!(exit_of(&mut process).code(), Some(1 | 2)), "{args:?}");
        let said = io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
        assert!(said.contains(words) && said.len() < 2000, "{args:?}: {said:.2000}");
    }
}
