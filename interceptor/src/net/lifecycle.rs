//! Tells every part of the interceptor whether it is starting, serving or draining.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_util::sync::CancellationToken;

/// The fields are the stages of the process's life, in order. Each token is cancelled when its stage is reached.
#[derive(Default)]
pub(crate) struct Lifecycle {
    pub(crate) synced: CancellationToken,
    /// The traffic ports are open.
    serving: AtomicBool,
    pub(crate) shutdown: CancellationToken,
    /// This flag is set after `shutdown`, because reading that token would take a lock in every request.
    draining: AtomicBool,
    /// The drain timeout has passed.
    pub(crate) drain_expired: CancellationToken,
}

impl Lifecycle {
    pub(crate) fn new(shutdown: CancellationToken) -> Self {
        Self { shutdown, ..Self::default() }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.serving.load(Relaxed) && !self.is_draining()
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub(crate) fn begin_serving(&self) {
        self.serving.store(true, Relaxed);
    }

    pub(crate) fn begin_drain(&self) {
        self.draining.store(true, Relaxed);
    }
}
