//! `ringway watch`.

use std::{
    io::{BufRead, Read},
    net::SocketAddr,
};

use anyhow::{Context, Result, bail};

use crate::{
    admin::{
        client::Admin,
        views::{Change, EventView},
    },
    limits::ADMIN_ANSWER_BYTES_MAX,
    output::{self, percent, short_id},
};

pub fn run(admin: Admin, json: bool) -> Result<()> {
    let mut stream = admin.watch()?;
    output::note(format_args!("Watching the node at {}. Ctrl-C ends.", admin.0));
    loop {
        let mut line = String::new();
        let read = stream.by_ref().take(ADMIN_ANSWER_BYTES_MAX).read_line(&mut line);
        if read.is_err() || !line.ends_with('\n') {
            bail!("the stream ended: the node has stopped, or this reader fell too far behind");
        }
        let shown = if json {
            line
        } else {
            let event: EventView = serde_json::from_str(&line).context("cannot read an event")?;
            format!("{}  {}", event.time, describe(event.change))
        };
        output::line(output::printable(shown.trim_end()))?;
    }
}

fn describe(change: Change) -> String {
    let range =
        |start, end, share| format!("{}..{} ({})", short_id(start), short_id(end), percent(share));
    let party = |node: &Option<SocketAddr>| {
        node.map_or("the application before".into(), |it| it.to_string())
    };
    let amount = |&keys, &bytes, seconds| {
        format!(
            "{}, {} in {seconds:.3} s",
            output::counted(keys, "key"),
            output::counted(bytes, "byte")
        )
    };
    match &change {
        Change::Founded { cluster_id } => format!("founded cluster {cluster_id}"),
        Change::Joined { id } => format!("entered the ring at {}", short_id(id)),
        Change::Withdrew { reason } => format!("withdrew from the ring: {reason}"),
        Change::FellSick { reason } => format!("fell sick: {reason}"),
        Change::Healed => "is no longer sick".into(),
        Change::MemberJoined(node) => format!("{} joined, at {}", node.name, node.address),
        Change::MemberLeft(node) => format!("{} left, from {}", node.name, node.address),
        Change::RangeGained(gained) => {
            format!(
                "serving {} under epoch {}",
                range(&gained.start, &gained.end, gained.share),
                gained.epoch
            )
        }
        Change::RangeLost { start, end, share, to } => {
            let heir = to.map(|heir| format!(" to {heir}")).unwrap_or_default();
            format!("lost {}{heir}", range(start, end, *share))
        }
        Change::Refused { address, reason } => format!("refused {address}: {reason}"),
        Change::ArbitersMissing { arbiters } => format!("no answer from {}", arbiters.join(", ")),
        Change::Recovered => "recovered the cluster".into(),
        Change::RecoveryFailed { reason } => format!("recovery failed: {reason}"),
        Change::StateTaking { shard, from } => {
            format!("shard {shard} is taking state from {}", party(from))
        }
        Change::StateTaken { shard, from, keys, bytes, seconds } => {
            format!(
                "shard {shard} took state from {}: {}",
                party(from),
                amount(keys, bytes, seconds)
            )
        }
        Change::StateGiven { shard, to, keys, bytes, seconds } => {
            format!("shard {shard} gave state to {}: {}", party(to), amount(keys, bytes, seconds))
        }
        Change::StateLost { shard, start, end, share, reason } => {
            format!("shard {shard} lost the state of {}: {reason}", range(start, end, *share))
        }
        Change::KeyStateLost { key: Some(key), reason } => {
            format!("the key {key:?} lost its state: {reason}")
        }
        Change::KeyStateLost { key: None, reason } => format!("a key lost its state: {reason}"),
        Change::Missed { events } => format!("missed {}", output::counted(*events, "event")),
    }
}
