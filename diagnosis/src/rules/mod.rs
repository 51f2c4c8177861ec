//! The rules that turn facts into findings, with one module for each thing that a wake depends on.

pub(crate) mod cron;
pub mod failed_wake;
pub mod pod;
pub mod route;
pub mod scaled_object;
pub mod service;
pub mod workload;

#[cfg(test)]
mod tests;
