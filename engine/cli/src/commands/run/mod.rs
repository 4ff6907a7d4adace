//! `ringway run`: a node, its admin port and its signals.

mod check;
mod health;
mod shortage;

use std::{
    io::ErrorKind,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use clap::ArgMatches;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringway::{Builder, EventError, Events, Node};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use tracing::{error, info, warn};

use crate::{
    admin::{
        routes,
        server::{Broadcast, Line, Server},
        views::{Change, EventView},
    },
    logs,
    settings::{Settings, layers},
};

/// Some supervisors signal both a process and its group, so only a later Ctrl-C is a second one.
const SECOND_INTERRUPT_AFTER: Duration = Duration::from_millis(500);
const SECOND_NODE: &str = "it is already in use; a second node on a host needs its own --admin, --listen, --client and --data-dir";
const NO_THREAD: &str = "cannot start a thread";

#[derive(clap::Args)]
#[command(after_help = "\
Every setting is also a variable (--key-file is RINGWAY_KEY_FILE) and a key in the --config file \
(key-file = \"...\"). Flags win over variables, and variables over the file.

SIGTERM and SIGINT hand the node's keys over and exit 0. SIGHUP reads the key file again.")]
pub struct Args {
    /// Check the settings and the key file, print what they resolve to, and exit
    #[arg(long)]
    check: bool,
    #[arg(long, hide = true)]
    in_demo: bool,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: &Args, matches: &ArgMatches, json: bool) -> Result<()> {
    shortage::prepare();
    if args.in_demo {
        super::demo::end_with_the_demo()?;
    }
    let settings = &args.settings;
    let format = if json { logs::Format::Json } else { settings.log_format };
    let builder = settings.builder()?;
    let _logs =
        logs::start(format, settings.log_level).context(NO_THREAD).map_err(shortage::explain)?;
    for (variable, meant) in layers::misspelt_variables() {
        warn!("{variable} is not a setting; did you mean {meant}?");
    }
    let result = match builder.check() {
        Ok(()) if args.check => check::print(settings, matches, json),
        Ok(()) => serve(builder, settings),
        Err(error) => Err(error.into()),
    };
    result.map_err(shortage::explain).map_err(|error| match format {
        logs::Format::Plain => error,
        logs::Format::Json => {
            error!("{error:#}");
            error.context(logs::Logged)
        }
    })
}

fn serve(builder: Builder, settings: &Settings) -> Result<()> {
    // Both come first, so that neither an early signal nor a taken port finds a node half started.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP]).context("cannot catch signals")?;
    let server = Server::bind(settings.admin)
        .map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!(SECOND_NODE),
            _ => error.into(),
        })
        .with_context(|| format!("--admin: cannot listen on {}", settings.admin))?;
    let admin = server.address()?;

    // Each session of a `bytes` gateway takes a descriptor, and the soft limit is often 1,024.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);

    let node = Arc::new(builder.start()?);
    let events = node.events().map_err(|stopped| node.wait().err().unwrap_or(stopped))?;
    let asked = node.clone();
    let streams = server
        .spawn(move |request| routes::answer(&asked, request))
        .context("cannot start the admin port")?;
    info!(%admin, "the admin port is open");

    let stop_signals = signals.handle();
    thread::scope(|scope| {
        let thread = |name: &str| thread::Builder::new().name(format!("ringway-{name}"));
        let obeying = thread("health")
            .spawn_scoped(scope, || health::report(&node))
            .and_then(|_| {
                thread("signals").spawn_scoped(scope, || obey(&mut signals, &node, settings))
            })
            // The scope waits for the first thread, which waits for the node.
            .inspect_err(|_| drop(node.leave()))
            .context(NO_THREAD)?;
        broadcast(events, &streams);
        let ended = node.wait();
        stop_signals.close();
        obeying.join().expect("obeying signals does not panic")?;
        Ok(ended?)
    })
}

fn obey(signals: &mut Signals, node: &Node, settings: &Settings) -> Result<()> {
    let mut leaving_since: Option<Instant> = None;
    for signal in signals {
        match (signal, leaving_since) {
            (SIGHUP, _) => match reload_keys(node, settings) {
                Ok(fingerprints) => info!(fingerprints, "read the key file again"),
                Err(error) => error!("{error}; the old keys stay in use"),
            },
            (_, None) => {
                info!("handing over before stopping");
                leaving_since = Some(Instant::now());
                health::notify(sd_notify::NotifyState::Stopping);
                node.start_leaving();
            }
            (SIGINT, Some(since)) if since.elapsed() > SECOND_INTERRUPT_AFTER => {
                node.abort();
                bail!("interrupted again before the hand-over had ended");
            }
            _ => {}
        }
    }
    Ok(())
}

/// Returns the fingerprints of the new keys.
fn reload_keys(node: &Node, settings: &Settings) -> Result<String> {
    let keys = settings.keys()?;
    node.set_keys(keys.clone())?;
    Ok(keys.fingerprints().collect::<Vec<_>>().join(" "))
}

/// Passes events to `/v1/watch` until the node has stopped.
fn broadcast(mut events: Events, streams: &Broadcast) {
    loop {
        let change = match events.recv().map(Change::new) {
            Ok(Some(change)) => change,
            Ok(None) => continue,
            Err(EventError::Missed(events)) => Change::Missed { events },
            Err(EventError::Empty | EventError::Closed) => return,
        };
        let encode =
            |view: &EventView| serde_json::to_string(view).expect("views have only text keys");
        let mut event = EventView::now(change);
        let local = encode(&event);
        if let Change::KeyStateLost { key, .. } = &mut event.change {
            *key = None;
        }
        streams.send(Line { local, remote: encode(&event) });
    }
}
