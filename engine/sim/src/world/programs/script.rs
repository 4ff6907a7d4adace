//! What a script can do to the programs around the nodes.

use std::time::Duration;

use super::{Application, Process, Program, ProgramId, Surroundings, keeping::Keeping};
use crate::world::{HostId, Task, World};

impl World {
    /// From its next start on, the host's node has no handler of its own, and takes applications.
    pub fn expect_application(&mut self, host: HostId) {
        self.attached.insert(host);
        self.hosts[host].config.has_handler = self.settings.gateways;
    }

    /// Starts an application, which displaces any before it. A timed one tells its clock, as does
    /// any that keeps state.
    pub fn start_application(&mut self, host: HostId, is_timed: bool) -> ProgramId {
        let kind = if is_timed { "a timed application" } else { "an application" };
        let keeping = self.settings.keeps_state.then(|| Keeping::new(&mut self.rng));
        let application = Application::new(is_timed, keeping);
        self.start_program(host, kind, Program::Application(Box::new(application)))
    }

    /// Starts the server behind the host's `--forward-to`, unless it runs.
    pub fn start_server(&mut self, host: HostId) -> ProgramId {
        self.start_program(host, "a server", Program::Server)
    }

    pub(super) fn start_program(
        &mut self,
        host: HostId,
        kind: &str,
        program: Program,
    ) -> ProgramId {
        let id = self.programs.start(host, self.hosts[host].clock, program);
        self.note(format_args!("start {kind} as {id}"));
        self.run_program(id);
        id
    }

    /// SIGKILL.
    pub fn kill_program(&mut self, id: ProgramId) {
        self.note(format_args!("kill {id}"));
        self.programs.end(id, &mut self.ledger);
    }

    /// SIGSTOP, and SIGCONT after `span`.
    pub fn pause_program(&mut self, id: ProgramId, span: Duration) {
        self.note(format_args!("pause {id} for {span:?}"));
        self.change_program(id, |process, now| process.frozen_until = now + span);
    }

    /// SIGTERM for an application: it detaches, ends its calls and exits.
    pub fn stop_application(&mut self, id: ProgramId) {
        self.note(format_args!("stop {id}"));
        self.change_program(id, |process, now| {
            if let Program::Application(application) = &mut process.program {
                application.stop(now);
            }
        });
    }

    /// Hangs an application's calls for `span`. Its heartbeats go on.
    pub fn hang_application(&mut self, id: ProgramId, span: Duration) {
        self.note(format_args!("hang the calls of {id} for {span:?}"));
        self.change_program(id, |process, now| {
            if let Program::Application(application) = &mut process.program {
                application.jam(now..now + span);
            }
        });
    }

    fn change_program(&mut self, id: ProgramId, change: impl FnOnce(&mut Process, Duration)) {
        if let Some(process) = self.programs.running.get_mut(&id) {
            change(process, self.now);
        }
        self.run_program(id);
    }

    pub(in crate::world) fn run_program(&mut self, id: ProgramId) {
        let (host, mut sent) = (&self.hosts[id.host], Vec::new());
        let around = Surroundings {
            now: self.now,
            address: host.config.address,
            handler: host.handler,
            cluster: host.process.as_ref().and_then(|it| it.published.as_ref()?.cluster),
            rng: &mut self.rng,
            ledger: &mut self.ledger,
            sent: &mut sent,
        };
        match self.programs.turn(id, around) {
            Ok(Some(due)) => self.agenda.push(due, Task::Program(id)),
            verdict => self.judge(verdict.map(drop)),
        }
        sent.into_iter().for_each(|packet| self.send_from(id, packet));
    }
}
