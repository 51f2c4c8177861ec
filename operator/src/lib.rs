//! Reconciles routes, tenants' fleets, registrations and duck-typed objects.
//!
//! A watch sends an `Event` to the `store`, which says what has changed. Each reconciler in `reconcile` names
//! the keys that the change concerns, and `runtime` queues them. For each key, the reconciler makes a plan
//! from the store alone, and applies it through `write`. The types that all of these share are in `model`.

mod config;
#[cfg(test)]
mod fixtures;
mod metrics;
mod model;
mod reconcile;
mod runtime;
mod store;
mod write;

pub use config::Config;
pub use metrics::METRICS;
pub use model::duck::Listing;
pub use runtime::{Error, run};
