//! What a measurement was taken on.

use std::{fs, process::Command, thread, time::SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::lab::{buffers, checkout};

#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub kernel: String,
    /// `net.core.rmem_max` and `net.core.wmem_max`.
    pub buffer_caps: [u64; 2],
    pub rustc: String,
    pub commit: String,
    pub date: String,
}

impl Machine {
    pub fn describe() -> Result<Machine> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo.lines().find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": "));
        let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
        let virtualised = if cpuinfo.contains(" hypervisor") { " (virtual machine)" } else { "" };
        let changed = !ask("git", &["status", "--porcelain", "--", ".", ":!results"])?.is_empty();
        let commit = ask("git", &["rev-parse", "--short", "HEAD"])?;
        Ok(Machine {
            cpu: format!("{model}{virtualised}"),
            cores: thread::available_parallelism()?.get(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().into(),
            buffer_caps: buffers::caps()?,
            rustc: ask("rustc", &["--version"])?.split(' ').take(2).collect::<Vec<_>>().join(" "),
            commit: commit + if changed { "-modified" } else { "" },
            date: humantime::format_rfc3339(SystemTime::now()).to_string()[..10].into(),
        })
    }
}

fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).current_dir(checkout()).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
