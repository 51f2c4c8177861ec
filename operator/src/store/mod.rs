//! Keeps and indexes the objects that reconcilers read, and says what each event has changed.
//!
//! `watches` produces the events, `apply` folds them in, and `state` holds the result. The other files hold
//! parts of the state.

mod admin;
mod apply;
mod attachments;
mod autoscalers;
mod certificates;
mod children;
mod discovery;
mod duck;
mod index;
mod listed_watches;
mod named_hosts;
mod registrations;
mod routing;
mod state;
mod surroundings;
pub(crate) mod watches;

pub(crate) use discovery::{DiscoveredKind, Discovery};
pub(crate) use duck::Duck;
pub(crate) use listed_watches::ScalableKindWatches;
pub(crate) use registrations::Registrations;
pub(crate) use rouse_api::in_namespace;
pub(crate) use state::Store;
