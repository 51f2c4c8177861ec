//! Scaling objects that know nothing of KEDA: what an admin allows, and what an object asks for.

mod block;
mod listing;
mod mapping;
mod path;

pub use block::{Block, Workload};
pub use listing::Listing;
pub use mapping::Mapping;
pub use path::FieldPath;

/// With the value `true`, it asks for an object to be scaled from its own block.
pub const SCALABLE_LABEL: &str = "duck.keda.sh/scalable";

/// An admin's templates name the object so.
fn expand(template: &str, name: &str) -> String {
    template.replace("{name}", name)
}

#[cfg(test)]
mod tests;
