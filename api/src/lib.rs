//! Rouse's custom resources, the one model that both route kinds fold into, and the match table.
//!
//! Nothing here does I/O, so the interceptor, the operator and the command line share it and
//! cannot disagree.

pub mod attach;
pub mod burst;
pub mod claims;
pub mod crd;
pub mod duration;
#[cfg(test)]
mod fuzz;
mod host;
mod key;
pub mod office_hours;
pub mod owner_references;
pub mod ownership;
pub mod polling;
pub mod probes;
pub mod quantity;
pub mod rate;
pub mod records;
pub mod registration;
mod request;
pub mod route;
pub mod scaled_object;
pub mod service;
pub mod table;
pub mod workload;

pub use key::{ObjectKey, in_namespace, is_dns_name};
