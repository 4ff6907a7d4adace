//! Load on the node on this host.

use std::{
    net::{Ipv4Addr, UdpSocket},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::socket::{setsockopt, sockopt};
use ringway_loadgen::{Hooks, Plan, Rate, key};
use ringway_proto::{
    limits::DATAGRAM_BYTES_DEFAULT,
    wire::client::{self, Command, Notice},
};

use crate::node::CLIENT;

/// Prints the requests and the replies of each second.
pub fn run(rate: Rate, keys: u32, seconds: u64) -> Result<()> {
    let duration = Duration::from_secs(seconds);
    let rates = match rate {
        Rate::Max => peak(keys, duration)?,
        Rate::PerSecond(rate) => heedless(rate, keys, duration)?,
    };
    println!("{rates:?}");
    Ok(())
}

fn peak(keys: u32, duration: Duration) -> Result<[f64; 2]> {
    let plan = Plan { keys, duration, ..Plan::new(CLIENT.into()) };
    let report = ringway_loadgen::run(&plan, Hooks::default())?;
    ensure!(report.mismatched == 0, "{} replies were not their request's", report.mismatched);
    eprintln!("{}", serde_json::to_string(&report)?);
    Ok([report.sent_per_second, report.messages_per_second])
}

/// Sends raw datagrams, since a real client would hold back and spare the nodes.
fn heedless(rate: u64, keys: u32, duration: Duration) -> Result<[f64; 2]> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    setsockopt(&socket, sockopt::RcvBuf, &(8 << 20))?;
    socket.connect(CLIENT)?;
    socket.set_nonblocking(true)?;
    let (start, mut inbox, mut datagram) = (Instant::now(), vec![0; 1 << 16], Vec::new());
    let (mut sent, mut replied) = (0, 0);
    // Replies that drain from the queues after the sending has ended do not count.
    while start.elapsed() < duration {
        let due = (start.elapsed().as_secs_f64() * rate as f64) as u64;
        // At most a hundredth of a second's worth between two reads.
        let last = due.min(sent + rate.div_ceil(100));
        while sent < last {
            datagram.clear();
            datagram.extend(client::header(sent as u8));
            while sent < last {
                let (key, payload) = (&key((sent % u64::from(keys)) as u32), &payload(sent));
                let request = Command::Request { id: sent, key, payload, named: false };
                if datagram.len() + request.encoded_len() > DATAGRAM_BYTES_DEFAULT {
                    break;
                }
                request.encode(&mut datagram)?;
                sent += 1;
            }
            socket.send(&datagram)?;
        }
        while let Ok(length) = socket.recv(&mut inbox) {
            for notice in client::notices(&inbox[..length]) {
                if let Ok(Notice::Reply(reply)) = notice {
                    ensure!(reply.payload == payload(reply.id), "a reply was not its request's");
                    replied += 1;
                }
            }
        }
        if sent == due {
            thread::sleep(Duration::from_micros(200));
        }
    }
    eprintln!("{replied} of {sent} requests were answered");
    Ok([sent, replied].map(|count| count as f64 / duration.as_secs_f64()))
}

fn payload(id: u64) -> [u8; 64] {
    let mut payload = [0; 64];
    payload[..8].copy_from_slice(&id.to_le_bytes());
    payload
}
