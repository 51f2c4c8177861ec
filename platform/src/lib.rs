//! What every component needs from a cluster and from its own process.

pub mod cluster;
pub mod destination;
pub mod endpoint;
pub mod html;
pub mod net;
pub mod process;
pub mod settings;
pub mod shutdown;
pub mod source;
pub mod telemetry;
pub mod tls;

use std::{convert::Infallible, error::Error, fmt::Write, panic};

use tokio::task::JoinSet;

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

/// Waits on tasks that should never end, and carries a panic in one of them on to the caller, and so out of the process.
pub async fn first_panic(tasks: &mut JoinSet<Infallible>) -> Infallible {
    while let Some(Err(error)) = tasks.join_next().await {
        if let Ok(payload) = error.try_into_panic() {
            panic::resume_unwind(payload);
        }
    }
    std::future::pending().await
}
