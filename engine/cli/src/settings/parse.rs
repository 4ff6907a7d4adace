//! Readers of flag values. Each error says what a good value looks like.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

/// `IP:PORT`.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text =
        text.strip_prefix("localhost:").map_or(text.into(), |port| format!("127.0.0.1:{port}"));
    text.parse().map_err(|_| "expected IP:PORT, such as 127.0.0.1:7420 or [::1]:7420")
}

/// `IP:PORT`, or a bare IP, which gets port 0.
pub fn advertised(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map(|ip: IpAddr| SocketAddr::new(ip, 0)).or_else(|_| address(text))
}

/// `HOST:PORT` of a running node.
pub fn target(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim_start_matches("http://").trim_end_matches('/');
    let found = text.to_socket_addrs().map_err(|error| format!("expected HOST:PORT ({error})"))?;
    // Nodes listen on IPv4 unless told otherwise, whatever order the resolver prefers.
    found.min_by_key(SocketAddr::is_ipv6).ok_or("the name has no address".into())
}

/// `500ms`, `2s` and the like.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .map_err(|_| "expected a time with its unit, such as 500ms or 2s")
}

/// A whole number, also as `20_000` or `1e12`.
pub fn count<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let text = text.replace('_', "");
    let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(number);
    let whole = text.parse().ok().or_else(|| text.parse().ok().filter(is_whole).map(|n| n as u64));
    let whole = whole.ok_or("expected a whole number, such as 20000 or 2e4")?;
    T::try_from(whole).map_err(|_| "the number is too large")
}

/// A node's weight.
pub fn weight(text: &str) -> Result<u16, String> {
    let weight = count(text.trim()).ok().filter(|&weight| weight <= ringway::WEIGHT_MAX);
    weight.ok_or_else(|| format!("expected a whole number from 0 to {}", ringway::WEIGHT_MAX))
}

/// A fraction, as `0.9` or `90%`.
pub fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.parse().ok().map(|number: f64| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("expected 0 to 1, or 0% to 100%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_whole_numbers_in_any_usual_spelling() {
        assert_eq!(count::<u64>("1e12"), Ok(1_000_000_000_000));
        assert_eq!(count::<u64>("2.56e5"), Ok(256_000));
        assert_eq!(count::<u64>("20_000"), Ok(20_000));
        assert_eq!(count::<u64>("18446744073709551615"), Ok(u64::MAX));
        for bad in ["", "1.5", "-1", "1e30", "inf", "NaN", "1,000"] {
            assert!(count::<u64>(bad).is_err(), "{bad}");
        }
        assert!(count::<u8>("256").is_err());
    }

    #[test]
    fn only_an_advertised_address_may_omit_its_port() {
        assert_eq!(advertised("fd00::1"), Ok("[fd00::1]:0".parse().unwrap()));
        assert!(address("10.0.0.1").is_err() && address("7420").is_err());
        assert_eq!(address("localhost:1"), Ok("127.0.0.1:1".parse().unwrap()));
    }
}
