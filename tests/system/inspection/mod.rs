//! The tools for looking at routes: `check`, `explain`, `status`, the live page and the dashboard.

mod cluster;
mod files;
mod monitoring;
mod page;
