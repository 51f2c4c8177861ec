use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_util::sync::CancellationToken;

/// The stages of the process's life, in order. Each token is cancelled when its stage is reached.
pub(crate) struct Lifecycle {
    pub(crate) synced: CancellationToken,
    /// The traffic ports are open.
    serving: AtomicBool,
    pub(super) shutdown: CancellationToken,
    /// Follows `shutdown`, which takes a lock to read.
    draining: AtomicBool,
    /// The drain timeout has passed.
    pub(crate) out_of_time: CancellationToken,
}

impl Lifecycle {
    pub(crate) fn new(shutdown: CancellationToken) -> Self {
        Self {
            synced: CancellationToken::new(),
            serving: false.into(),
            shutdown,
            draining: false.into(),
            out_of_time: CancellationToken::new(),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.serving.load(Relaxed) && !self.is_draining()
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub(super) fn begin_serving(&self) {
        self.serving.store(true, Relaxed);
    }

    pub(super) fn begin_drain(&self) {
        self.draining.store(true, Relaxed);
    }
}
