//! How commands ask a node's admin port.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use anyhow::{Context, Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::de::DeserializeOwned;

use super::{
    cluster::ClusterView,
    views::{MemberView, OwnerView, StatusView},
};
use crate::limits::{
    ADMIN_ANSWER_BYTES_MAX, ADMIN_HEAD_BYTES_MAX, ADMIN_HEADERS_MAX, ADMIN_REQUEST_TIME_MAX,
};

/// A node's admin port.
#[derive(Clone, Copy, Debug)]
pub struct Admin(pub SocketAddr);

impl Admin {
    pub fn status(self) -> Result<StatusView> {
        self.json("/v1/status")
    }

    pub fn members(self) -> Result<Vec<MemberView>> {
        self.json("/v1/members")
    }

    pub fn cluster(self) -> Result<ClusterView> {
        self.json("/v1/cluster")
    }

    pub fn owner(self, key: &[u8]) -> Result<OwnerView> {
        self.json(&format!("/v1/owner?key={}", percent_encode(key, NON_ALPHANUMERIC)))
    }

    pub fn metrics(self) -> Result<String> {
        let page = self.get("/metrics")?.take(ADMIN_ANSWER_BYTES_MAX);
        std::io::read_to_string(page).with_context(|| self.not_ringway())
    }

    /// The event stream, one JSON object a line, for as long as the node runs.
    pub fn watch(self) -> Result<impl BufRead> {
        let body = self.get("/v1/watch")?;
        body.get_ref().set_read_timeout(None)?;
        Ok(body)
    }

    fn json<T: DeserializeOwned>(self, target: &str) -> Result<T> {
        serde_json::from_reader(self.get(target)?.take(ADMIN_ANSWER_BYTES_MAX))
            .with_context(|| self.not_ringway())
    }

    /// The body of a successful answer.
    fn get(self, target: &str) -> Result<BufReader<TcpStream>> {
        let Admin(address) = self;
        let mut stream = TcpStream::connect_timeout(&address, ADMIN_REQUEST_TIME_MAX)
            .with_context(|| format!("no node answers at --admin {address}"))?;
        stream.set_read_timeout(Some(ADMIN_REQUEST_TIME_MAX))?;
        // A wildcard, as in a node's own settings, has led to loopback.
        let host = stream.peer_addr()?;
        stream.write_all(format!("GET {target} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
        let mut answer = BufReader::new(stream);
        let mut bounded = answer.by_ref().take(ADMIN_HEAD_BYTES_MAX as u64);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            match bounded.read_until(b'\n', &mut head) {
                Ok(0) => bail!(self.not_ringway()),
                Ok(_) => {}
                Err(_) => {
                    bail!("the node at --admin {address} took the request and did not answer")
                }
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; ADMIN_HEADERS_MAX];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head).with_context(|| self.not_ringway())?;
        match response.code {
            Some(200) => Ok(answer),
            Some(400 | 431 | 503) => {
                let mut reason = String::new();
                bounded.read_line(&mut reason).with_context(|| self.not_ringway())?;
                bail!("{}", reason.trim_end())
            }
            _ => bail!(self.not_ringway()),
        }
    }

    fn not_ringway(self) -> String {
        format!("what answers at --admin {} is not a ringway node", self.0)
    }
}
