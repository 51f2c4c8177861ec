//! Waiting for a condition, never for a length of time.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// Every wait gives up after this long. The limit is generous, since only a failing test reaches it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Retries `attempt` until it succeeds. On giving up, the error is the last attempt's.
pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(10);
    let mut last_error = None;
    loop {
        let error = match timeout_at(deadline + pause, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error,
            // A timeout says less than the previous attempt's error.
            Err(late) => last_error.take().unwrap_or(late.into()),
        };
        if Instant::now() >= deadline {
            return Err(error.context(format!("gave up waiting for {what}")));
        }
        last_error = Some(error);
        sleep(pause).await;
        pause = Duration::from_millis(200).min(pause * 2);
    }
}

/// Waits until `read` gives `expected`.
pub async fn until_equal<T: PartialEq<E> + std::fmt::Debug, E: std::fmt::Debug>(
    what: &str,
    expected: E,
    mut read: impl AsyncFnMut() -> Result<T>,
) -> Result<()> {
    eventually(what, async || {
        let found = read().await?;
        anyhow::ensure!(found == expected, "expected {expected:?}, found {found:?}");
        Ok(())
    })
    .await
}

/// Turns a hang into a failure.
pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, work).await.with_context(|| format!("gave up waiting for {what}"))
}
