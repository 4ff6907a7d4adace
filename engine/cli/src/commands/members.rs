//! `ringway members`.

use anyhow::Result;

use crate::{
    admin::{client::Admin, views::MemberView},
    output,
};

/// The length of the largest share's bar.
const BAR_CELLS: usize = 24;

pub fn run(admin: Admin, json: bool) -> Result<()> {
    let members = admin.members()?;
    if json { output::json(&members) } else { print(&members) }
}

/// Lists members, each with a bar for its share.
pub fn print(members: &[MemberView]) -> Result<()> {
    if members.is_empty() {
        return output::line("This node is not in a ring; `ringway status` says why.");
    }
    let largest = members.iter().map(|member| member.share).fold(0.0, f64::max);
    let rows = members.iter().map(|MemberView { node, share, weight, drained }| {
        let (address, id) = (node.address.to_string(), output::short_id(&node.id));
        let picture = match weight {
            _ if *drained => "drained".into(),
            0 => "weight 0".into(),
            1 => bar(share / largest),
            _ => format!("{} weight {weight}", bar(share / largest)),
        };
        [node.name.clone(), address, id, format!("{:>6} {picture}", output::percent(*share))]
    });
    output::table(["NAME", "ADDRESS", "ID", " SHARE"], &rows.collect::<Vec<_>>())
}

fn bar(fraction: f64) -> String {
    let eighths = (fraction * (BAR_CELLS * 8) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
