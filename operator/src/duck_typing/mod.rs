//! Scaling objects that know nothing of KEDA: what an admin allows, and what an object asks for.

mod block;
mod listing;
mod mapping;
mod path;

pub(crate) use block::{Block, Workload};
pub use listing::Listing;
pub(crate) use mapping::Mapping;
pub(crate) use path::FieldPath;

/// With the value `true`, it asks for an object to be scaled from its own block.
pub(crate) const SCALABLE_LABEL: &str = "duck.keda.sh/scalable";

/// An admin's templates name the object so.
fn expand(template: &str, name: &str) -> String {
    template.replace("{name}", name)
}

#[cfg(test)]
mod tests;
