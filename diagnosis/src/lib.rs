//! Describes the state of a route from facts that the caller has gathered. Nothing here does I/O.

pub mod overview;
