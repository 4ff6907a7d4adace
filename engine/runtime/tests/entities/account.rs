//! The entity of these tests: a count, and a command for each thing that an entity can do.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use ringway::entity::{Entities, Entity, Result, Turn};
use tokio::{sync::Semaphore, task::yield_now};

use crate::support::eventually;

/// What a test shares with its accounts.
pub struct Bank {
    gate: Semaphore,
    at_gate: AtomicUsize,
    pub alive: AtomicUsize,
    pub timers_fired: AtomicUsize,
}

impl Bank {
    pub fn new() -> Arc<Bank> {
        let (at_gate, alive, timers_fired) = Default::default();
        Arc::new(Bank { gate: Semaphore::new(0), at_gate, alive, timers_fired })
    }

    pub fn maker(self: &Arc<Bank>) -> impl Fn() -> Account + use<> {
        let bank = self.clone();
        move || {
            bank.alive.fetch_add(1, SeqCst);
            Account { bank: bank.clone(), count: 0, idle: None }
        }
    }

    pub fn entities(self: &Arc<Bank>) -> Entities {
        Entities::of(self.maker())
    }

    pub fn wait_at_gate(&self, turns: usize) {
        eventually("turns reach the gate", || self.at_gate.load(SeqCst) == turns);
    }

    pub fn open_gate(&self) {
        self.gate.close();
    }
}

pub struct Account {
    bank: Arc<Bank>,
    count: u64,
    idle: Option<Duration>,
}

impl Entity for Account {
    /// Runs the words of the payload in order, and replies with the count.
    async fn handle(&mut self, payload: &[u8], turn: &mut Turn) -> Result<Vec<u8>> {
        let mut words = str::from_utf8(payload)?.split(' ');
        while let Some(word) = words.next() {
            let (word, argument) = word.split_once('=').unwrap_or((word, ""));
            match word {
                "get" => {}
                "add" => {
                    let before = self.count;
                    yield_now().await;
                    self.count = before + 1;
                }
                "gate" => {
                    self.bank.at_gate.fetch_add(1, SeqCst);
                    _ = self.bank.gate.acquire().await;
                }
                "call" => {
                    return Ok(turn.call(argument, words.collect::<Vec<_>>().join(" ")).await?);
                }
                "timer" => turn.set_timer(argument, Duration::from_millis(argument.parse()?))?,
                "cancel" => turn.cancel_timer(argument),
                "idle" => self.idle = Some(Duration::from_millis(argument.parse()?)),
                "end" => turn.end(),
                "lost" => return Ok(turn.is_state_lost().to_string().into()),
                "push" => {
                    let caller = turn.caller().ok_or("it takes no pushes")?;
                    turn.client().push_async(caller, turn.key(), argument).await?;
                }
                "panic" => panic!("as asked"),
                _ => return Err(format!("no such command: {word}").into()),
            }
        }
        Ok(self.count.to_string().into())
    }

    /// Adds the timer's delay to the count.
    async fn on_timer(&mut self, name: &str, _: &mut Turn) -> Result {
        self.count += name.parse::<u64>()?;
        self.bank.timers_fired.fetch_add(1, SeqCst);
        Ok(())
    }

    fn save(&self) -> Vec<u8> {
        self.count.to_string().into()
    }

    fn restore(&mut self, state: &[u8]) -> Result {
        self.count = str::from_utf8(state)?.parse()?;
        Ok(())
    }

    fn expires_after(&self) -> Option<Duration> {
        self.idle
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.bank.alive.fetch_sub(1, SeqCst);
    }
}
