//! Entities on one node.

use std::sync::atomic::Ordering::SeqCst;

use ringway::{
    Failure, Message,
    entity::{Entities, Entity, MAILBOX_MAX, Result, TIMERS_MAX, Turn},
};

use crate::{
    RUNTIME,
    account::Bank,
    ask, failure, found, start,
    support::{PATIENCE, builder, eventually},
    text,
};

#[test]
fn calls_of_one_key_run_in_turn_and_in_order() {
    let node = found(Bank::new().entities());
    let calls: Vec<_> = (0..1000).map(|_| node.request_async("k", "add")).collect();
    for (count, call) in (1..).zip(calls) {
        assert_eq!(text(call).unwrap(), count.to_string());
    }
}

#[test]
fn a_slow_entity_fills_its_own_mailbox_and_holds_up_no_other() {
    let bank = Bank::new();
    let node = found(bank.entities());
    let slow = node.request_async("slow", "gate");
    bank.wait_at_gate(1);
    let queued: Vec<_> = (0..MAILBOX_MAX).map(|_| node.request_async("slow", "add")).collect();
    assert_eq!(failure(&node.client(), "slow", "add"), Failure::MailboxFull);
    assert_eq!(ask(&node.client(), "other", "add"), "1");
    bank.open_gate();
    assert_eq!(text(slow).unwrap(), "0");
    assert!(queued.into_iter().all(|call| call.wait().is_ok()));
    assert_eq!(ask(&node.client(), "slow", "get"), MAILBOX_MAX.to_string());
}

#[test]
fn a_request_whose_caller_has_given_up_is_not_started() {
    let bank = Bank::new();
    let node = found(bank.entities());
    let stuck = node.request_async("k", "gate");
    bank.wait_at_gate(1);
    node.send("k", "add").unwrap();
    assert!(node.request("k", "add add").is_err() && stuck.wait().is_err());
    bank.open_gate();
    assert_eq!(ask(&node.client(), "k", "get"), "1");
}

#[test]
fn an_error_or_a_panic_fails_one_call_and_keeps_the_entity() {
    let node = found(Bank::new().entities());
    let client = node.client();
    assert_eq!(failure(&client, "k", "add timer=10 nonsense"), Failure::HandlerFailed);
    assert_eq!(failure(&client, "k", "add panic"), Failure::HandlerFailed);
    eventually("the timer fires", || ask(&client, "k", "get") == "12");
}

#[test]
fn at_the_limit_new_keys_are_refused_and_no_entity_is_dropped() {
    let node = start(Bank::new().entities().limit(10), builder("a").init(true).shards(2));
    let (client, keys) = (node.client(), crate::keys(10));
    assert!(keys.iter().all(|key| ask(&client, key, "add") == "1"));
    assert_eq!(failure(&client, "new", "add"), Failure::TooManyEntities);
    assert!(keys.iter().all(|key| ask(&client, key, "add") == "2"));
    ask(&client, &keys[0], "end");
    eventually("there is room", || node.request("new", "add").is_ok());
}

#[test]
fn only_an_entity_that_asks_expires_and_not_before_its_timers() {
    let bank = Bank::new();
    let node = found(bank.entities());
    let client = node.client();
    ask(&client, "stays", "add");
    ask(&client, "extended", "add idle=1000");
    ask(&client, "extended", "idle=600000");
    ask(&client, "goes", "add idle=10");
    ask(&client, "timed", "idle=10 timer=1200");
    eventually("two expire", || bank.alive.load(SeqCst) == 2);
    assert_eq!(bank.timers_fired.load(SeqCst), 1);
    assert_eq!(["stays", "extended", "goes"].map(|key| ask(&client, key, "get")), ["1", "1", "0"]);
}

#[test]
fn a_timer_fires_once_and_in_turn_unless_it_is_cancelled() {
    let bank = Bank::new();
    let node = found(bank.entities());
    let client = node.client();
    ask(&client, "ended", "timer=1 end");
    let slow = node.request_async("k", "timer=1 timer=1 timer=10 cancel=10 timer=100 gate");
    bank.wait_at_gate(1);
    ask(&client, "other", "timer=200");
    eventually("the other's timer fires", || ask(&client, "other", "get") == "200");
    assert_eq!(bank.timers_fired.load(SeqCst), 1);
    bank.open_gate();
    assert_eq!(text(slow).unwrap(), "0");
    eventually("both fire", || ask(&client, "k", "get") == "101");

    let timers = |count| (0..count).map(|n| format!("timer={}", 600_000 + n)).collect::<Vec<_>>();
    ask(&client, "many", &timers(TIMERS_MAX).join(" "));
    assert_eq!(failure(&client, "many", &timers(TIMERS_MAX + 1).join(" ")), Failure::HandlerFailed);
}

struct Mirror;

impl Entity for Mirror {
    async fn handle(&mut self, _: &[u8], turn: &mut Turn) -> Result<Vec<u8>> {
        Ok(turn.key().into())
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    fn restore(&mut self, _: &[u8]) -> Result {
        Ok(())
    }
}

#[test]
fn the_start_of_a_key_picks_its_kind() {
    let node =
        found(Entities::new().kind("account", Bank::new().maker()).kind("mirror", || Mirror));
    let client = node.client();
    assert_eq!(ask(&client, "account:7", "add"), "1");
    assert_eq!(ask(&client, "account:7", "call=mirror:7 add"), "mirror:7");
    for key in ["account", "accounts:7", ""] {
        assert_eq!(failure(&client, key, "add"), Failure::UnknownKind);
    }
}

#[test]
fn entities_that_cannot_work_are_refused_at_the_start() {
    let refusal = |entities: Entities| entities.start(builder("a")).unwrap_err().to_string();
    assert!(refusal(Entities::of(|| Mirror)).contains("runtime"));
    let _runtime = RUNTIME.enter();
    assert!(refusal(Entities::new()).contains("no kind"));
    assert!(refusal(Entities::new().kind("a:", || Mirror)).contains("colon"));
    assert!(refusal(Entities::new().kind("a", || Mirror).kind("a", || Mirror)).contains("two"));
}

#[test]
fn entities_push_and_broadcasts_make_none() {
    let bank = Bank::new();
    let (sender, broadcasts) = std::sync::mpsc::channel();
    let node = found(bank.entities().on_broadcast(move |message: Message| {
        sender.send(message.payload().to_vec()).unwrap();
    }));
    let client = node.client();
    client.broadcast("k", "news").unwrap();
    assert_eq!(broadcasts.try_recv().unwrap(), b"news");
    assert_eq!(bank.alive.load(SeqCst), 0);

    let mut pushes = client.pushes();
    ask(&client, "k", "push=hello");
    assert_eq!(pushes.recv_timeout(PATIENCE).unwrap().payload, b"hello");
}
