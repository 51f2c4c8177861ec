//! The cluster, as `rouse status` and `rouse explain` reach it from a user's machine.

mod client;
mod traffic;

pub(crate) use client::{Cluster, Flags, namespace, with_timeout};
