//! `ringway send`: one message from the arguments, or one for each line of standard input.

use std::{
    ffi::OsString,
    io::{self, BufRead, IsTerminal, Read},
    os::unix::ffi::OsStrExt,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use ringway::{Client, ClientOptions, DropReason, Pending, Reply, RequestError};
use ringway_proto::limits::{KEY_BYTES_MAX, shard::PAYLOAD_BYTES_MAX};
use serde_json::json;

use crate::{
    limits::{SEND_SKIPPED_BYTES_MAX, SEND_WINDOW},
    output::{self, counted},
    settings::{ClientTarget, parse},
};

/// A key, a separator, a payload and a line ending. A longer line cannot be sent.
const LINE_BYTES_MAX: usize = KEY_BYTES_MAX + PAYLOAD_BYTES_MAX + 3;

#[derive(clap::Args)]
#[command(after_help = "\
Without PAYLOAD, each line of standard input is a payload for KEY. Without KEY too, each line is \
a key, a space or tab, and a payload. Up to 32 requests are in flight at once, and \
replies come out in the order of the lines. A line that is too long fails alone, but one of over \
16 MiB ends the command.")]
pub struct Args {
    /// The key, whose owner gets the message
    key: Option<OsString>,
    /// What to send
    #[arg(allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Ask for no reply; the command still waits until the owners have the messages
    #[arg(long)]
    one_way: bool,
    /// How long to wait for each reply
    #[arg(long, value_name = "TIME", value_parser = parse::duration, default_value = "5s")]
    timeout: Duration,
    #[command(flatten)]
    target: ClientTarget,
}

enum Sent {
    Request(Pending<Reply>),
    OneWay(Result<(), RequestError>),
}

impl Sent {
    fn new(client: &Client, one_way: bool, key: &[u8], payload: &[u8]) -> Sent {
        match one_way {
            true => Sent::OneWay(client.send(key, payload)),
            false => Sent::Request(client.request_async(key, payload)),
        }
    }

    fn wait(self) -> Result<Option<Reply>, RequestError> {
        match self {
            Sent::Request(pending) => pending.wait().map(Some),
            Sent::OneWay(left) => left.map(|()| None),
        }
    }
}

pub fn run(args: &Args, json: bool) -> Result<()> {
    let address = args.target.client;
    let options = ClientOptions {
        keys: args.target.keys()?,
        timeout: Some(args.timeout),
        cipher: args.target.cipher,
        ..Default::default()
    };
    let client = match Client::connect_with(address, options) {
        Ok(client) => client,
        Err(error) => return print(&Err(error.clone()), json).and(Err(error.into())),
    };
    let (Some(key), Some(payload)) = (&args.key, &args.payload) else {
        return stream(&client, args, json);
    };
    let outcome = Sent::new(&client, args.one_way, key.as_bytes(), payload.as_bytes()).wait();
    let outcome = outcome.and_then(|reply| client.confirm_sends().map(|()| reply));
    print(&outcome, json)?;
    let reply = outcome.map_err(|error| anyhow!(explain(&error)))?;
    if let (Some(Reply { owner, epoch, hops, .. }), false) = (reply, json) {
        let origin = format!("from {owner}, epoch {epoch}, {}", counted(hops.into(), "hop"));
        output::note(console::style(origin).for_stderr().dim());
    }
    Ok(())
}

fn stream(client: &Client, args: &Args, json: bool) -> Result<()> {
    if io::stdin().is_terminal() {
        let form = if args.key.is_some() { "a payload" } else { "a key, a space and a payload" };
        output::note(format_args!("Each line is {form}. Ctrl-D ends."));
    }
    let (window, in_flight) = mpsc::sync_channel(SEND_WINDOW);
    let (sender, key, one_way) = (client.clone(), args.key.clone(), args.one_way);
    // Not scoped: if standard output closes, the command ends without waiting for more input.
    let read = move || -> Result<()> {
        let (mut input, mut buffer) = (io::stdin().lock(), Vec::new());
        for number in 1_u64.. {
            let line = read_line(&mut input, &mut buffer, number == 1)
                .with_context(|| format!("cannot read line {number} of standard input"))?;
            let Some(line) = line else { break };
            let (key, payload) = match &key {
                Some(key) if !line.is_empty() => (key.as_bytes(), line),
                None if !line.trim_ascii().is_empty() => split(line),
                _ => continue,
            };
            if window.send((number, Sent::new(&sender, one_way, key, payload))).is_err() {
                break;
            }
        }
        Ok(())
    };
    let reader = thread::Builder::new().spawn(read).context("cannot start a thread")?;
    let (mut lines, mut failed) = (0, 0);
    for (number, sent) in in_flight {
        let outcome = sent.wait();
        print(&outcome, json)?;
        lines += 1;
        if let Err(error) = outcome {
            failed += 1;
            output::note(format_args!("line {number}: {}", explain(&error)));
        }
    }
    let confirmed = client.confirm_sends().map_err(|error| anyhow!(explain(&error)));
    reader.join().expect("reading lines does not panic")?;
    ensure!(failed == 0, "{failed} of {} failed", counted(lines, "line"));
    confirmed
}

/// The next line without its ending. One that is too long is cut to a length that is still too
/// long, so that it is refused by name without being held in memory.
fn read_line<'a>(
    input: &mut impl BufRead,
    buffer: &'a mut Vec<u8>,
    first: bool,
) -> Result<Option<&'a [u8]>> {
    const KEPT: usize = 2 * LINE_BYTES_MAX;
    buffer.clear();
    match input.take(KEPT as u64).read_until(b'\n', buffer)? {
        0 => return Ok(None),
        KEPT if !buffer.ends_with(b"\n") => {
            let skipped = input.take(SEND_SKIPPED_BYTES_MAX).skip_until(b'\n')?;
            ensure!(
                (skipped as u64) < SEND_SKIPPED_BYTES_MAX,
                "{}: it has not ended after {} MiB, and a payload has at most {PAYLOAD_BYTES_MAX} bytes",
                DropReason::TooLarge.label(),
                SEND_SKIPPED_BYTES_MAX >> 20
            );
        }
        _ => {}
    }
    let line = buffer.strip_suffix(b"\n").unwrap_or(buffer);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    Ok(Some(line.strip_prefix("\u{feff}".as_bytes()).filter(|_| first).unwrap_or(line)))
}

