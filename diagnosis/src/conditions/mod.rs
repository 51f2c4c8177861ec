//! Decides what a route's `Ready` and `Scalable` conditions say.
//!
//! `Ok` holds the message of a true condition, whose reason is `Reconciled`. `Err` makes the condition false.

mod ready;
mod scalable;

pub use ready::{ReadyFacts, ready};
use rouse_api::route::InvalidRoute;
pub use scalable::{ScalableFacts, ScaledObjectFacts, scalable};

use crate::Finding;

/// Returns the findings for the `Ready` and the `Scalable` condition, in that order.
pub fn of_invalid_route(error: &InvalidRoute) -> (Finding, Finding) {
    let ready = Finding::verbatim("InvalidSpec", error);
    let scalable = Finding::verbatim("InvalidSpec", "The route is invalid; see its Ready condition.");
    (ready, scalable)
}

#[cfg(test)]
mod tests;
