//! Checks the wake-up handshake under the weakest orderings that the memory model allows.

#[path = "../../src/io/sleeper.rs"]
mod sleeper;

use loom::{
    sync::{
        Arc,
        atomic::{self, AtomicUsize, Ordering::Relaxed},
    },
    thread,
};
use sleeper::Sleeper;

/// The queue is as weakly ordered as can be, so that the handshake has to do all the work.
#[derive(Default)]
struct Model {
    sleeper: Sleeper,
    queued: AtomicUsize,
}

/// Two producers each queue an item while the consumer takes `turns` turns, then goes to sleep.
fn check(turns: usize, may_sleep: fn(&Model, usize) -> bool) {
    let mut loom = loom::model::Builder::new();
    // Without a bound the search takes many minutes.
    loom.preemption_bound.get_or_insert(2);
    loom.check(move || {
        let model = Arc::new(Model::default());
        let producers = [(); 2].map(|()| {
            let model = model.clone();
            thread::spawn(move || {
                model.queued.fetch_add(1, Relaxed);
                model.sleeper.must_wake()
            })
        });
        let (mut taken, mut asleep) = (0, false);
        for _ in 0..turns {
            model.sleeper.awake();
            taken = model.queued.load(Relaxed);
            asleep = may_sleep(&model, taken);
            if asleep {
                break;
            }
        }
        let woken = producers.map(|producer| producer.join().unwrap()).contains(&true);
        assert!(!asleep || taken == 2 || woken, "the consumer sleeps while work waits");
    });
}

#[test]
fn no_wake_up_is_lost() {
    check(2, |model, taken| model.sleeper.may_sleep(|| model.queued.load(Relaxed) > taken));
}

#[test]
#[should_panic = "the consumer sleeps while work waits"]
fn the_model_catches_a_consumer_that_looks_before_it_announces() {
    check(1, |model, taken| {
        let has_work = model.queued.load(Relaxed) > taken;
        model.sleeper.may_sleep(|| has_work)
    });
}
