//! The outside programs that some sections need.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use super::{Lab, checkout};

#[derive(Clone, Copy)]
pub enum Tool {
    Ringway,
    Nginx,
    StatsdProxy,
    Serf,
    SerfLibrary,
    Namespaces,
    Valkey,
    Nats,
    Peers,
    Python,
    Root,
    XdpScript,
}

impl Tool {
    /// Fails before anything is measured, and says what to install.
    pub fn check(self, lab: &Lab) -> Result<()> {
        let runs = |program: &str, arguments: &[&str]| {
            Command::new(program).args(arguments).output().is_ok_and(|run| run.status.success())
        };
        let (present, advice) = match self {
            Tool::Ringway => (lab.ringway()?.is_file(), "--ringway names no file"),
            Tool::Nginx => (
                runs("nginx", &["-v"]),
                "nginx is not on the PATH: install nginx-light and libnginx-mod-stream",
            ),
            Tool::StatsdProxy => (
                runs("node", &["--version"]) && lab.statsd_proxy().is_file(),
                "install Node.js, then run `npm install --prefix target statsd` in the checkout",
            ),
            Tool::Serf => (runs("serf", &["version"]), "serf is not on the PATH: install it"),
            Tool::SerfLibrary => (
                build_serf_member(&serf_member()?),
                "cannot build bench/serf: install golang-go and golang-github-hashicorp-serf-dev",
            ),
            Tool::Valkey => (
                ["valkey-server", "valkey-cli", "valkey-benchmark"]
                    .iter()
                    .all(|program| runs(program, &["--version"])),
                "Valkey 9.1 or later is not on the PATH: install conda-forge's valkey-server",
            ),
            Tool::Nats => (runs("nats-server", &["-v"]), "nats-server is not on the PATH"),
            Tool::Peers => (lab.peers()?.is_file(), "--peers names no file"),
            Tool::Python => (
                runs("python3", &["-c", "import glide, libvalkey, nats, ringway, valkey"]),
                "run `pip install ./clients/python -r bench/python/requirements.txt`",
            ),
            Tool::Root => (nix::unistd::geteuid().is_root(), "`buffers` and `veth` need root"),
            Tool::XdpScript => (
                ["cc", "jq", "pgrep"].iter().all(|program| runs(program, &["--version"])),
                "perf/xdp.sh needs cc, jq and pgrep on the PATH",
            ),
            Tool::Namespaces => (
                runs("unshare", &["--map-root-user", "--net", "ip", "link", "set", "lo", "up"]),
                "cannot make a network namespace: install iproute2, and allow user namespaces",
            ),
        };
        ensure!(present, advice);
        Ok(())
    }
}

impl Lab {
    pub fn statsd_proxy(&self) -> PathBuf {
        let installed = checkout().join("target/node_modules/statsd/proxy.js");
        self.options.statsd_proxy.clone().unwrap_or(installed)
    }
}

/// Where `bench/serf` is built to: beside this program.
pub fn serf_member() -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("serf-member"))
}

/// Against the sources that Debian installs, so that it is the same Serf as the agent.
fn build_serf_member(out: &Path) -> bool {
    let mut go = Command::new("go");
    go.envs([("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode"), ("CGO_ENABLED", "0")]);
    go.args(["build", "-o"]).arg(out).arg(checkout().join("bench/serf/member.go"));
    go.status().is_ok_and(|status| status.success())
}
