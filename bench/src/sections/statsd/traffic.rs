//! StatsD clients and back ends, on one thread.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt};

pub const CLIENTS: usize = 48;
pub const METRICS: usize = 9000;
/// The back ends are read this often and never sleep, so that nobody pays for waking them.
const READ_INTERVAL: Duration = Duration::from_micros(200);
/// Lines that have not come after this much silence are lost.
const SILENCE: Duration = Duration::from_millis(300);

pub struct Traffic {
    clients: Vec<UdpSocket>,
    sinks: Vec<UdpSocket>,
}

impl Traffic {
    pub fn new() -> Result<Traffic> {
        let bind = |_| {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            setsockopt(&socket, sockopt::RcvBuf, &(8 << 20))?;
            socket.set_nonblocking(true)?;
            Ok(socket)
        };
        let [clients, sinks] =
            [CLIENTS, 3].map(|count| (0..count).map(bind).collect::<Result<_>>());
        Ok(Traffic { clients: clients?, sinks: sinks? })
    }

    pub fn sinks(&self) -> Result<Vec<SocketAddr>> {
        self.sinks.iter().map(|sink| Ok(sink.local_addr()?)).collect()
    }

    /// Sends `rate` datagrams a second to the ports in turn. Returns the lines sent and delivered.
    pub fn offer(
        &self,
        ports: &[SocketAddr],
        lines: usize,
        rate: u64,
        time: Duration,
    ) -> Result<(usize, usize)> {
        // Lines differ in length as real ones do: equal ones would flatter GSO on the way out.
        let mut rng = fastrand::Rng::with_seed(1);
        let line = |metric| {
            let name: String = (0..rng.usize(4..28)).map(|_| rng.lowercase()).collect();
            let kind = ["c", "g", "ms"][rng.usize(..3)];
            format!("shop.{name}.host{metric}:{}|{kind}", rng.u32(1..2000))
        };
        let metrics: Vec<_> = (0..METRICS).map(line).collect();
        let datagrams: Vec<_> = metrics.chunks(lines).map(|lines| lines.join("\n")).collect();
        let total = (time.as_secs_f64() * rate as f64) as usize;
        let mut buffer = vec![0; 1 << 16];
        self.count_lines(&mut buffer);

        let start = Instant::now();
        let (mut sent, mut delivered) = (0, 0);
        let (mut last_read, mut last_news) = (start, start);
        while delivered < total * lines && (sent < total || last_news.elapsed() < SILENCE) {
            let now = Instant::now();
            if sent < total && sent as f64 <= (now - start).as_secs_f64() * rate as f64 {
                let datagram = datagrams[sent % datagrams.len()].as_bytes();
                self.clients[sent % CLIENTS].send_to(datagram, ports[sent % ports.len()])?;
                (sent, last_news) = (sent + 1, now);
            }
            if now - last_read >= READ_INTERVAL {
                let count = self.count_lines(&mut buffer);
                (delivered, last_read) = (delivered + count, now);
                last_news = if count > 0 { now } else { last_news };
            }
        }
        Ok((sent * lines, delivered))
    }

    /// Empties the back ends. Each line has one `|`.
    fn count_lines(&self, buffer: &mut [u8]) -> usize {
        let mut count = 0;
        for sink in &self.sinks {
            while let Ok(length) = sink.recv(buffer) {
                count += memchr::memchr_iter(b'|', &buffer[..length]).count();
            }
        }
        count
    }
}
