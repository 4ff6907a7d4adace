//! Where one `ringway run` lives, and how to ask it things.
//!
//! `perf/compare.sh` runs old releases through this, so it uses only what they all understand.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{PATIENCE, above, clean, free_ports};

/// A node's name, addresses and files, which outlast its processes. Each field is a flag.
pub struct Site {
    pub name: String,
    pub listen: SocketAddr,
    pub client: SocketAddr,
    pub admin: SocketAddr,
    pub data_dir: PathBuf,
    pub key_file: PathBuf,
    /// Flags beyond the addresses and paths.
    pub flags: Vec<String>,
}

impl Site {
    /// A node on free ports of `host`, with its files in `dir`. It joins through `founder`, or
    /// founds the cluster if there is none.
    pub fn new(
        name: String,
        host: IpAddr,
        dir: &Path,
        key: &str,
        founder: Option<&Site>,
    ) -> io::Result<Site> {
        let (data_dir, key_file) = (dir.join(&name), dir.join(format!("{name}.key")));
        fs::write(&key_file, key)?;
        let flags = vec![founder.map_or("--init".into(), |site| format!("--join={}", site.listen))];
        let listen = free_ports(host);
        let (client, admin) = (above(listen, 2), above(listen, 3));
        Ok(Site { name, listen, client, admin, data_dir, key_file, flags })
    }

    /// The command with which `program` runs this node.
    pub fn run_by(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = clean(program);
        command.args(["run", "--name", &self.name]);
        for (flag, address) in
            [("listen", self.listen), ("client", self.client), ("admin", self.admin)]
        {
            command.arg(format!("--{flag}={address}"));
        }
        command.arg("--data-dir").arg(&self.data_dir).arg("--key-file").arg(&self.key_file);
        command.args(&self.flags);
        command
    }

    /// The whole answer of the admin port to some bytes.
    pub fn exchange(&self, request: &[u8]) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.admin)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(request)?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).map(|_| answer)
    }

    /// The status code and body of a path, if the admin port answers.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let answer = self.exchange(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
    }

    /// The body of a path, if the admin port answers with success.
    pub fn try_json(&self, path: &str) -> Option<Value> {
        let (_, body) = self.get(path).filter(|&(code, _)| code == 200)?;
        Some(serde_json::from_str(&body).expect("the admin port answers in JSON"))
    }
}
