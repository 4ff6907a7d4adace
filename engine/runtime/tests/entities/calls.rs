//! Entities that call each other.

use ringway::{Failure, RequestError};

use crate::{account::Bank, ask, failure, keys, pair, text};

const CYCLE: Result<String, RequestError> = Err(RequestError::Failed(Failure::CallCycle));

#[test]
fn a_chain_of_calls_works_and_a_cycle_of_any_length_is_named() {
    let bank = Bank::new();
    let [a, _b] = pair(|| bank.entities());
    let (client, keys) = (a.client(), keys(20));
    for length in [1, 2, 3, 20] {
        let chain: String = keys[1..length].iter().map(|key| format!("call={key} ")).collect();
        assert_eq!(ask(&client, &keys[0], &format!("{chain}add")), "1");
        let cycle = format!("{chain}call={} add", keys[0]);
        assert_eq!(failure(&client, &keys[0], &cycle), Failure::CallCycle);
    }
    assert_eq!(ask(&client, &keys[0], "get"), "1");
}

#[test]
fn entities_that_call_each_other_for_different_callers_are_a_cycle_too() {
    let bank = Bank::new();
    let [a, _b] = pair(|| bank.entities());
    let keys = keys(5);
    let call = |n: usize| a.request_async(&keys[n], format!("gate call={} add", keys[(n + 1) % 5]));
    let calls: Vec<_> = (0..5).map(call).collect();
    bank.wait_at_gate(5);
    bank.open_gate();
    let outcomes: Vec<_> = calls.into_iter().map(text).collect();
    assert!(outcomes.contains(&CYCLE), "{outcomes:?}");
    assert!(outcomes.iter().all(|outcome| outcome.is_ok() || *outcome == CYCLE), "{outcomes:?}");
}

#[test]
fn calls_that_only_wait_long_are_no_cycle() {
    let bank = Bank::new();
    let [a, _b] = pair(|| bank.entities());
    let first = a.request_async("x", "call=y call=z gate add");
    bank.wait_at_gate(1);
    let call = |key| a.request_async(key, "call=x call=y call=z add");
    let others: Vec<_> = keys(20).into_iter().map(call).collect();
    // Long enough for each of them to be probed.
    ask(&a.client(), "clock", "timer=100");
    crate::support::eventually("time passes", || ask(&a.client(), "clock", "get") == "100");
    bank.open_gate();
    assert_eq!(text(first).unwrap(), "1");
    assert!(others.into_iter().all(|call| call.wait().is_ok()));
    assert_eq!(ask(&a.client(), "z", "get"), "21");
}
