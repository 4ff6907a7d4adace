//! The little of HTTP/1.1 that the admin port speaks: one `GET` or `HEAD` a connection.

use std::net::IpAddr;

use percent_encoding::percent_decode;
use prometheus_client::encoding::prometheus_text;
use serde::Serialize;

use crate::limits::{ADMIN_HEAD_BYTES_MAX, ADMIN_HEADERS_MAX};

/// A request that may be answered.
pub struct Request<'a> {
    pub path: &'a str,
    query: &'a str,
    /// Whether the client wants only the headers.
    pub head_only: bool,
    /// Whether it may be shown users' keys.
    pub is_local: bool,
}

/// A status code with its phrase.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Code(&'static str);

pub const OK: Code = Code("200 OK");
pub const BAD_REQUEST: Code = Code("400 Bad Request");
pub const NOT_FOUND: Code = Code("404 Not Found");
pub const READ_ONLY: Code = Code("405 Method Not Allowed");
pub const TOO_LARGE: Code = Code("431 Request Header Fields Too Large");
pub const UNAVAILABLE: Code = Code("503 Service Unavailable");

/// An answer.
pub struct Response {
    code: Code,
    content_type: &'static str,
    /// `None` starts the event stream, which lasts until the connection closes.
    body: Option<String>,
}

impl<'a> Request<'a> {
    /// Reads the bytes received so far `from` a caller; `None` means that more must come.
    pub fn parse(received: &'a [u8], from: IpAddr) -> Option<Result<Request<'a>, Response>> {
        let refuse = |code, why| Some(Err(Response::text(code, why)));
        let mut headers = [httparse::EMPTY_HEADER; ADMIN_HEADERS_MAX];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(received) {
            Ok(httparse::Status::Complete(_)) => {}
            Ok(httparse::Status::Partial) if received.len() < ADMIN_HEAD_BYTES_MAX => return None,
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                return refuse(TOO_LARGE, "the request is too large");
            }
            Err(_) => return refuse(BAD_REQUEST, "this is not an HTTP/1 request"),
        }
        let (Some(method @ ("GET" | "HEAD")), Some(target)) = (head.method, head.path) else {
            return refuse(READ_ONLY, "the admin port is read-only");
        };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let is_local = from.to_canonical().is_loopback() && is_for_loopback(head.headers);
        Some(Ok(Request { path, query, head_only: method == "HEAD", is_local }))
    }

    /// The bytes of a query parameter, decoded as forms encode them.
    pub fn parameter(&self, name: &str) -> Option<Vec<u8>> {
        let mut pairs =
            self.query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let (_, value) = pairs.find(|&(key, _)| key == name)?;
        Some(percent_decode(value.replace('+', " ").as_bytes()).collect())
    }
}

/// A web page can point a name of its own at loopback, and a proxy on this host speaks for others.
fn is_for_loopback(headers: &[httparse::Header]) -> bool {
    let named = |name| headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name));
    let [host] = named("host").collect::<Vec<_>>()[..] else { return false };
    let host = str::from_utf8(host.value).unwrap_or_default().trim();
    let host = match host.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => host,
    };
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_loopback = bare.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
    (is_loopback || host.eq_ignore_ascii_case("localhost"))
        && named("forwarded").chain(named("x-forwarded-for")).next().is_none()
}

impl Response {
    /// One line of plain text.
    pub fn text(code: Code, line: impl std::fmt::Display) -> Response {
        Response {
            code,
            content_type: "text/plain; charset=utf-8",
            body: Some(format!("{line}\n")),
        }
    }

    /// A JSON value.
    pub fn json(value: &impl Serialize) -> Response {
        let body = serde_json::to_string(value).expect("views have only text keys") + "\n";
        Response { code: OK, content_type: "application/json", body: Some(body) }
    }

    /// A page in Prometheus's text format.
    pub fn metrics(page: String) -> Response {
        Response { code: OK, content_type: prometheus_text::CONTENT_TYPE, body: Some(page) }
    }

    /// The start of the event stream.
    pub fn events() -> Response {
        Response { code: OK, content_type: "application/x-ndjson", body: None }
    }

    /// Whether events follow.
    pub fn is_stream(&self) -> bool {
        self.body.is_none()
    }

    /// The bytes to send.
    pub fn encode(self, head_only: bool) -> Vec<u8> {
        let Response { code, content_type, body } = self;
        let allow = if code == READ_ONLY { "Allow: GET, HEAD\r\n" } else { "" };
        let length = body.as_ref().map(|body| format!("Content-Length: {}\r\n", body.len()));
        format!(
            "HTTP/1.1 {}\r\nContent-Type: {content_type}\r\nX-Content-Type-Options: nosniff\r\n\
             Cache-Control: no-store\r\nConnection: close\r\n{allow}{}\r\n{}",
            code.0,
            length.unwrap_or_default(),
            body.filter(|_| !head_only).unwrap_or_default(),
        )
        .into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_local(from: &str, headers: &str) -> bool {
        let head = format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n");
        matches!(Request::parse(head.as_bytes(), from.parse().unwrap()), Some(Ok(it)) if it.is_local)
    }

    #[test]
    fn a_local_caller_is_on_loopback_and_asks_for_loopback() {
        for host in ["localhost", "LocalHost:7411", "127.0.0.1", "127.9.9.9:1", "[::1]", "[::1]:80"]
        {
            let host = format!("host: {host}");
            assert!(["127.0.0.2", "::1", "::ffff:127.0.0.1"].iter().all(|ip| is_local(ip, &host)));
            assert!(!is_local("10.0.0.1", &host), "{host}");
        }
        for headers in [
            "Accept: */*",
            "Host:",
            "Host: example.com:7411",
            "Host: localhost.example.com",
            "Host: 127.0.0.1.example.com",
            "Host: localhost:80@example.com",
            "Host: 0.0.0.0:7411",
            "Host: localhost\r\nHost: example.com",
            "Host: localhost\r\nX-Forwarded-For: 10.0.0.1",
        ] {
            assert!(!is_local("127.0.0.1", headers), "{headers}");
        }
    }
}
