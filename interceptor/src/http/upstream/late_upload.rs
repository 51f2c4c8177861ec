//! An upload that goes on after its response has begun, as it would on a direct connection.

use std::task::{Context, Poll};

use futures::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use crate::http::request_body::{BodyFault, Progress};

/// The upload has a task of its own, because nothing polls a response that its client is not reading. Dropping this
/// ends it.
pub(super) struct LateUpload {
    task: AbortOnDropHandle<Result<bool, BodyFault>>,
    progress: Progress,
}

impl LateUpload {
    /// `send` says whether the pod has taken the whole body.
    pub(super) fn spawn(
        progress: Progress,
        send: impl Future<Output = Result<bool, BodyFault>> + Send + 'static,
    ) -> Self {
        Self { task: AbortOnDropHandle::new(tokio::spawn(send)), progress }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, BodyFault>> {
        self.task.poll_unpin(cx).map(|joined| joined.unwrap_or(Err(BodyFault::Abandoned)))
    }

    /// Returns whether the upload was sent whole. Once the response has ended, nothing else would notice a pod that
    /// has stopped reading.
    pub(super) async fn finish(self) -> bool {
        tokio::select! {
            sent = self.task => matches!(sent, Ok(Ok(true))),
            () = self.progress.until_unread() => false,
        }
    }
}

/// Runs `work` in the background, unless the runtime is shutting down.
pub(super) fn spawn_on_drop(work: impl Future<Output: Send> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}
