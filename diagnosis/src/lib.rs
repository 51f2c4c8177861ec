//! Answers "why does this route not wake?" from facts that the caller has gathered. Nothing here does I/O.
//!
//! [`rules`] turn single facts into a [`Finding`]. The operator combines them through [`conditions`],
//! `rouse explain` through [`chain`], and `rouse check` through [`review`]. [`attach`] says whether a Service can be
//! attached at all.

pub mod attach;
pub mod chain;
pub mod conditions;
pub mod fields;
mod finding;
#[cfg(test)]
mod fixtures;
pub mod overview;
pub mod review;
pub mod rules;
pub mod savings;
pub mod sleep;
pub mod snapshot;
pub mod status;
pub mod text;
pub mod wake_parts;

pub use finding::Finding;
