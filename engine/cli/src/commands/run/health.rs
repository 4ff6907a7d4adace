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
/// A node may wait for its peers or for `init` without end, and the host's boot must not.
const START_ANNOUNCED_BY: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until the node stops.
pub fn report(node: &Node) {
    let (mut started, mut logged_ready) = (false, false);
    let announce_at = Instant::now() + START_ANNOUNCED_BY;
    let mut shown = None;
    let mut warn_at = Instant::now() + FIRST_WARNING_AFTER;
    while let Ok(status) = node.status() {
        if shown.replace(status.unready) != Some(status.unready) {
            notify(NotifyState::Status(
                &status.unready.map_or("ready".into(), |why| why.to_string()),
            ));
        }
        let now = Instant::now();
        if !started && (status.unready.is_none() || now >= announce_at) {
            notify(NotifyState::Ready);
            started = true;
        }
        match status.unready {
            None => {
                if !logged_ready {
                    info!("ready");
                }
                (logged_ready, warn_at) = (true, now + FIRST_WARNING_AFTER);
            }
            Some(why) if now >= warn_at => {
                warn!("{why}: {}", doctor::cure(&why.to_string()));
                (logged_ready, warn_at) = (false, now + WARNING_INTERVAL);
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
