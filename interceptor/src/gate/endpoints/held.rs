//! Tells whether any caller is waiting for a Service's pods.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct HeldCallers {
    count: AtomicUsize,
    first_came: Notify,
}

impl HeldCallers {
    pub(super) fn enter(&self) {
        if self.count.fetch_add(1, SeqCst) == 0 {
            self.first_came.notify_waiters();
        }
    }

    pub(super) fn leave(&self) {
        self.count.fetch_sub(1, SeqCst);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }

    pub(crate) async fn until_any(&self) {
        let first_came = self.first_came.notified();
        if self.is_empty() {
            first_came.await;
        }
    }
}
