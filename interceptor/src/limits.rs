//! Fixed limits on what peers may send. `docs/proxy.md` lists them for users.

use std::time::Duration;

pub(crate) use rouse_message::{MAX_HEAD_BYTES, MAX_HEADERS};

/// Held requests occupy streams, so this limit is far above the usual 100.
pub(crate) const MAX_STREAMS: u32 = 2_048;
/// An HTTP/2 client can make us buffer at most this much for one request.
pub(crate) const STREAM_WINDOW: u32 = 64 * 1024;
/// The window has room for every stream at once, so that held uploads cannot block the rest of their connection.
pub(crate) const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
/// A client may reset this many streams before we have seen them, since an honest one can cancel all that it has
/// open.
pub(crate) const MAX_EARLY_RESETS: usize = MAX_STREAMS as usize;
/// A connection is closed after this many malformed streams.
pub(crate) const MAX_STREAM_ERRORS: usize = 8_192;

/// The kernel keeps at most this much of what a peer has sent. Left to itself, it would keep megabytes for each
/// socket.
pub(crate) const RECEIVE_BUFFER: usize = 384 * 1024;
/// A socket takes no more from us once it has this much that it could not send yet.
pub(crate) const UNSENT_LIMIT: usize = 128 * 1024;

/// A request keeps trying for this long while pods are listed as ready but take no connection.
pub(crate) const CONNECT_PATIENCE: Duration = Duration::from_secs(60);
/// A caller pauses this long after a connection has failed for lack of our own resources.
pub(crate) const RESOURCE_PAUSE: Duration = Duration::from_millis(50);

/// At most this much of a body is read before it has a pod, which is room for a prompt of 32 MiB and its JSON.
pub(crate) const MAX_BUFFERED_BODY: usize = (32 << 20) + 64 * 1024;
