//! The outside programs that some sections need.

use std::{path::PathBuf, process::Command};

use anyhow::{Result, ensure};

use super::{Lab, checkout};

#[derive(Clone, Copy)]
pub enum Tool {
    Ringway,
    Nginx,
    StatsdProxy,
    Serf,
    Namespaces,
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
