//! The chart, through real `helm`.

mod lifecycle;
mod migration;
pub(crate) mod rendering;
mod side_by_side;
mod upgrade;
