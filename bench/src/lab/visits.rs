//! Nodes that embed a counter with a plain `HashMap`.

use std::{collections::HashMap, net::SocketAddr, path::PathBuf, process::Command, time::Duration};

use anyhow::Result;
use ringway::{Builder, Handler, Id, Message, Node, Range, Rebalance};
use ringway_testbed::Site;

use super::myself;

#[derive(Default)]
struct Visits(HashMap<Vec<u8>, u64>);

impl Handler for Visits {
    fn handle(&mut self, message: Message<'_>) {
        let count = self.0.entry(message.key().to_vec()).or_default();
        *count += 1;
        message.reply(count.to_string());
    }

    fn range_lost(&mut self, range: Range) {
        self.0.retain(|key, _| !range.contains(Id::of_key(key)));
    }
}

/// One such node, with the flags of `ringway run`.
#[derive(clap::Args)]
pub struct VisitsNode {
    #[arg(long)]
    key_file: PathBuf,
    #[arg(long)]
    data_dir: PathBuf,
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    client: SocketAddr,
    #[arg(long)]
    join: Option<SocketAddr>,
    /// Move no key for balance
    #[arg(long)]
    stay_put: bool,
}

impl VisitsNode {
    pub const READY: &str = "ready";

    /// This program in a `role` that takes these flags.
    pub fn command(role: &str, site: &Site, founder: Option<&Site>) -> Result<Command> {
        let mut command = myself()?;
        command.args([role, "--key-file"]).arg(&site.key_file);
        command.arg("--data-dir").arg(&site.data_dir);
        command.args([format!("--listen={}", site.listen), format!("--client={}", site.client)]);
        command.args(founder.map(|founder| format!("--join={}", founder.listen)));
        Ok(command)
    }

    pub fn builder(self) -> Builder {
        let builder = Node::builder().key_file(self.key_file).data_dir(self.data_dir).shards(1);
        let builder = builder.listen(self.listen).advertise(self.listen).client(self.client);
        let builder = builder.name(format!("node-{}", self.listen.port()));
        let builder = if self.stay_put { builder.rebalance(Rebalance::Never) } else { builder };
        match self.join {
            Some(member) => builder.join(member),
            None => builder.init(true),
        }
    }

    pub fn run(self) -> Result<()> {
        let node = self.builder().handler(|_shard| Visits::default()).start()?;
        node.wait_ready(Duration::from_secs(30))?;
        println!("{}", VisitsNode::READY);
        Ok(node.wait()?)
    }
}
