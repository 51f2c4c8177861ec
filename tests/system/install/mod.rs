//! The chart, through real `helm`.

mod gitops;
mod lifecycle;
mod migration;
mod portability;
pub(crate) mod rendering;
mod side_by_side;
mod upgrade;
