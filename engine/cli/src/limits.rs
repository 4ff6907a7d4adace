//! Every bound of the command-line program, with its reason.

use std::time::Duration;

/// Open admin requests. One more displaces the oldest, so idle connections cannot lock out a probe.
pub const ADMIN_REQUESTS_MAX: usize = 64;
/// A request's line and headers: room for an escaped key and what proxies add.
pub const ADMIN_HEAD_BYTES_MAX: usize = 8 << 10;
/// Headers in one request; browsers send about 20.
pub const ADMIN_HEADERS_MAX: usize = 64;
/// From accepting a request until its connection is closed, however far it has come.
pub const ADMIN_REQUEST_TIME_MAX: Duration = Duration::from_secs(5);
/// Unwanted bytes read after answering. Closing on unread bytes would reset the connection, and
/// could cost the client the answer.
pub const ADMIN_DISCARD_BYTES_MAX: usize = 256 << 10;
/// Open event streams: a few people and a few scripts.
pub const ADMIN_STREAMS_MAX: usize = 16;
/// Unsent events of one stream, about 4,000. A reader that is further behind is cut off.
pub const ADMIN_STREAM_BYTES_MAX: usize = 1 << 20;
/// Events on their way to the admin thread: enough for a full table to join at once.
pub const ADMIN_EVENTS_MAX: usize = 4096;
/// An answer that a command reads; the largest table's members take a fraction of it.
pub const ADMIN_ANSWER_BYTES_MAX: u64 = 64 << 20;
/// Hot keys in one answer: a tall terminal's worth.
pub const HOT_KEYS_SHOWN_MAX: usize = 40;

/// Log lines that wait for a slow reader of standard error. More are dropped and counted.
pub const LOG_LINES_MAX: usize = 4096;
/// How long a stopping process waits for that reader.
pub const LOG_FLUSH_TIME_MAX: Duration = Duration::from_secs(1);

/// A settings file. The bound turns a wrong path into an error instead of a long read.
pub const CONFIG_BYTES_MAX: u64 = 1 << 20;

/// The answer to a question on the terminal: far more than any word that confirms.
pub const CONFIRMATION_BYTES_MAX: u64 = 256;

/// Requests of `send` in flight at once: enough to fill datagrams, too few to overflow a socket.
pub const SEND_WINDOW: usize = 32;
/// How far `send` looks for the end of a line that is too long. Past it, the input is not lines.
pub const SEND_SKIPPED_BYTES_MAX: u64 = 16 << 20;
