//! Sources of requests. Each fails if one request does.

pub(crate) mod closed;
pub(crate) mod open;
