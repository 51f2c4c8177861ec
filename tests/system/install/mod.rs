//! The chart, through real `helm`.

mod lifecycle;
mod migration;
mod rendering;
mod side_by_side;
