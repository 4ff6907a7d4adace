//! Spreads independent runs over the cores.

use std::{
    num::NonZeroUsize,
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
};

/// Calls `work` with each number below `count`, and `collect` on this thread with each result as
/// it comes. Uses every core unless `threads` is given.
pub(crate) fn for_each<T: Send>(
    count: u64,
    threads: Option<NonZeroUsize>,
    work: impl Fn(u64) -> T + Sync,
    collect: impl FnMut(T),
) {
    let threads = threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let next = AtomicU64::new(0);
    let (results, finished) = mpsc::sync_channel(64);
    thread::scope(|scope| {
        for _ in 0..count.min(threads as u64) {
            let (results, next, work) = (results.clone(), &next, &work);
            scope.spawn(move || {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    if index >= count || results.send(work(index)).is_err() {
                        break;
                    }
                }
            });
        }
        drop(results);
        finished.into_iter().for_each(collect);
    });
}
