//! The result of applying a plan.

use std::time::Duration;

use rouse_platform::cluster::status::Verdict;

use crate::model::{Event, ObjectId};

#[derive(Default)]
pub(crate) struct Outcome {
    /// The store gets this event, which carries something that no watch would report.
    pub(crate) learned: Option<Event>,
    pub(crate) requeue_after: Option<Duration>,
    /// A reconciliation sets this, instead of returning an error, if it has failed and still has an event.
    pub(crate) failure: Option<Failure>,
}

impl Outcome {
    pub(crate) fn requeue(after: Option<Duration>) -> Self {
        Self { requeue_after: after, ..Self::default() }
    }

    pub(crate) fn learning(event: Event) -> Self {
        Self { learned: Some(event), ..Self::default() }
    }
}

/// Says why a reconciliation is retried.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("cannot {0}")]
    Api(&'static str, #[source] kube::Error),
    #[error(transparent)]
    Child(#[from] ChildError),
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

/// Returns `None` if the object was changed or deleted meanwhile. That causes a watch event, and no retry.
pub(crate) fn unless_outdated<T>(
    action: &'static str,
    result: kube::Result<T>,
) -> Result<Option<T>, Failure> {
    match result {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        result => result.map(Some).map_err(|error| Failure::Api(action, error)),
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ChildError {
    #[error("{:?} {} exists and is not ours", .0.0, .0.1)]
    NameTaken(ObjectId),
    #[error("cannot write {:?} {}", .0.0, .0.1)]
    Api(ObjectId, #[source] Box<kube::Error>),
}

impl ChildError {
    pub(crate) fn verdict(&self) -> Verdict {
        self.explain().unwrap_or_else(|| Verdict::no("CreateError", self.to_string()))
    }

    /// Returns a condition only for a refusal that the user can act on.
    pub(crate) fn explain(&self) -> Option<Verdict> {
        let ((kind, key), error) = match self {
            Self::Api(id, error) => (id, error),
            Self::NameTaken((kind, key)) => {
                let message = format!(
                    "{kind:?} {key} exists and belongs to something else. Delete it, or choose another name."
                );
                return Some(Verdict::no("NameConflict", message));
            }
        };
        let kube::Error::Api(status) = &**error else { return None };
        // An apply that does not fit the schema gets status 500, with "typed patch" in the message.
        let is_refusal = matches!(status.code, 400 | 403 | 422) || status.message.contains("typed patch");
        let (reason, message) = match status.code {
            404 if kind.is_projected() => {
                ("CreateError", format!("The CRD of {kind:?} is not installed. Install it."))
            }
            404 => ("NamespaceNotFound", format!("Namespace {} does not exist. Create it.", key.namespace)),
            _ if is_refusal => ("CreateError", format!("{kind:?} {key} was refused: {}", status.message)),
            _ => return None,
        };
        Some(Verdict::no(reason, message))
    }
}
