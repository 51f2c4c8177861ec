//! Duck typing scales objects of kinds that know nothing of KEDA.
//!
//! An admin allows a kind with a ScalableKind, which is read into a [`Listing`]. An object of that kind asks
//! to be scaled with a label and a [`Block`]. A ScaleAdapter's [`Mapping`] replaces a missing `/scale`.

mod block;
mod listing;
mod mapping;
mod path;

pub(crate) use block::{Block, is_labelled};
pub use listing::Listing;
pub(crate) use mapping::Mapping;
pub(crate) use path::FieldPath;

#[cfg(test)]
mod tests;
