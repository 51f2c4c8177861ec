//! HTTP messages as a gateway passes them on, whichever version they came in. Nothing here does I/O.

mod head;
mod headers;
pub mod http1;
mod limits;
mod target;

pub use head::{Request, Response};
pub use headers::Headers;
pub use limits::{MAX_HEAD_BYTES, MAX_HEADERS};
pub use target::Target;
