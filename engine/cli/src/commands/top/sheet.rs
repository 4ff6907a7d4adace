//! One sample as rows of text, the same on a screen and in a pipe.

use crate::{
    admin::cluster::{ClusterView, HotKeyView, NodeView, State},
    output::{percent, printable},
};

/// Each figure is as wide as its heading, and stands to the right.
pub const NODE_COLUMNS: [&str; 9] =
    ["NAME", "STATE", " SHARE", "MSGS/S", " LOAD", "BUSY", "QUEUED", "CALLS", "DROPS/S"];
/// The key comes last, so that however wide its characters are, they move no other column.
pub const KEY_COLUMNS: [&str; 4] = ["MSGS/S", "  WORK", "NODE", "KEY"];

pub struct Sheet {
    pub summary: String,
    /// Those in trouble first, and then the busiest.
    pub nodes: Vec<(State, [String; NODE_COLUMNS.len()])>,
    /// Each with whether it is too hot, or why there are none.
    pub keys: Result<Vec<(bool, [String; KEY_COLUMNS.len()])>, &'static str>,
}

impl Sheet {
    pub fn new(mut cluster: ClusterView) -> Sheet {
        let work = |node: &NodeView| node.load.map_or(0.0, |load| load.work);
        cluster.nodes.sort_by(|a, b| a.state.cmp(&b.state).then(work(b).total_cmp(&work(a))));
        let loads = || cluster.nodes.iter().filter_map(|node| node.load);
        let total: f64 = loads().map(|load| load.work).sum();
        let owners = cluster.nodes.iter().filter(|node| node.load.is_some() && node.share > 0.0);
        let fair = total / owners.map(|node| f64::from(node.weight)).sum::<f64>();
        let rate = loads().map(|load| load.messages_per_second).sum();
        Sheet {
            summary: format!("{} msgs/s, {}", short(rate), cluster.headcount()),
            nodes: cluster.nodes.iter().map(|node| (node.state, node_row(node, fair))).collect(),
            keys: match &cluster.hot_keys[..] {
                _ if cluster.hot_keys_withheld => {
                    Err("Keys are shown only through an admin port on loopback.")
                }
                [] => Err("No key is hot."),
                keys => Ok(keys.iter().map(|key| (key.too_hot, key_row(key, total))).collect()),
            },
        }
    }
}

/// `fair` is the work for each unit of weight.
fn node_row(node: &NodeView, fair: f64) -> [String; NODE_COLUMNS.len()] {
    let mut row = [(); NODE_COLUMNS.len()].map(|()| "-".to_owned());
    (row[0], row[1]) = (printable(&node.name).into(), node.state.word().into());
    row[2] = percent(node.share);
    if let Some(load) = node.load {
        row[3] = short(load.messages_per_second);
        match load.work / (fair * f64::from(node.weight)) {
            times if !times.is_finite() => {}
            times @ ..9.995 => row[4] = format!("{times:.2}x"),
            times => row[4] = format!("{times:.0}x"),
        }
        row[5] = format!("{:.0}%", load.busy * 100.0);
        row[6] = short(load.queued_bytes as f64) + "B";
        (row[7], row[8]) = (short(load.open_calls as f64), short(load.dropped_per_second));
    }
    for (cell, heading) in row.iter_mut().zip(NODE_COLUMNS).skip(2) {
        *cell = format!("{cell:>0$}", heading.len());
    }
    row
}

fn key_row(key: &HotKeyView, total: f64) -> [String; KEY_COLUMNS.len()] {
    let mark = if key.too_hot { "(too hot) " } else { "" };
    [
        format!("{:>6}", short(key.messages_per_second)),
        format!("{:>6}", percent((key.work / total).min(1.0))),
        printable(&key.node).into(),
        format!("{mark}{}", key.text()),
    ]
}

/// A figure in five characters at most.
fn short(figure: f64) -> String {
    match figure {
        ..=0.0 => "0".into(),
        ..0.95 => format!("{:.1}", figure.max(0.1)),
        ..9_999.5 => format!("{figure:.0}"),
        ..99_950.0 => format!("{:.1}k", figure / 1e3),
        ..999_500.0 => format!("{:.0}k", figure / 1e3),
        ..99_950_000.0 => format!("{:.1}M", figure / 1e6),
        ..999_500_000.0 => format!("{:.0}M", figure / 1e6),
        _ => format!("{:.1}G", figure / 1e9),
    }
}
