//! Tests of the `rouse` binary against the test cluster. `scripts/test` runs them.
//!
//! Each test has a namespace of its own. Most also start components of their own that watch only
//! that namespace; `end_to_end` and `operator` share one installation that runs as pods.

mod command_line;
mod end_to_end;
mod local_mode;
mod operator;
mod proxy;
mod scaler;
mod stored_objects;
mod support;
mod watches;
