//! Tells systemd how the node is, and the log why it stays unready.

use std::time::{Duration, Instant};

use ringway::Node;
use sd_notify::NotifyState;
use tracing::{debug, info, warn};

use crate::commands::doctor;

const STARTING_INTERVAL: Duration = Duration::from_millis(100);
const RUNNING_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a start or a failover takes.
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until the node stops.
pub fn report(node: &Node) {
    let (mut started, mut warned) = (false, false);
    let mut shown = None;
    let mut warn_at = Instant::now() + FIRST_WARNING_AFTER;
    while let Ok(status) = node.status() {
        if shown.replace(status.unready) != Some(status.unready) {
            notify(NotifyState::Status(
                &status.unready.map_or("serving".into(), |why| why.to_string()),
            ));
        }
        let now = Instant::now();
        match status.unready {
            None => {
                if !started {
                    notify(NotifyState::Ready);
                }
                if !started || warned {
                    info!("ready");
                }
                (started, warned, warn_at) = (true, false, now + FIRST_WARNING_AFTER);
            }
            Some(why) if now >= warn_at => {
                warn!("{why}: {}", doctor::cure(&why.to_string()));
                (warned, warn_at) = (true, now + WARNING_INTERVAL);
            }
            Some(_) => {}
        }
        if started && node.is_live() {
            notify(NotifyState::Watchdog);
        }
        if node.wait_timeout(if started { RUNNING_INTERVAL } else { STARTING_INTERVAL }).is_some() {
            return;
        }
    }
}

/// Tells systemd, if it is listening.
pub fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        debug!("cannot notify systemd: {error}");
    }
}
