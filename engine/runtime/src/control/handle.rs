//! How other threads reach the control thread.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use crossbeam::channel::{self, Receiver, Sender, select};
use ringway_proto::Time;

use super::{Control, Parts};
use crate::{
    Error, error::Doing, io::bell::Bell, limits::CONTROL_QUEUE_MAX, mailbox::Stop,
    orders::Listener, worker::Workers,
};

/// Work for the control thread.
pub(crate) type Task = Box<dyn FnOnce(&mut Control, Time) + Send>;

#[derive(Clone)]
pub(crate) struct Handle {
    tasks: Sender<Task>,
    bell: Arc<Bell>,
    /// Nothing is sent; it disconnects once the node has let go of its ports and directory.
    running: Receiver<()>,
    outcome: Arc<OnceLock<Result<(), Error>>>,
}

/// The control thread's end of a [`Handle`].
pub(crate) struct Launch {
    pub tasks: Receiver<Task>,
    alive: Sender<()>,
    outcome: Arc<OnceLock<Result<(), Error>>>,
}

impl Handle {
    pub(crate) fn new(bell: Arc<Bell>) -> (Handle, Launch) {
        let (sender, tasks) = channel::bounded(CONTROL_QUEUE_MAX);
        let (alive, running) = channel::bounded(0);
        let outcome = Arc::new(OnceLock::new());
        let handle = Handle { tasks: sender, bell, running, outcome: outcome.clone() };
        (handle, Launch { tasks, alive, outcome })
    }

    /// Has the control thread run `task`, if it still runs.
    pub(crate) fn tell(&self, task: impl FnOnce(&mut Control, Time) + Send + 'static) {
        _ = self.tasks.send(Box::new(task));
        self.bell.ring();
    }

    /// Has the control thread run `question`, and waits for the answer.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Control, Time) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answer) = channel::bounded(1);
        self.tell(move |control, now| _ = sender.send(question(control, now)));
        select! {
            recv(answer) -> answer => answer.map_err(|_| Error::Stopped),
            recv(self.running) -> _ => Err(Error::Stopped),
        }
    }

    /// Whether the control thread takes a turn within `patience`.
    pub(crate) fn answers_within(&self, patience: Duration) -> bool {
        let (sender, answer) = channel::bounded(1);
        let asked = self.tasks.send_timeout(Box::new(move |_, _| _ = sender.send(())), patience);
        self.bell.ring();
        asked.is_ok()
            && select! {
                recv(answer) -> answer => answer.is_ok(),
                recv(self.running) -> _ => false,
                default(patience) => false,
            }
    }

    /// How the node ended, if it does within `timeout`.
    pub(crate) fn wait(&self, timeout: Duration) -> Option<Result<(), Error>> {
        _ = self.running.recv_timeout(timeout);
        self.outcome.get().cloned()
    }
}

impl Launch {
    /// Starts the control thread, which from now on owns the shards and stops them at its end.
    pub(crate) fn spawn(
        self,
        parts: Parts,
        workers: Workers,
        listener: Option<Listener>,
    ) -> Result<(), Error> {
        let Launch { alive, outcome, .. } = self;
        let supervise = move || {
            let mut control = Control::new(parts);
            let run = AssertUnwindSafe(|| control.as_mut().map_err(|error| error.clone())?.run());
            let ended =
                catch_unwind(run).unwrap_or_else(|_| Err(Error::Panicked("control".into())));
            workers.stop(*ended.as_ref().unwrap_or(&Stop::Now));
            // The shards go first and the lock last, so that no new node starts beside them.
            drop(workers);
            drop(listener);
            drop(control);
            tracing::debug!(?ended, "the node has stopped");
            outcome.get_or_init(|| ended.map(drop));
            drop(alive);
        };
        let thread = thread::Builder::new().name("ringway-control".into());
        thread.spawn(supervise).map(drop).doing("start a thread")
    }
}
