//! Asks the API server whether a caller may read a metric. No answer is a no.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::wire::Failure;

/// As in Kubernetes' own extension servers.
const TRUSTED: Duration = Duration::from_secs(10);
const MAX_VERDICTS: usize = 4_096;
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Access {
    reviews: Api<SubjectAccessReview>,
    verdicts: Mutex<HashMap<String, (Instant, bool)>>,
}

impl Access {
    pub(super) fn new(client: Client) -> Self {
        Self { reviews: Api::all(client), verdicts: Mutex::default() }
    }

    pub(super) async fn check(&self, user: UserInfo, attributes: ResourceAttributes) -> Result<(), Failure> {
        let [name, namespace] =
            [&user.username, &attributes.namespace].map(|it| it.as_deref().unwrap_or_default());
        let refusal =
            Failure::Forbidden(format!("{name:?} may not read this metric in namespace {namespace}"));
        let UserInfo { username: user, uid, groups, extra } = user;
        let spec = SubjectAccessReviewSpec {
            user,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let question = json!(spec).to_string();
        let known =
            self.verdicts.lock().get(&question).filter(|(at, _)| at.elapsed() < TRUSTED).map(|it| it.1);
        let allowed = match known {
            Some(allowed) => allowed,
            None => self.review(question, spec).await?,
        };
        if allowed { Ok(()) } else { Err(refusal) }
    }

    async fn review(&self, question: String, spec: SubjectAccessReviewSpec) -> Result<bool, Failure> {
        let review = SubjectAccessReview { spec, ..Default::default() };
        let cause = match timeout(TIMEOUT, self.reviews.create(&PostParams::default(), &review)).await {
            Ok(Ok(reviewed)) => {
                let (allowed, mut verdicts) =
                    (reviewed.status.is_some_and(|status| status.allowed), self.verdicts.lock());
                if verdicts.len() >= MAX_VERDICTS {
                    verdicts.clear();
                }
                verdicts.insert(question, (Instant::now(), allowed));
                return Ok(allowed);
            }
            Ok(Err(error)) => rouse_platform::describe(&error),
            Err(late) => late.to_string(),
        };
        tracing::warn!(cause, "cannot review a caller's rights");
        Err(Failure::Unavailable("cannot check the caller's rights".into()))
    }
}
