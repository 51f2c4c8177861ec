//! What each part of the proxy takes. The kernel's memory is included, because a container's limit counts it.

use super::Cost;
use crate::limits::{RECEIVE_BUFFER, UNSENT_LIMIT};

/// A connection to a client or a pod takes 8 KiB for its socket, and up to 16 KiB for our state, the task, and the
/// small buffers that are not worth a charge of their own.
pub(crate) const CONNECTION: Cost = Cost { bytes: 24 * 1024, descriptors: 1 };
/// A relayed TCP connection takes 4 KiB for our state and the task, and 8 KiB for each of its two sockets.
pub(crate) const RELAYED: Cost = Cost { bytes: 20 * 1024, descriptors: 2 };
/// A TLS session and its buffers take this much more.
const TLS: usize = 12 * 1024;
/// HTTP/2 takes this much more for its frame buffers and header tables.
pub(crate) const HTTP2: usize = 40 * 1024;
/// A stream takes this much for its task and our state.
pub(crate) const STREAM: usize = 8 * 1024;
/// h2 keeps a slot for as many streams as a connection has ever had at once.
pub(crate) const STREAM_SLOT: usize = 1024;
/// [`CONNECTION`] includes a read buffer of this size.
pub(crate) const FIRST_READ_BUFFER: usize = 8 * 1024;
/// A queued piece of a body takes this much besides its bytes.
pub(super) const CHUNK: usize = 256;
/// A socket that its peer does not read keeps this much: its limit, and one more segment.
pub(crate) const UNSENT: usize = UNSENT_LIMIT + 64 * 1024;
/// The kernel keeps this much of a body that is not being passed on, in a full socket on each side.
pub(crate) const IN_TRANSIT: usize = RECEIVE_BUFFER + UNSENT;

pub(crate) fn connection(tls: bool) -> Cost {
    Cost { bytes: CONNECTION.bytes + if tls { TLS } else { 0 }, ..CONNECTION }
}

/// Returns how much can pile up behind a body that has `left` bytes to go, or an unknown number.
pub(crate) fn backlog(left: Option<u64>, most: usize) -> usize {
    match left.map(usize::try_from) {
        Some(Ok(..=FIRST_READ_BUFFER)) => 0,
        Some(Ok(left)) => left.min(most),
        _ => most,
    }
}
