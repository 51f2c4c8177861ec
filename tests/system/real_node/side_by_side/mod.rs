//! Tests that share one release, and leave it as it is.

mod failed_starts;
mod network_policies;
mod traffic;
