//! Running the program, and waiting for things.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Output},
    time::Duration,
};

use ringway_testbed::poll;
pub use ringway_testbed::{PATIENCE, Running, clean};
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_ringway");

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

#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(PATIENCE, Duration::from_millis(500), check) else {
        panic!("gave up waiting for {what}");
    };
    value
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

#[track_caller]
pub fn exit_of(process: &mut Running) -> ExitStatus {
    wait_for("a process to exit", || process.0.try_wait().unwrap())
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
        let status = exit_of(&mut Running(self.spawn().unwrap()));
        Output { status, stdout: fs::read(stdout).unwrap(), stderr: fs::read(stderr).unwrap() }
    }
}
