//! `ringway top`.

mod live;
mod sheet;

use std::{
    env,
    io::{self, IsTerminal},
};

use anyhow::Result;

use self::sheet::{KEY_COLUMNS, NODE_COLUMNS, Sheet};
use crate::{admin::client::Admin, output};

pub fn run(admin: Admin, json: bool) -> Result<()> {
    let cluster = admin.cluster()?;
    if json {
        return output::json(&cluster);
    }
    let sheet = Sheet::new(cluster);
    if io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb") {
        return live::run(admin, sheet);
    }
    output::line(format_args!("{}\n", sheet.summary))?;
    let nodes: Vec<_> = sheet.nodes.into_iter().map(|(_, cells)| cells).collect();
    output::table(NODE_COLUMNS, &nodes)?;
    output::line("")?;
    match sheet.keys {
        Ok(keys) => output::table(KEY_COLUMNS, &Vec::from_iter(keys.into_iter().map(|key| key.1))),
        Err(why) => output::line(why),
    }
}
