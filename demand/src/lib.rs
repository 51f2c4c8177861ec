//! Sums the demand that interceptors report, for the scaler and the metrics API.

pub mod following;
pub mod interceptors;
pub mod journal;
pub mod ledger;
pub mod metrics;
pub mod replicas;
pub mod state;
