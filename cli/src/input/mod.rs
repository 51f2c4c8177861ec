//! Reads manifests as people save them, for `rouse run`, `rouse check` and `rouse explain`.

mod files;
mod manifest;
mod problem;
pub(crate) mod schema;
mod yaml;

#[cfg(test)]
pub(crate) use files::EXAMPLE;
pub(crate) use files::{Files, Source};
pub(crate) use manifest::{Manifest, decode, read};
pub(crate) use problem::{Problem, Problems};
