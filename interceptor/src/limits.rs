//! Fixed limits on what peers may send. `docs/proxy.md` lists them for users.

use std::time::Duration;

/// A request or response head, or a block of trailers.
pub(crate) const MAX_HEAD_BYTES: usize = 128 * 1024;
pub(crate) const MAX_HEADERS: usize = 512;

/// Held requests occupy streams, so this is far above hyper's 200.
pub(crate) const MAX_STREAMS: u32 = 2_048;
/// The most that an HTTP/2 client can make us buffer for one request.
pub(crate) const STREAM_WINDOW: u32 = 64 * 1024;
/// Room for every stream at once, so that held uploads cannot starve the rest of their connection.
pub(crate) const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
/// Streams that a client may reset before we have seen them. Cancelling all it has open is honest.
pub(crate) const MAX_EARLY_RESETS: usize = MAX_STREAMS as usize;
/// Malformed streams over a connection's whole life.
pub(crate) const MAX_STREAM_ERRORS: usize = 8_192;

/// The most that the kernel keeps of what a peer has sent. Left to itself, it would keep megabytes for each socket.
pub(crate) const RECEIVE_BUFFER: usize = 384 * 1024;
/// A socket takes no more from us once it has this much that it could not send yet.
pub(crate) const UNSENT_LIMIT: usize = 128 * 1024;

/// How long a request keeps trying pods that are listed as ready but take no connection.
pub(crate) const CONNECT_PATIENCE: Duration = Duration::from_secs(60);
