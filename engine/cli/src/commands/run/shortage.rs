//! Names the limit when the system refuses memory, a thread or a descriptor.

use std::{fmt, io, panic};

use anyhow::anyhow;
use nix::{
    errno::Errno,
    sys::resource::{RLIM_INFINITY, Resource, getrlimit},
};
use ringway::Heap;

use crate::output;

#[global_allocator]
static HEAP: Heap = Heap { exhausted: exit_for_lack_of_memory };

/// A limit of the process, with its option and unit in `ulimit`.
struct Limit(Resource, char, u64);

const ADDRESS_SPACE: Limit = Limit(Resource::RLIMIT_AS, 'v', 1024);
const DATA: Limit = Limit(Resource::RLIMIT_DATA, 'd', 1024);
const PROCESSES: Limit = Limit(Resource::RLIMIT_NPROC, 'u', 1);
const FILES: Limit = Limit(Resource::RLIMIT_NOFILE, 'n', 1);

impl Limit {
    fn value(&self) -> Option<u64> {
        let (soft, _) = getrlimit(self.0).ok()?;
        (soft != RLIM_INFINITY).then_some(soft / self.2)
    }
}

/// What ran out. Showing it allocates nothing.
#[derive(Clone, Copy)]
enum Shortage {
    Memory,
    /// The system gives one answer for too many threads and for no room for a stack.
    Threads,
    Descriptors,
}

impl Shortage {
    fn of(error: &io::Error) -> Option<Shortage> {
        match Errno::from_raw(error.raw_os_error()?) {
            Errno::ENOMEM => Some(Shortage::Memory),
            Errno::EAGAIN => Some(Shortage::Threads),
            Errno::EMFILE | Errno::ENFILE => Some(Shortage::Descriptors),
            _ => None,
        }
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, limits, elsewhere): (_, &[Limit], _) = match self {
            Shortage::Memory => ("memory", &[ADDRESS_SPACE, DATA], "the host's free memory"),
            Shortage::Threads => (
                "memory or threads",
                &[ADDRESS_SPACE, DATA, PROCESSES],
                "the control group's pids.max",
            ),
            Shortage::Descriptors => ("open files", &[FILES], "the sysctl fs.file-max"),
        };
        write!(f, "lower --shards, or raise the limit on {what}: ")?;
        for limit in limits {
            if let Some(value) = limit.value() {
                write!(f, "ulimit -{} (now {value}), or ", limit.1)?;
            }
        }
        f.write_str(elsewhere)
    }
}

/// Call this before any thread starts.
pub fn prepare() {
    if ADDRESS_SPACE.value().or(DATA.value()).is_some() {
        Heap::share_between_threads();
        HEAP.catch_aborts();
    }
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        // A new thread maps a stack for signals, and the standard library panics if it cannot.
        if panic.payload_as_str().is_some_and(|text| text.contains("alternative stack")) {
            exit_for_lack_of_memory();
        }
        usual(panic);
    }));
}

/// Adds the limits to an error that one of them may have caused.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let cause = match error.downcast_ref() {
        Some(ringway::Error::System { cause, .. }) => Some(&**cause),
        _ => error.downcast_ref(),
    };
    match cause.and_then(Shortage::of) {
        Some(shortage) => anyhow!("{error:#}; {shortage}"),
        None => error,
    }
}

/// To its peers this is a crash, since handing keys over would take memory.
extern "C" fn exit_for_lack_of_memory() -> ! {
    output::note(format_args!("error: out of memory; {}", Shortage::Memory));
    signal_hook::low_level::exit(1)
}
