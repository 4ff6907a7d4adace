//! Readiness, status and watchdog messages for a `Type=notify` unit.

use std::{env, time::Duration};

use ringway::Node;
use sd_notify::NotifyState;

const STARTING_INTERVAL: Duration = Duration::from_millis(50);
const RUNNING_INTERVAL: Duration = Duration::from_secs(1);

/// Keeps systemd informed until the node stops. Returns at once if systemd is not listening.
pub fn report(node: &Node) {
    if env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    let mut started = false;
    let mut shown = String::new();
    while let Ok(status) = node.status() {
        let line = status.unready.map_or("serving".into(), |reason| reason.to_string());
        if line != shown {
            notify(NotifyState::Status(&line));
            shown = line;
        }
        if !started && status.unready.is_none() {
            notify(NotifyState::Ready);
            started = true;
        }
        if started && node.is_live() {
            notify(NotifyState::Watchdog);
        }
        if node.wait_timeout(if started { RUNNING_INTERVAL } else { STARTING_INTERVAL }).is_some() {
            return;
        }
    }
}

/// Says that the node has begun to hand over.
pub fn stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(false, &[state]) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}
