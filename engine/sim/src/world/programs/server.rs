//! The StatsD server behind a node's `--forward-to`.

use ringway_proto::Epoch;

use super::Scene;
use crate::{check::Breach, world::inspector::lines};

pub(super) fn receive(scene: &mut Scene, datagram: &[u8]) -> Result<(), Breach> {
    lines(datagram).try_for_each(|line| scene.begin(scene.ledger.identify(line)?, Epoch(0), false))
}
