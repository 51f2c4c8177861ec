//! Counts each route's requests and reports them to scalers.

mod attempt;
mod counter;
mod hosts;
mod reporter;
mod table;
mod tracked;
mod wakes;

pub(crate) use counter::{Counted, Demand};
pub(crate) use hosts::HostCounts;
pub(crate) use reporter::Reporter;
pub(crate) use tracked::Subject;
pub(crate) use wakes::Outlook;

#[cfg(test)]
mod tests;
