//! What every component needs from a cluster and from its own process.

pub mod cluster;
pub mod endpoint;
pub mod html;
pub mod net;
pub mod settings;
pub mod shutdown;
pub mod source;
pub mod telemetry;
pub mod tls;

use std::{error::Error, fmt::Write};

/// An error with its causes, on one line.
pub fn describe(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        // Some libraries repeat their cause in their own message.
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}
