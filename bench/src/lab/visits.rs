//! Nodes that embed the handler of `docs/embedding.md`.

use std::{collections::HashMap, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use ringway::{Handler, Id, Message, Node, Range};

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
}

impl VisitsNode {
    pub const READY: &str = "ready";

    pub fn run(self) -> Result<()> {
        let builder = Node::builder().key_file(self.key_file).data_dir(self.data_dir).shards(1);
        let builder = builder.listen(self.listen).advertise(self.listen).client(self.client);
        let builder = builder.name(format!("node-{}", self.listen.port()));
        let builder = match self.join {
            Some(member) => builder.join(member),
            None => builder.init(true),
        };
        let node = builder.handler(|_shard| Visits::default()).start()?;
        node.wait_ready(Duration::from_secs(30))?;
        println!("{}", VisitsNode::READY);
        Ok(node.wait()?)
    }
}
