//! Chat rooms in an embedded node. `docs/tutorial-rust.md` runs them.

use std::{env, error::Error, io, net::SocketAddr, sync::LazyLock, thread, time::Duration};

use ringway::{Caller, Message, Node, State, stateful};
use serde::{Deserialize, Serialize};
use signal_hook::{consts::TERM_SIGNALS, iterator::Signals};
use tracing_subscriber::filter::LevelFilter;

#[derive(Default, Serialize, Deserialize)]
struct Room {
    lines: Vec<String>,
    members: Vec<[u8; 16]>,
}

fn handle(room: &mut Room, message: Message<'_>) {
    if room.lines.is_empty() && message.is_state_lost() {
        room.lines.push("(earlier lines may be lost)".into());
    }
    let line = message.payload();
    if line.is_empty() {
        let caller = message.caller().map(Caller::to_bytes);
        let newcomer = caller.filter(|caller| !room.members.contains(caller));
        room.members.extend(newcomer);
        return message.reply(room.lines.join("\n"));
    }
    if room.lines.len() == 50 {
        room.lines.remove(0);
    }
    room.lines.push(String::from_utf8_lossy(line).into());
    room.members.retain(|&member| {
        let pushed = message.push(Caller::from_bytes(member), line);
        !pushed.is_err_and(|error| error.name() == "no_listener")
    });
}

/// Lets one program stand for three releases.
static RELEASE: LazyLock<u8> =
    LazyLock::new(|| env::var("RELEASE").ok().and_then(|text| text.parse().ok()).unwrap_or(1));

impl State for Room {
    fn save(&self, out: &mut Vec<u8>) {
        let written = match *RELEASE {
            1 | 2 => serde_json::to_writer(out, &(&self.lines, &self.members)),
            _ => serde_json::to_writer(out, self),
        };
        written.expect("strings and numbers always make JSON");
    }

    fn restore(bytes: &[u8]) -> Option<Room> {
        let list = serde_json::from_slice(bytes).map(|(lines, members)| Room { lines, members });
        match *RELEASE {
            1 => list.ok(),
            _ => list.or_else(|_| serde_json::from_slice(bytes)).ok(),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [name, listen, client, peers @ ..] = arguments.as_slice() else {
        return Err("usage: chat NAME LISTEN CLIENT PEER...".into());
    };
    tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(LevelFilter::WARN).init();
    let mut signals = Signals::new(TERM_SIGNALS)?;
    let builder = Node::builder()
        .name(name)
        .key_file("cluster.key")
        .data_dir(name)
        .listen(listen.parse::<SocketAddr>()?)
        .client(client.parse::<SocketAddr>()?)
        .handler(|_shard| stateful(handle));
    let node = peers.iter().fold(builder, |builder, peer| builder.join(peer)).start()?;

    let mut shown = "";
    while signals.pending().next().is_none() {
        let status = node.status()?;
        let state = match (status.unready, status.failures_tolerated) {
            (Some(_), _) => "waiting",
            (None, 0) => "serving",
            (None, _) => "serving, and the cluster can take a crash",
        };
        if state != shown {
            println!("{state}");
            shown = state;
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(node.leave()?)
}
