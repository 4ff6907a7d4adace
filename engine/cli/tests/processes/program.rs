//! Running the program, and waiting for things.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

/// Only a fault takes this long, however busy the machine is.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ringway");

/// A command that none of the developer's own `RINGWAY_*` variables reach.
pub fn clean(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("RINGWAY_")) {
        command.env_remove(name);
    }
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null());
    command
}

pub fn ringway(args: &[&str]) -> Command {
    let mut command = clean(PROGRAM);
    command.args(args);
    command
}

/// A file of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// Polls until `check` gives a value. It slows down as it goes, to leave the cores to the nodes.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(500)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

/// A child that is killed when dropped.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn exit(&mut self) -> ExitStatus {
        wait_for("a process to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Ways to run a command to its end.
pub trait Finish {
    fn fed(&mut self, input: &[u8]) -> Output;

    /// Its standard output, once it has exited 0.
    #[track_caller]
    fn text(&mut self) -> String {
        let Output { status, stdout, stderr } = self.fed(b"");
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(status.success(), "{status}\n{stdout}\n{stderr}");
        stdout
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Checks that it exits with `code` and one error message, which has all of `words`.
    #[track_caller]
    fn fails(&mut self, code: i32, words: &[&str]) {
        let output = self.fed(b"");
        let said = String::from_utf8(output.stderr).unwrap();
        let errors: Vec<_> =
            said.lines().filter(|line| line.to_lowercase().contains("error:")).collect();
        assert_eq!((output.status.code(), errors.len()), (Some(code), 1), "{said}");
        assert!(words.iter().all(|word| errors[0].contains(word)), "{words:?} in {said}");
    }
}

impl Finish for Command {
    /// Output goes to files, so that the wait can have a deadline.
    #[track_caller]
    fn fed(&mut self, input: &[u8]) -> Output {
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::NamedTempFile::new().unwrap());
        stdin.write_all(input).unwrap();
        self.stdin(stdin.reopen().unwrap())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let status = Running(self.spawn().unwrap()).exit();
        Output { status, stdout: fs::read(stdout).unwrap(), stderr: fs::read(stderr).unwrap() }
    }
}
