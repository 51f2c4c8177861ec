//! Sends the writes that reconcilers have planned to the API server.

mod children;
mod outcome;
mod records;
mod requests;

#[cfg(test)]
pub(crate) use children::Write;
pub(crate) use children::{ChildWrites, covers};
pub(crate) use outcome::{ChildError, Failure, Outcome, unless_outdated};
pub(crate) use records::RecordWrites;
pub(crate) use requests::{
    merge, patch_params, preconditions, record_event, refresh_hpas, replace_secret, set_finalizer, set_ready,
    set_status,
};
pub(crate) use rouse_platform::cluster::api;
