//! Why a node did not start, or stopped.

use std::{fmt, io, net::SocketAddr, path::PathBuf, sync::Arc};

use crate::{Name, Unready, mirror::mirror};

/// Why a node did not start, or stopped. The text of each is one complete message.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong, so trying again will not help.
    #[error("{setting}: {problem}")]
    Setting {
        /// The setting, spelt as the flag of `ringway run` without its dashes.
        setting: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// Another socket holds an address that the node needs.
    #[error("{setting}: {address} is already in use; stop what holds it or choose another port")]
    PortInUse {
        /// The setting that asked for the address.
        setting: &'static str,
        /// The address.
        address: SocketAddr,
    },
    /// Another node runs on this data directory.
    #[error("the data directory {0:?} is locked by another node; give each node its own")]
    Locked(PathBuf),
    /// What the data directory holds does not let the node go on.
    #[error("{directory:?}: {cause}")]
    State {
        /// The data directory.
        directory: PathBuf,
        /// What is wrong with it.
        cause: Fatal,
    },
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    System {
        /// What the node tried to do.
        action: String,
        /// The system's answer.
        cause: Arc<io::Error>,
    },
    /// The node did not come to serve its keys in the time allowed.
    #[error("not ready in time: {0}")]
    NotReady(Unready),
    /// No cluster was founded, since these `join` peers did not answer and may have one.
    #[error("no cluster was founded: no answer from {}, where one may exist", .0.join(", "))]
    SilentPeers(Vec<String>),
    /// No cluster was founded, for another reason.
    #[error("no cluster was founded: {0}")]
    Init(String),
    /// A drain or an undrain was refused, or has not ended in time.
    #[error("{0}")]
    Drain(String),
    /// A recovery did not end.
    #[error("recovery failed: {0}")]
    Recovery(String),
    /// One of the node's threads panicked outside a handler.
    #[error("the node's {0} thread panicked")]
    Panicked(String),
    /// The node has stopped.
    #[error("the node has stopped")]
    Stopped,
}

impl Error {
    /// Whether the fault lies in a setting.
    pub fn is_setting(&self) -> bool {
        matches!(self, Error::Setting { .. })
    }

    pub(crate) fn setting(setting: &'static str, problem: impl fmt::Display) -> Error {
        Error::Setting { setting, problem: problem.to_string() }
    }
}

mirror! {
    /// Why a node cannot start or go on with its data directory.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Fatal: ringway_proto::control::Fatal {
        /// The stored state is not what was written.
        DamagedState,
        /// A later release wrote the stored state.
        NewerFormat(format: u32),
        /// The stored state belongs to a cluster of another name.
        OtherCluster {
            /// The name on disk.
            stored: Name,
            /// The name in the settings.
            given: Name,
        },
        /// Another live process has this node's ID.
        DuplicateId(address: SocketAddr),
    }
}

/// Names the action that a system error interrupted.
pub(crate) trait Doing<T> {
    fn doing(self, action: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::System {
            action: action.to_string(),
            cause: Arc::new(cause.into()),
        })
    }
}
