//! The order to found a cluster.

use std::{path::Path, thread, time::Duration};

use ringway_proto::control::{self, InitRefusal};

use crate::{ClusterId, Consistency, Error, control::Handle, orders};

const KINDS: [(&str, Option<Consistency>); 3] = [
    ("default", None),
    ("exclusive", Some(Consistency::Exclusive)),
    ("available", Some(Consistency::Available)),
];

/// How [`Node::init`](crate::Node::init) founds a cluster. Start from the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InitOptions {
    /// The kind of cluster. By default it is the node's own
    /// [`Builder::consistency`](crate::Builder::consistency).
    pub consistency: Option<Consistency>,
    /// Go on even if a `join` peer is silent. If that peer has a cluster, there will be two, and
    /// each will serve every key.
    pub despite_silent_peers: bool,
}

/// How an order to found a cluster has ended well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Init {
    /// The node has founded this cluster.
    Founded(ClusterId),
    /// The node belongs to this cluster already, so nothing was done.
    AlreadyIn(ClusterId),
}

/// Has the node that runs on `data_dir` do [`Node::init`](crate::Node::init), and waits for the
/// end. Only that node's user and root may.
pub fn init(data_dir: impl AsRef<Path>, options: InitOptions) -> Result<Init, Error> {
    let (kind, _) = KINDS.iter().find(|kind| kind.1 == options.consistency).unwrap_or(&KINDS[0]);
    let order = format!("init {kind} {}", options.despite_silent_peers);
    let answer = orders::give(data_dir.as_ref(), &order)?;
    match answer.split(' ').collect::<Vec<_>>()[..] {
        ["founded", id] if let Ok(id) = id.parse() => Ok(Init::Founded(ClusterId(id))),
        ["already", id] if let Ok(id) = id.parse() => Ok(Init::AlreadyIn(ClusterId(id))),
        ["silent", ref peers @ ..] => {
            Err(Error::SilentPeers(peers.iter().map(|&peer| peer.into()).collect()))
        }
        _ => Err(Error::Init(answer)),
    }
}

/// The node's side of [`init`]. `None` if the words make no sense.
pub(crate) fn obey(control: &Handle, words: &[&str]) -> Option<String> {
    let [kind, despite] = words else { return None };
    let &(_, consistency) = KINDS.iter().find(|(name, _)| name == kind)?;
    let options = InitOptions { consistency, despite_silent_peers: despite.parse().ok()? };
    Some(match run(control, options) {
        Ok(Init::Founded(cluster)) => format!("founded {}", cluster.0),
        Ok(Init::AlreadyIn(cluster)) => format!("already {}", cluster.0),
        Err(Error::SilentPeers(peers)) => format!("silent {}", peers.join(" ")),
        Err(Error::Init(why)) => why,
        Err(error) => error.to_string(),
    })
}

/// Gives this node the order, and waits for its end, which the protocol bounds.
pub(crate) fn run(control: &Handle, options: InitOptions) -> Result<Init, Error> {
    control.tell(move |control, now| {
        let consistency = options.consistency.unwrap_or(control.consistency);
        control.node.init(now, consistency, options.despite_silent_peers);
    });
    loop {
        match control.ask(|control, _| control.node.init_outcome())? {
            Some(Ok(control::Init::Founded(id))) => return Ok(Init::Founded(id)),
            Some(Ok(control::Init::AlreadyIn(id))) => return Ok(Init::AlreadyIn(id)),
            Some(Err(InitRefusal::Silent(peers))) => return Err(Error::SilentPeers(peers)),
            Some(Err(why)) => return Err(Error::Init(why.to_string())),
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
}
