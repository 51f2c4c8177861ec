//! Counts each route's requests and reports them to scalers.

mod counter;
mod reporter;

pub(crate) use counter::{Counted, Demand};
pub(crate) use reporter::Reporter;

#[cfg(test)]
mod tests;