/// A line's first word, and what follows the one space or tab after it.
fn split(line: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = line.splitn(2, |byte| b" \t".contains(byte));
    match (parts.next().unwrap_or_default(), parts.next().unwrap_or_default()) {
        parts if line.len() > LINE_BYTES_MAX => (parts.0, line),
        ([], _) => split(line.trim_ascii_start()),
        parts => parts,
    }
}

fn explain(error: &RequestError) -> String {
    let unhandled = error.name() == DropReason::NoHandler.label();
    let advice =
        if unhandled { "; attach an application to each node, or run it with --echo" } else { "" };
    format!("{}: {error}{advice}", error.name())
}

fn print(outcome: &Result<Option<Reply>, RequestError>, json: bool) -> Result<()> {
    match (outcome, json) {
        (Ok(Some(Reply { payload, owner, epoch, hops, .. })), true) => {
            let reply = String::from_utf8_lossy(payload);
            let mut value =
                json!({ "reply": reply, "owner": owner, "epoch": epoch.to_string(), "hops": hops });
            if reply.as_bytes() != payload {
                value["reply_hex"] = hex::encode(payload).into();
            }
            output::json(&value)
        }
        (Ok(None), true) => output::json(&json!({ "sent": true })),
        (Err(error), true) => output::json(&json!({ "error": error.name() })),
        (Ok(Some(reply)), false) if io::stdout().is_terminal() => {
            output::line(output::printable(&String::from_utf8_lossy(&reply.payload)))
        }
        (Ok(Some(reply)), false) => output::bytes(&[&reply.payload[..], b"\n"].concat()),
        (Ok(None) | Err(_), false) => Ok(()),
    }
}
