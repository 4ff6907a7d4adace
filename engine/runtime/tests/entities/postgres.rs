//! Entities in PostgreSQL. Each test starts a server of its own, from Debian's `postgresql`.

use std::{
    collections::BTreeSet,
    env, fs, io,
    net::SocketAddr,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, Uid, User},
};
use ringway::{
    Client, Epoch, Failure, Node,
    entity::{Postgres, Row, Store},
};
use tempfile::TempDir;

use crate::{
    RUNTIME,
    account::Bank,
    ask, failure, found, keys,
    support::{PATIENCE, TestNode, builder, eventually},
};

/// A child process, which gets a last signal when it is dropped.
struct Process(Child, Signal);

impl Process {
    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.1);
        self.0.wait().unwrap();
    }
}

/// A server that listens only on a Unix socket in its own directory.
struct Server {
    process: Option<Process>,
    directory: TempDir,
}

impl Server {
    fn new() -> Server {
        let mut server = Server { process: None, directory: tempfile::tempdir().unwrap() };
        let made =
            server.command("initdb").args(["-U", "test", "-A", "trust", "--no-sync"]).output();
        assert!(made.as_ref().unwrap().status.success(), "{made:?}");
        server.start();
        server
    }

    fn command(&self, program: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("postgresql is installed");
        let newest = versions.map(|version| version.unwrap().path()).max().unwrap();
        let mut command = Command::new(newest.join("bin").join(program));
        command.current_dir(&self.directory).arg("-D").arg(self.directory.path().join("data"));
        // It refuses to run as root.
        if Uid::effective().is_root() {
            let user = User::from_name("postgres").unwrap().unwrap();
            chown(&self.directory, Some(user.uid.as_raw()), None).unwrap();
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    fn start(&mut self) {
        let mut command = self.command("postgres");
        command.args(["-h", "", "-k"]).arg(self.directory.path()).stderr(Stdio::null());
        self.process = Some(Process(command.spawn().unwrap(), Signal::SIGQUIT));
        let (url, config) = (self.url(), ringway::entity::tokio_postgres::NoTls);
        let connect = || RUNTIME.block_on(ringway::entity::tokio_postgres::connect(&url, config));
        eventually("the server is up", || connect().is_ok());
    }

    fn url(&self) -> String {
        format!("host={} user=test dbname=postgres", self.directory.path().display())
    }

    fn store(&self) -> Postgres {
        Postgres::new(&self.url()).unwrap()
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_are_fenced_by_epoch_and_version() {
    let server = Server::new();
    let store = server.store();
    let load = |epoch| RUNTIME.block_on(store.load(b"\0k", Epoch(epoch))).unwrap();
    let row = |version, state: &str| Row { version, state: Some(state.into()) };
    let save = |epoch, row| RUNTIME.block_on(store.save(b"\0k", Epoch(epoch), &row)).unwrap();
    assert_eq!(load(5), Some(Row { version: 1, state: None }));
    assert!(save(5, row(1, "one")) && !save(5, row(1, "a repeat")));
    assert_eq!(load(5), Some(row(3, "one")));
    assert!(!save(5, row(2, "from before that load")));
    assert_eq!(load(6), Some(row(4, "one")));
    assert!(!save(5, row(4, "from the old owner")) && load(5).is_none());
    assert!(save(6, Row { version: 4, state: None }));
    assert_eq!(load(6), Some(Row { version: 6, state: None }));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn calls_fail_by_name_while_the_server_is_down_and_work_once_it_is_back() {
    let mut server = Server::new();
    let node = found(Bank::new().entities().store(server.store()));
    let (client, keys) = (node.client(), keys(30));
    // All connections open at once, and each finds no table.
    let first: Vec<_> = keys.iter().map(|key| client.request_async(key, "add")).collect();
    assert!(first.into_iter().all(|call| call.wait().unwrap().payload == b"1"));
    server.process = None;
    assert_eq!(failure(&client, &keys[0], "add"), Failure::SaveFailed);
    assert_eq!(failure(&client, &keys[0], "add"), Failure::StoreUnavailable);
    server.start();
    assert!(keys.iter().all(|key| ask(&client, key, "add") == "2"));
}

/// Set in a process that is to be an owner: its name, seed, directory and database.
const OWNER: &str = "RINGWAY_TEST_OWNER";

fn spawn_owner(name: &str, seed: SocketAddr, directory: &Path, server: &Server) -> Process {
    let settings = format!("{name}\n{seed}\n{}\n{}", directory.display(), server.url());
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "killed_and_stopped_owners"]).env(OWNER, settings);
    Process(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap(), Signal::SIGKILL)
}

/// Runs a node until the test's process ends.
fn be_owner(settings: &str) {
    let [name, seed, directory, url] = settings.lines().collect::<Vec<_>>()[..] else { panic!() };
    let _runtime = RUNTIME.enter();
    let entities = Bank::new().entities().store(Postgres::new(url).unwrap());
    let node = builder(name).join(seed).data_dir(PathBuf::from(directory).join(name));
    let node = entities.start(node).unwrap();
    _ = io::read_to_string(io::stdin());
    node.abort();
}

/// Adds to each key in turn. Gives each acknowledged count, and each add that may have happened.
fn write(
    client: &Client,
    keys: &[String],
    acks: &AtomicUsize,
    stop: &AtomicBool,
) -> Vec<(usize, Option<u64>)> {
    let mut outcomes = Vec::new();
    while !stop.load(SeqCst) {
        let calls: Vec<_> = keys.iter().map(|key| client.request_async(key, "add")).collect();
        for (index, call) in calls.into_iter().enumerate() {
            match crate::text(call) {
                Ok(count) => {
                    outcomes.push((index, Some(count.parse().unwrap())));
                    acks.fetch_add(1, SeqCst);
                }
                Err(error) if error.may_have_been_handled() => outcomes.push((index, None)),
                Err(_) => {}
            }
        }
    }
    outcomes
}

#[test]
#[ignore = "needs PostgreSQL"]
fn killed_and_stopped_owners_lose_no_acknowledged_write() {
    if let Ok(settings) = env::var(OWNER) {
        return be_owner(&settings);
    }
    let server = Server::new();
    let entry = Node::builder().name("entry").keys(crate::support::keys()).shards(1);
    let entry = TestNode::start(entry.listen(crate::support::any_port()).init(true));
    entry.wait_ready(PATIENCE).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let spawn = |name| spawn_owner(name, entry.addresses().advertised, directory.path(), &server);
    let (client, keys) = (entry.client(), keys(60));
    let wait_for_owners = |count: usize| {
        eventually(&format!("{count} nodes answer for all keys"), || {
            let calls: Vec<_> = keys.iter().map(|key| client.request_async(key, "get")).collect();
            let owners = calls.into_iter().map(|call| Some(call.wait().ok()?.owner.to_string()));
            owners.collect::<Option<BTreeSet<_>>>().is_some_and(|owners| owners.len() == count)
        });
    };
    let names = ["a", "b", "c", "d"];
    let mut owners = names.map(|name| Some(spawn(name)));
    wait_for_owners(4);

    let (acks, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let outcomes: Vec<_> = thread::scope(|scope| {
        let writers = [(); 4].map(|()| scope.spawn(|| write(&client, &keys, &acks, &stop)));
        let faults = scope.spawn(|| {
            let settle = |count| {
                wait_for_owners(count);
                let before = acks.load(SeqCst);
                eventually("writes go on", || acks.load(SeqCst) > before + 1000);
            };
            for (index, (owner, name)) in owners.iter_mut().zip(names).enumerate() {
                settle(4);
                // A new cluster has three arbiters at first, and one that is back at a new address
                // serves keys before its votes count.
                let are_seated = || entry.status().unwrap().failures_tolerated == 2;
                eventually("all five arbiters count", are_seated);
                if index % 2 == 0 {
                    *owner = None;
                    settle(3);
                    *owner = Some(spawn(name));
                } else {
                    owner.as_ref().unwrap().signal(Signal::SIGSTOP);
                    settle(3);
                    owner.as_ref().unwrap().signal(Signal::SIGCONT);
                }
            }
            settle(4);
        });
        let survived = faults.join();
        stop.store(true, SeqCst);
        survived.unwrap();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });

    // What counts is the database. A state is an envelope with no timers, then the count.
    drop(owners);
    let store = server.store();
    for (index, key) in keys.iter().enumerate() {
        let row = RUNTIME.block_on(store.load(key.as_bytes(), Epoch(i64::MAX as u64))).unwrap();
        let state = row.unwrap().state.unwrap();
        let stored: u64 =
            str::from_utf8(state.strip_prefix(&[1, 0, 0]).unwrap()).unwrap().parse().unwrap();
        let adds = outcomes.iter().filter(|(key, _)| *key == index).map(|&(_, count)| count);
        let counts: BTreeSet<u64> = adds.clone().flatten().collect();
        assert_eq!(counts.len(), adds.clone().flatten().count(), "{key} gave a count twice");
        assert!((*counts.last().unwrap()..=adds.count() as u64).contains(&stored), "{key}");
    }
    let doubtful = outcomes.iter().filter(|(_, count)| count.is_none()).count();
    println!("{} writes were acknowledged, and {doubtful} in doubt", acks.load(SeqCst));
}
