//! Counts each route's requests and reports them to scalers.

mod attempt;
mod callers;
mod counter;
mod hosts;
mod reporter;
mod table;
mod tracked;
mod wakes;

pub(crate) use counter::{Counted, Demand, HoldSlot};
pub(crate) use hosts::HostCounts;
pub(crate) use reporter::Reporter;
pub(crate) use tracked::RouteSettings;
pub(crate) use wakes::StartProgress;

#[cfg(test)]
mod tests;
