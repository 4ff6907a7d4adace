//! Both ends of the Unix socket by which an operator starts a recovery.
//!
//! The admin port is read-only and open to all, whereas a false recovery allows two owners. So the
//! way in is a socket in the data directory, for its owner and root alone.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::{
        fd::AsRawFd,
        unix::{
            fs::PermissionsExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use nix::{
    sys::socket::{getsockopt, sockopt::PeerCredentials},
    unistd::geteuid,
};
use socket2::SockRef;

use crate::{
    Error, Event, EventError, control::Handle, error::Doing, io::clock, limits::RECOVERY_TIME_MAX,
    store::Store,
};

const SOCKET: &str = "recover.sock";
const LINE_BYTES_MAX: u64 = 1024;
const DONE: &str = "recovered";

/// Has the node that runs on `data_dir` do [`Node::recover`](crate::Node::recover), and waits for
/// the end. Only that node's user and root may.
pub fn recover(data_dir: impl AsRef<Path>, generation: Option<u16>) -> Result<(), Error> {
    let data_dir = data_dir.as_ref();
    let ask = || {
        let directory = File::open(data_dir)?;
        let mut stream = UnixStream::connect(socket_path(&directory))?;
        stream.set_read_timeout(Some(2 * RECOVERY_TIME_MAX))?;
        writeln!(stream, "recover {}", generation.map_or(String::new(), |n| n.to_string()))?;
        read_line(&stream)
    };
    match ask().doing(format_args!("reach a running node through {data_dir:?}"))?.as_str() {
        DONE => Ok(()),
        "" => Err(Error::Stopped),
        why => Err(Error::Recovery(why.into())),
    }
}

/// A socket's path holds only 107 bytes, which a data directory's alone may exceed.
fn socket_path(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()).into()
}

fn read_line(stream: &UnixStream) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(stream.take(LINE_BYTES_MAX)).read_line(&mut line)?;
    Ok(line.trim().into())
}

/// Starts a recovery on this node, and waits for its end.
pub(crate) fn run(control: &Handle, generation: Option<u16>) -> Result<(), Error> {
    let failed = |why: &str| Err(Error::Recovery(why.into()));
    tracing::warn!(generation, "starting a recovery");
    let mut events = control.ask(move |control, now| {
        control.node.recover(now, generation);
        control.subscribe(now)
    })?;
    let deadline = clock::now() + RECOVERY_TIME_MAX;
    loop {
        match events.recv_timeout(deadline - clock::now()) {
            Ok(Event::Recovered) => return Ok(()),
            Ok(Event::RecoveryFailed(why)) => return failed(&why),
            Ok(_) | Err(EventError::Missed(_)) => {}
            Err(EventError::Empty) => {
                return failed("it has not ended in time; see the node's log");
            }
            Err(EventError::Closed) => return Err(Error::Stopped),
        }
    }
}

/// The listening end. Dropping it ends its thread and removes the socket.
pub(crate) struct Listener {
    socket: UnixListener,
    path: PathBuf,
}

impl Listener {
    pub(crate) fn start(store: &Store, control: Handle) -> io::Result<Listener> {
        let path = store.path.join(SOCKET);
        // The lock shows that any socket there is a dead node's.
        _ = fs::remove_file(&path);
        let listener =
            Listener { socket: UnixListener::bind(socket_path(&store.directory))?, path };
        fs::set_permissions(&listener.path, Permissions::from_mode(0o600))?;
        let socket = listener.socket.try_clone()?;
        thread::Builder::new().name("ringway-recover".into()).spawn(move || {
            loop {
                match socket.accept() {
                    Ok((stream, _)) => _ = serve(&stream, &control),
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    // The process is out of descriptors, for now.
                    Err(_) => thread::sleep(Duration::from_millis(100)),
                }
            }
        })?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = SockRef::from(&self.socket).shutdown(Shutdown::Both);
        _ = fs::remove_file(&self.path);
    }
}

fn serve(mut stream: &UnixStream, control: &Handle) -> io::Result<()> {
    // The socket had the process's umask for a moment, so its mode alone is not enough.
    if ![0, geteuid().as_raw()].contains(&getsockopt(stream, PeerCredentials)?.uid()) {
        return writeln!(stream, "only the node's own user and root may");
    }
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    let line = read_line(stream)?;
    let generation = match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["recover"] => None,
        ["recover", number] if let Ok(number) = number.parse() => Some(number),
        _ => return writeln!(stream, "the request is not understood"),
    };
    match run(control, generation) {
        Ok(()) => writeln!(stream, "{DONE}"),
        Err(Error::Recovery(why)) => writeln!(stream, "{why}"),
        Err(error) => writeln!(stream, "{error}"),
    }
}
