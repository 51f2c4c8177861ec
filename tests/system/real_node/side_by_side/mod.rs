//! Tests that share one release, and leave it as it is.

mod attached;
mod failed_starts;
mod network_policies;
mod traffic;
