//! Tests of the `rouse` binary against the test cluster. `scripts/test` runs them.
//!
//! Each test has a namespace of its own. Most also start components of their own that watch only
//! that namespace; others share one release of the chart, and those in `install` that need another
//! get a cluster of their own.

mod command_line;
mod end_to_end;
mod install;
mod local_mode;
mod operator;
mod proxy;
mod scaler;
mod stored_objects;
mod support;
mod tenancy;
mod watches;
