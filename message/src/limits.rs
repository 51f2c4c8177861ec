//! Fixed limits on a request's head, a response's head and a block of trailers.

pub const MAX_HEAD_BYTES: usize = 128 * 1024;
pub const MAX_HEADERS: usize = 512;
