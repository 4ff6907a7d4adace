//! Entities whose keys move.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    thread,
};

use crate::{
    account::Bank,
    ask, crash, found, joining, keys, pair, start,
    support::{agree, eventually, settle},
    text,
};

#[test]
fn counts_stay_exact_through_joins_and_leaves_under_load() {
    let bank = Bank::new();
    let a = found(bank.entities());
    let (keys, rounds) = (keys(500), AtomicU32::new(0));
    thread::scope(|scope| {
        let moves = scope.spawn(|| {
            let b = start(bank.entities(), joining(&a, "b").shards(3));
            let c = start(bank.entities(), joining(&a, "c").shards(2));
            agree(&[&a, &b, &c]);
            // The second of these has run wholly on the three nodes.
            let seen = rounds.load(SeqCst);
            eventually("two more rounds end", || rounds.load(SeqCst) >= seen + 2);
            b.leave().unwrap();
            c.leave().unwrap();
        });
        let mut owners = BTreeSet::new();
        for round in 1.. {
            let is_last = moves.is_finished();
            let calls: Vec<_> = keys.iter().map(|key| a.request_async(key, "add")).collect();
            for reply in calls.into_iter().map(|call| call.wait().unwrap()) {
                assert_eq!(reply.payload, round.to_string().as_bytes());
                owners.insert(reply.owner.to_string());
            }
            rounds.store(round, SeqCst);
            if is_last {
                break;
            }
        }
        assert_eq!(owners.len(), 3);
    });
    assert_eq!(bank.alive.load(SeqCst), keys.len());
}

#[test]
fn a_busy_entity_moves_after_its_queued_calls() {
    let bank = Bank::new();
    let [a, b] = pair(|| bank.entities());
    let keys = keys(40);
    let both = |key| [a.request_async(key, "gate add"), a.request_async(key, "add")];
    let calls: Vec<_> = keys.iter().map(both).collect();
    bank.wait_at_gate(keys.len());
    b.start_leaving();
    eventually("b stops serving", || b.status().unwrap().ranges.is_empty());
    bank.open_gate();
    for calls in calls {
        assert_eq!(calls.map(|call| text(call).unwrap()), ["1", "2"]);
    }
    b.wait().unwrap();
    assert!(keys.iter().all(|key| ask(&a.client(), key, "get") == "2"));
}

#[test]
fn timers_move_with_their_entities_and_fire_once() {
    let (here, there) = (Bank::new(), Bank::new());
    let a = found(here.entities().limit(0));
    let b = start(there.entities(), joining(&a, "b"));
    settle(&[&a, &b]);
    // Node a takes no new key, and must still take those that move to it.
    let keys = keys(40).into_iter().filter(|key| a.request(key, "timer=6000").is_ok());
    let keys: Vec<_> = keys.collect();
    b.leave().unwrap();
    let fired = || here.timers_fired.load(SeqCst) + there.timers_fired.load(SeqCst);
    eventually("all fire with no message", || fired() == keys.len());
    assert!(here.timers_fired.load(SeqCst) > 0);
    assert!(keys.iter().all(|key| ask(&a.client(), key, "get") == "6000"));
}

#[test]
fn after_a_crash_a_new_entity_is_told_that_state_may_be_lost() {
    let bank = Bank::new();
    let [a, b] = pair(|| bank.entities());
    let on_b = |key: &String| a.request(key, "add").unwrap().owner.as_str() == "b";
    let (lost, kept): (Vec<_>, Vec<_>) = keys(40).into_iter().partition(on_b);
    crash(&a, &b);
    let client = a.client();
    assert!(kept.iter().all(|key| ask(&client, key, "lost") == "false"));
    assert!(!lost.is_empty() && lost.iter().all(|key| ask(&client, key, "lost") == "true"));
    assert_eq!(ask(&client, &lost[0], "lost"), "false");
}
