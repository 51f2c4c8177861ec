//! Reports errors and panics.

use std::{convert::Infallible, error::Error, fmt::Write, panic};

use tokio::task::JoinSet;

/// Returns an error's message followed by its causes, on one line.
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

/// Waits on tasks that should never end. If one panics, the panic resumes in the caller, and so ends the process.
pub async fn first_panic(tasks: &mut JoinSet<Infallible>) -> Infallible {
    while let Some(Err(error)) = tasks.join_next().await {
        if let Ok(payload) = error.try_into_panic() {
            panic::resume_unwind(payload);
        }
    }
    std::future::pending().await
}
