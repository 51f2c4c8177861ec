//! The reconcilers. None of them imports another, and each has the same three parts.
//!
//! - `concerns` returns the keys that a change of the store may have put out of date.
//! - `plan` decides what to write for one key. It reads only the store, and the time if that is passed to it.
//! - `Plan::apply` sends the writes, and none if nothing differs. A child whose field a mutating admission
//!   policy alters always differs, so each resync sends a PATCH for it, which changes nothing.
//!
//! To add a reconciler, give it a `Key`, and list it in `runtime/dispatch.rs`.

pub(crate) mod adapters;
pub(crate) mod attached_ports;
pub(crate) mod attachments;
pub(crate) mod certificates;
pub(crate) mod claims;
pub(crate) mod fleets;
pub(crate) mod keda_policies;
pub(crate) mod listeners;
pub(crate) mod mirrors;
pub(crate) mod ports;
pub(crate) mod projections;
pub(crate) mod registrations;
pub(crate) mod routes;
pub(crate) mod scalable_kinds;
pub(crate) mod webhook;
pub(crate) mod workloads;
