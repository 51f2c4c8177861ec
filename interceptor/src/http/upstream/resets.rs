//! Paces the resets of streams that a pod has not answered.
//!
//! A server takes many resets of streams that it has yet to read for an attack, and closes the connection. One client
//! that gave up its calls would so end those of others.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A reset that has to wait gives the pod this long to read its stream.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// h2's server allows 20 such resets. A span of [`GRACE`] can overlap two periods, so each period gets half.
const PER_GRACE: usize = 10;

/// This has the start of the current period, and the number of resets in it.
pub(super) struct Resets(Mutex<(Instant, usize)>);

impl Resets {
    pub(super) fn new() -> Self {
        Self(Mutex::new((Instant::now(), 0)))
    }

    /// Returns whether one more stream may be reset at once, and counts it.
    pub(super) fn admit(&self) -> bool {
        let (start, count) = &mut *self.0.lock();
        if start.elapsed() >= GRACE {
            *start = Instant::now();
            *count = 0;
        }
        *count += 1;
        *count <= PER_GRACE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_period_admits_its_own_share_of_resets() {
        let resets = Resets::new();
        for (pause, admitted) in [(Duration::ZERO, PER_GRACE), (GRACE / 2, 0), (GRACE / 2, PER_GRACE)] {
            tokio::time::advance(pause).await;
            assert_eq!((0..50).filter(|_| resets.admit()).count(), admitted);
        }
    }
}
