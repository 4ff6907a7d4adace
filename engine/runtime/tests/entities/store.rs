//! Entities in a store, which is a map here so that each fault can be chosen.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::SeqCst},
};

use ringway::{
    Consistency, Epoch, Failure,
    entity::{Result, Row, Store},
};

use crate::{
    RUNTIME,
    account::Bank,
    ask, crash, failure, found, joining, keys, pair, start,
    support::{TestNode, builder, eventually, settle},
};

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Down,
    /// A save takes effect, and its answer is lost.
    Silent,
    /// A save is held up, to take effect when the test says.
    Late,
}

#[derive(Default)]
struct Database {
    rows: HashMap<Vec<u8>, (Epoch, Row)>,
    fault: Fault,
    saves: usize,
    late: Option<(Epoch, Row)>,
}

impl Database {
    fn save(&mut self, key: &[u8], epoch: Epoch, new: &Row) -> bool {
        let (stamp, row) = self.rows.get_mut(key).unwrap();
        let fits = (*stamp, row.version) == (epoch, new.version);
        if fits {
            *row = Row { version: row.version + 1, state: new.state.clone() };
            self.saves += 1;
        }
        fits
    }
}

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Database>>);

impl Memory {
    fn database(&self) -> MutexGuard<'_, Database> {
        self.0.lock().unwrap()
    }
}

impl Store for Memory {
    async fn load(&self, key: &[u8], epoch: Epoch) -> Result<Option<Row>> {
        let mut database = self.database();
        if database.fault == Fault::Down {
            return Err("down".into());
        }
        let (stamp, row) = database.rows.entry(key.into()).or_default();
        Ok((*stamp <= epoch).then(|| {
            (*stamp, row.version) = (epoch, row.version + 1);
            row.clone()
        }))
    }

    async fn save(&self, key: &[u8], epoch: Epoch, row: &Row) -> Result<bool> {
        let fault = self.database().fault;
        match fault {
            Fault::None => return Ok(self.database().save(key, epoch, row)),
            Fault::Down => return Err("down".into()),
            Fault::Silent => _ = self.database().save(key, epoch, row),
            Fault::Late => self.database().late = Some((epoch, row.clone())),
        }
        pending().await
    }
}

fn stored() -> (Arc<Bank>, Memory, TestNode) {
    let (bank, store) = (Bank::new(), Memory::default());
    let node = found(bank.entities().store(store.clone()));
    (bank, store, node)
}

#[test]
fn stored_entities_and_their_timers_outlive_a_crash() {
    let (bank, store) = (Bank::new(), Memory::default());
    let [a, b] = pair(|| bank.entities().store(store.clone()));
    let (client, keys) = (a.client(), keys(40));
    assert!(keys.iter().all(|key| ask(&client, key, "add timer=1000") == "1"));
    crash(&a, &b);
    eventually("each has fired", || keys.iter().all(|key| ask(&client, key, "get") == "1001"));
}

#[test]
fn the_timer_of_a_stored_entity_fires_at_its_next_owner_with_no_message() {
    let ([here, there], store) = ([Bank::new(), Bank::new()], Memory::default());
    let a = found(here.entities().store(store.clone()));
    let b = start(there.entities().store(store.clone()), joining(&a, "b"));
    settle(&[&a, &b]);
    let (client, keys) = (a.client(), keys(40));
    keys.iter().for_each(|key| _ = ask(&client, key, "timer=6000"));
    b.leave().unwrap();
    eventually("all fire and are saved", || store.database().saves == 2 * keys.len());
    assert!(keys.iter().all(|key| ask(&client, key, "get") == "6000"));
}

#[test]
fn only_changes_are_saved_and_an_expired_entity_comes_back() {
    let (bank, store, node) = stored();
    let client = node.client();
    assert_eq!(["add", "get", "idle=1"].map(|command| ask(&client, "k", command)), ["1"; 3]);
    assert_eq!(store.database().saves, 1);
    eventually("it expires", || bank.alive.load(SeqCst) == 0);
    assert_eq!(ask(&client, "k", "add end"), "2");
    assert_eq!(store.database().rows[&b"k"[..]].1.state, None);
    assert_eq!(ask(&client, "k", "get"), "0");
}

#[test]
fn while_the_store_is_down_calls_fail_by_name_and_change_nothing() {
    let (bank, store, node) = stored();
    let client = node.client();
    ask(&client, "timed", "timer=1500");
    ask(&client, "k", "add");
    store.database().fault = Fault::Down;
    assert_eq!(failure(&client, "k", "add"), Failure::SaveFailed);
    assert_eq!(failure(&client, "k", "get"), Failure::StoreUnavailable);
    assert_eq!(failure(&client, "new", "add"), Failure::StoreUnavailable);
    eventually("the timer fires in vain", || bank.timers_fired.load(SeqCst) > 0);
    store.database().fault = Fault::None;
    eventually("it fires again", || store.database().saves == 3);
    assert_eq!(["k", "timed"].map(|key| ask(&client, key, "get")), ["1", "1500"]);
}

#[test]
fn a_failed_turn_is_undone() {
    let (_, _, node) = stored();
    ask(&node.client(), "k", "add");
    assert_eq!(failure(&node.client(), "k", "add panic"), Failure::HandlerFailed);
    assert_eq!(ask(&node.client(), "k", "add"), "2");
}

#[test]
fn after_a_doubtful_save_the_store_has_the_last_word() {
    let (_, store, node) = stored();
    let client = node.client();
    for (fault, after) in [(Fault::Silent, "1"), (Fault::Late, "1")] {
        store.database().fault = fault;
        assert_eq!(failure(&client, "k", "add"), Failure::SaveFailed);
        store.database().fault = Fault::None;
        assert_eq!(ask(&client, "k", "get"), after);
    }
    let (epoch, row) = store.database().late.take().unwrap();
    assert!(!store.database().save(b"k", epoch, &row));
    assert_eq!(ask(&client, "k", "add"), "2");
}

#[test]
fn a_row_that_a_newer_owner_has_stamped_is_neither_written_nor_read() {
    let (_, store, node) = stored();
    ask(&node.client(), "k", "add");
    store.database().rows.get_mut(&b"k"[..]).unwrap().0 = Epoch(u64::MAX);
    assert_eq!(failure(&node.client(), "k", "add"), Failure::SaveFailed);
    assert_eq!(failure(&node.client(), "k", "get"), Failure::StoreUnavailable);
}

#[test]
fn entities_that_move_to_a_node_with_a_store_keep_their_state() {
    let (bank, store, a) = stored();
    let b = start(bank.entities(), joining(&a, "b"));
    settle(&[&a, &b]);
    let (client, keys) = (a.client(), keys(40));
    keys.iter().for_each(|key| _ = ask(&client, key, "add"));
    b.leave().unwrap();
    assert!(keys.iter().all(|key| ask(&client, key, "add") == "2"));
    assert_eq!(store.database().rows.len(), keys.len());
}

#[test]
fn an_available_cluster_refuses_a_store() {
    let entities = || Bank::new().entities().store(Memory::default());
    let available = || builder("a").init(true).consistency(Consistency::Available);
    let refusal = RUNTIME.block_on(async { entities().start(available()).unwrap_err() });
    assert!(refusal.is_setting() && refusal.to_string().contains("needs epochs"));

    // A node that joins learns only later what kind of cluster it is.
    let a = start(Bank::new().entities(), available());
    let b = start(entities(), joining(&a, "b"));
    a.leave().unwrap();
    assert_eq!(failure(&b.client(), "k", "add"), Failure::NoEpochs);
}
