//! Tests of the `rouse` binary against the test cluster. `scripts/test` runs them.
//!
//! Each test has a namespace of its own. Most also start components of their own that watch only
//! that namespace; others share one release of the chart, and those that need another or break it
//! get a cluster of their own.

mod any_kind;
mod attach;
mod cold_start;
mod command_line;
mod control;
mod end_to_end;
mod faults;
mod inspection;
mod install;
mod local_mode;
mod manual;
mod metrics_api;
mod operator;
mod proxy;
mod real_node;
mod registration;
mod savings;
mod scaler;
mod stored_objects;
mod support;
mod tenancy;
mod watches;
