//! Breaks each lease rule in turn, and fails unless the checks notice every time.
//!
//! `cargo run -p ringway-sim --example weakenings`
//!
//! It makes the edits of `weakenings.toml` in a copy of the source, and builds itself and the model
//! tests there once. A variable then chooses the weakening for each run of those builds.

use std::{
    env, fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use ringway_sim::{faults, leases};
use serde::Deserialize;

/// Many times more than the most elusive weakening needs.
const SEEDS: Range<u64> = 0..5000;
/// Holds the place in the table of the weakening that is in force.
const CHOSEN: &str = "RINGWAY_WEAKENING";

#[derive(Deserialize)]
struct Table {
    weakening: Vec<Weakening>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Weakening {
    rule: String,
    fault: String,
    edits: Vec<(String, String)>,
    #[serde(default)]
    searches: Vec<String>,
    #[serde(default)]
    tests: Vec<String>,
    #[serde(default)]
    stalls: bool,
}

impl Weakening {
    /// How `seed` fails in this build, and whether that is the failure that the rule prevents.
    fn failure(&self, seed: u64) -> Option<(String, bool)> {
        // These rules show only in the shards, which only whole nodes run.
        if self.rule == "N6" || self.rule.starts_with('L') {
            let breach = faults::run_cluster(seed, false).err()?.breach;
            let invariant = match self.rule.as_str() {
                "L3" => "no silent loss of state",
                "L4" => "no stale state",
                _ => "single owner",
            };
            return Some((breach.detail, breach.invariant == invariant));
        }
        let failure = leases::run(seed).err()?;
        let fits = failure.is_stall() == self.stalls;
        Some((failure.reason, fits))
    }

    /// Runs in the weakened build, and prints the first seed that notices and what it saw.
    fn hunt(&self) -> Result<()> {
        let notices = |seed| Some((seed, self.failure(seed).filter(|&(_, fits)| fits)?.0));
        let (seed, how) = { SEEDS }.find_map(notices).context("no seed fails")?;
        println!("{seed}: {how}");
        Ok(())
    }
}

/// A copy of the workspace with every weakening in it.
struct Weakened {
    root: PathBuf,
    target: PathBuf,
}

impl Weakened {
    fn build(table: &[Weakening]) -> Result<Weakened> {
        let program = env::current_exe()?;
        let target = program.ancestors().nth(3).context("this is not in target/*/examples")?;
        let copy = Weakened { root: target.join("weakened"), target: target.into() };
        let root = &copy.root;
        if root.exists() {
            fs::remove_dir_all(root)?;
        }
        fs::create_dir(root)?;
        let mut cp = Command::new("cp");
        cp.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
        output(
            cp.args(["-r", "Cargo.toml", "Cargo.lock", "engine", "bench", "loadgen", "clients"])
                .arg(root),
        )?;
        edit(&root.join("engine/proto/src"), table)?;

        // The copy shares the built dependencies. A feature and another name keep what is built
        // from it apart from the sound builds.
        let manifest = root.join("engine/proto/Cargo.toml");
        fs::write(&manifest, fs::read_to_string(&manifest)? + "[features]\ndefault = []\n")?;
        let examples = root.join("engine/sim/examples");
        fs::rename(examples.join("weakenings.rs"), examples.join("weakened.rs"))?;
        let built = copy
            .cargo("build")
            .args(["--example=weakened", "--test=model", "--test=lease"])
            .status()?;
        ensure!(built.success(), "the weakened copy does not build");
        Ok(copy)
    }

    fn cargo(&self, verb: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.root).args([verb, "--locked", "--workspace", "--target-dir"]);
        cargo.arg(&self.target);
        // `cargo run` sets these for this package, and they would make build scripts run again.
        for (name, _) in env::vars() {
            if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
                cargo.env_remove(name);
            }
        }
        cargo
    }

    /// What the tests of `suite` that match `name` print under the weakening at `place`.
    fn test(&self, suite: &str, name: &str, place: usize) -> Result<String> {
        let mut test = self.cargo("test");
        let run = test.args(["--test", suite, name]).env(CHOSEN, place.to_string()).output()?;
        Ok(String::from_utf8(run.stdout)?)
    }

    fn find_seed(&self, place: usize, weakening: &Weakening) -> Result<String> {
        let mut hunter = Command::new(self.target.join("debug/examples/weakened"));
        let found = output(hunter.env(CHOSEN, place.to_string()))?;
        let seed = found.split(':').next().unwrap_or_default().parse()?;
        ensure!(weakening.failure(seed).is_none(), "seed {seed} fails without it too");
        Ok(format!("seed {}", found.trim_end()))
    }

    /// Says what caught the weakening at `place` in the table.
    fn expose(&self, place: usize, weakening: &Weakening) -> Result<String> {
        let mut caught = Vec::new();
        if weakening.tests.is_empty() {
            caught.push(self.find_seed(place, weakening)?);
        }
        for test in &weakening.tests {
            let said = self.test("lease", test, place)?;
            ensure!(said.contains("test result: FAILED"), "{test} did not notice:\n{said}");
            caught.push(format!("the test {test}"));
        }
        for search in &weakening.searches {
            let said = self.test("model", search, place)?;
            ensure!(said.contains("found a counterexample"), "{search} did not notice:\n{said}");
            caught.push(format!("the search {search}"));
        }
        Ok(format!("caught by {}", caught.join("\n        and by ")))
    }
}

/// Puts every weakening into the code under `source`, each behind a switch.
fn edit(source: &Path, table: &[Weakening]) -> Result<()> {
    let paths = output(Command::new("find").arg(source).args(["-name", "*.rs"]))?;
    let mut texts = paths.lines().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    for (place, Weakening { fault, edits, .. }) in table.iter().enumerate() {
        for (old, new) in edits {
            let count: usize = texts.iter().map(|text| text.matches(old).count()).sum();
            ensure!(count == 1, "`{old}` occurs {count} times; mend the edit for \"{fault}\"");
            let new = new.replace("WEAK", &format!("crate::is_chosen({place})"));
            texts.iter_mut().for_each(|text| *text = text.replace(old, &new));
        }
    }
    paths.lines().zip(texts).try_for_each(|(path, text)| fs::write(path, text))?;
    let switch = format!(
        "fn is_chosen(place: usize) -> bool {{
            static CHOSEN: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
            place == *CHOSEN.get_or_init(|| std::env::var({CHOSEN:?}).unwrap().parse().unwrap())
        }}"
    );
    let lib = source.join("lib.rs");
    Ok(fs::write(&lib, fs::read_to_string(&lib)? + &switch)?)
}

/// What a command prints, if it succeeds.
fn output(command: &mut Command) -> Result<String> {
    let run = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(run.status.success(), String::from_utf8(run.stderr)?);
    Ok(String::from_utf8(run.stdout)?)
}

fn main() -> Result<()> {
    let Table { weakening: table } = toml::from_str(include_str!("weakenings.toml"))?;
    if let Ok(place) = env::var(CHOSEN) {
        return table[place.parse::<usize>()?].hunt();
    }
    let copy = Weakened::build(&table)?;
    let mut survivors = 0;
    for (place, weakening) in table.iter().enumerate() {
        println!("{:<8}{}", weakening.rule, weakening.fault);
        let verdict = copy.expose(place, weakening);
        survivors += usize::from(verdict.is_err());
        println!("        {}", verdict.unwrap_or_else(|why| format!("SURVIVED: {why}")));
    }
    println!("{survivors} of {} weakenings survived", table.len());
    ensure!(survivors == 0, "the checks miss a broken rule");
    Ok(())
}
