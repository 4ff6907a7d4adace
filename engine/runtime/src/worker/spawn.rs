//! Starting and stopping the shards' threads.

use std::{
    cell::Cell,
    io,
    net::{IpAddr, SocketAddr},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use arc_swap::Cache;
use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};
use ringway_proto::data::{ShardConfig, ShardLoop};

use super::{Wiring, Worker, host::Process, ports::Ports};
use crate::{
    Addresses, Error, Io,
    builder::MakeHandler,
    doctor::explain_uring,
    error::Doing,
    io::{
        Reactor, advertise,
        cores::Seat,
        xdp::{self, Bypass},
    },
    limits::STOP_TIME_MAX,
    mailbox::{Shared, Stop},
};

thread_local! {
    static ON_SHARD: Cell<bool> = const { Cell::new(false) };
}

/// Whether the caller is a handler, which must not wait for its own shard.
pub(crate) fn on_shard_thread() -> bool {
    ON_SHARD.get()
}

/// All that one shard starts from.
pub(crate) struct Plan {
    pub config: ShardConfig,
    pub wiring: Wiring,
    pub io: Io,
    /// Its part of AF_XDP, from [`attach_xdp`].
    pub bypass: Option<Bypass>,
    pub seat: Option<Seat>,
    pub handler: Option<MakeHandler>,
}

/// Puts the shards on AF_XDP, at the first device that has one of the node's addresses.
pub(crate) fn attach_xdp(plans: &mut [Plan], addresses: &Addresses) -> Result<(), Error> {
    let Addresses { listen, advertised, client, gateways } = addresses;
    let named = [listen, advertised].into_iter().chain(client).chain(gateways);
    let mut ips: Vec<_> = named.map(SocketAddr::ip).collect();
    // A wildcard's advertised address may be that of a router in front of it.
    let wildcard = ips.iter().copied().find(IpAddr::is_unspecified);
    ips.extend(wildcard.into_iter().flat_map(advertise::candidates));
    let claims = plans[0].wiring.claims().doing("read the options of the node's sockets")?;
    let bypasses = xdp::attach(&ips, &claims, plans.len())?;
    plans.iter_mut().zip(bypasses).for_each(|(plan, bypass)| plan.bypass = Some(bypass));
    Ok(())
}

/// A shard's word that it runs, with the reason if it had to fall back to mio.
type Started = Result<Option<io::Error>, Error>;

/// The running shards. Dropping this stops them.
pub(crate) struct Workers {
    shared: Arc<Shared>,
    /// Nothing is sent; it disconnects when the last shard has closed its sockets.
    running: Receiver<()>,
    /// The back end that they got.
    pub io: Io,
}

impl Workers {
    /// Starts a thread for each plan, and waits until all of them serve.
    pub(crate) fn start(shared: &Arc<Shared>, plans: Vec<Plan>) -> Result<Workers, Error> {
        let (alive, running) = channel::bounded(0);
        let mut workers = Workers { shared: shared.clone(), running, io: Io::Uring };
        // Declared after `workers`, so that an early return drops it before waiting for it.
        let alive = alive;
        for plan in plans {
            if matches!(plan.io, Io::Mio | Io::Xdp) {
                workers.io = plan.io;
            }
            let (started, outcome) = channel::bounded(1);
            let (shared, alive) = (shared.clone(), alive.clone());
            let name = format!("shard {}", plan.config.index);
            thread::Builder::new()
                .name(format!("ringway-{}", plan.config.index))
                .spawn(move || {
                    serve(&shared, plan, started);
                    drop(alive);
                })
                .doing("start a thread")?;
            if let Some(why) = outcome.recv().unwrap_or(Err(Error::Panicked(name)))?
                && std::mem::replace(&mut workers.io, Io::Mio) == Io::Uring
            {
                tracing::warn!(
                    "using mio, since io_uring is not available: {}",
                    explain_uring(&why)
                );
            }
        }
        Ok(workers)
    }

    /// Has the shards end as `how` says, unless they have been told already.
    pub(crate) fn stop(&self, how: Stop) {
        self.shared.stop.get_or_init(|| how);
        self.shared.ring_shards();
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop(Stop::Now);
        if self.running.recv_timeout(STOP_TIME_MAX) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!(
                "a handler has not returned, so its shard keeps its ports until it does"
            );
        }
        self.shared.post.close();
    }
}

fn serve(shared: &Arc<Shared>, plan: Plan, started: Sender<Started>) {
    ON_SHARD.set(true);
    let index = plan.config.index;
    let ended = catch_unwind(AssertUnwindSafe(move || {
        let ran = run(shared, plan, &started);
        ran.inspect_err(|error| _ = started.try_send(Err(error.clone())))
    }));
    if let Err(error) = ended.unwrap_or_else(|_| Err(Error::Panicked(format!("shard {index}")))) {
        shared.failure.get_or_init(|| error);
    }
    let mailbox = &shared.shards[usize::from(index)];
    mailbox.closed.get_or_init(|| ());
    shared.control_bell.ring();
}

fn run(shared: &Arc<Shared>, plan: Plan, started: &Sender<Started>) -> Result<(), Error> {
    let index = usize::from(plan.config.index);
    let mailbox = shared.shards[index].clone();
    // First, so that any threads that it starts do not inherit the pinning.
    let handler = plan.handler.map(|make| make(index));
    let seat = plan.seat.and_then(Seat::take);
    let mio = || Reactor::mio(mailbox.bell.clone()).doing("set up epoll");
    let (reactor, fallback) = match plan.bypass {
        Some(bypass) => (Reactor::xdp(bypass, mailbox.bell.clone()).doing("set up epoll")?, None),
        None if plan.io == Io::Mio => (mio()?, None),
        None => match Reactor::uring(mailbox.bell.clone()) {
            Ok(reactor) => (reactor, None),
            Err(why) if plan.io == Io::Auto => (mio()?, Some(why)),
            Err(why) => {
                let cause = io::Error::new(why.kind(), explain_uring(&why));
                return Err(cause).doing("use io_uring, which the io setting demands");
            }
        },
    };
    let mut snapshots = Cache::new(shared.snapshot.clone());
    let snapshot = snapshots.load().clone();
    let process = Process::new(handler, shared, plan.config.index);
    let mut worker = Worker {
        serial: snapshot.serial,
        ports: Ports::new(reactor, plan.wiring).doing("watch the node's sockets")?,
        shared: shared.clone(),
        mailbox,
        snapshots,
        letter: Vec::new(),
        turns: 0,
        core: seat.as_ref().map(|seat| seat.core),
    };
    let shard = ShardLoop::new(plan.config, snapshot);
    _ = started.send(Ok(fallback));
    worker.run(shard, process).doing(format_args!("go on with shard {index}"))
}
