//! Both ends of the Unix socket by which an operator gives a node orders, each a line of words.
//!
//! The admin port is read-only and open to all, whereas a false order allows two owners. So the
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
    Error, control::Handle, drain, error::Doing, init, limits::RECOVERY_TIME_MAX, recovery,
    store::Store,
};

const SOCKET: &str = "recover.sock";
/// Room for the name of every silent peer.
const LINE_BYTES_MAX: u64 = 32 * 1024;

/// Gives an order to the node that runs on `data_dir`, and waits for its answer.
pub(crate) fn give(data_dir: &Path, order: &str) -> Result<String, Error> {
    let ask = || {
        let directory = File::open(data_dir)?;
        let mut stream = UnixStream::connect(socket_path(&directory))?;
        stream.set_read_timeout(Some(2 * RECOVERY_TIME_MAX))?;
        writeln!(stream, "{order}")?;
        read_line(&stream)
    };
    let answer = ask().doing(format_args!("reach a running node through {data_dir:?}"))?;
    Some(answer).filter(|answer| !answer.is_empty()).ok_or(Error::Stopped)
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
        thread::Builder::new().name("ringway-orders".into()).spawn(move || {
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
    let answer = match &line.split_whitespace().collect::<Vec<_>>()[..] {
        ["init", words @ ..] => init::obey(control, words),
        ["recover", words @ ..] => recovery::obey(control, words),
        ["drain", words @ ..] => drain::obey(control, true, words),
        ["undrain", words @ ..] => drain::obey(control, false, words),
        _ => None,
    };
    writeln!(stream, "{}", answer.as_deref().unwrap_or("the request is not understood"))
}
