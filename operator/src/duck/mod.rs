//! Kinds that an admin has listed: their ScaleAdapters, and the children of their labelled objects.

pub(crate) mod adapter;
pub(crate) mod kind;
pub(crate) mod projection;
mod store;
mod watches;

pub(crate) use store::{Event, Store};
pub(crate) use watches::{ObjectWatches, watch};
