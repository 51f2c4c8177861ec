//! Why a reconciliation is tried again.

use crate::children;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot {0}")]
    Api(&'static str, #[source] kube::Error),
    #[error(transparent)]
    Child(#[from] children::Error),
    #[error("the API server did not answer in time")]
    Timeout,
    #[error("the API server has not begun to call the webhook for its type")]
    NotRewritten,
    #[error(
        "the API server drops a webhook's matchConditions; turn on its gate AdmissionWebhookMatchConditions"
    )]
    NoMatchConditions,
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
}

impl Failure {
    pub(crate) fn status(error: kube::Error) -> Self {
        Self::Api("write the status", error)
    }
}

/// A write that lost to a newer version or to a deletion needs no retry: that change has an event.
pub(crate) fn unless_outdated<T>(
    action: &'static str,
    result: kube::Result<T>,
) -> Result<Option<T>, Failure> {
    match result {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        result => result.map(Some).map_err(|error| Failure::Api(action, error)),
    }
}
