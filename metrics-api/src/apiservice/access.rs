//! Asks the API server whether a caller may read a metric. If the API server does not answer, the caller is refused.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::response::Failure;

/// Kubernetes' own extension servers cache a verdict for the same time.
const VERDICT_TTL: Duration = Duration::from_secs(10);
const MAX_VERDICTS: usize = 4_096;
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Access {
    reviews: Api<SubjectAccessReview>,
    verdicts: Mutex<HashMap<String, (Instant, bool)>>,
}

impl Access {
    pub(crate) fn new(client: Client) -> Self {
        Self { reviews: Api::all(client), verdicts: Mutex::default() }
    }

    pub(super) async fn check(&self, user: UserInfo, attributes: ResourceAttributes) -> Result<(), Failure> {
        let name = user.username.as_deref().unwrap_or_default();
        let namespace = attributes.namespace.as_deref().unwrap_or_default();
        let refusal = format!("{name:?} may not read this metric in namespace {namespace}");
        let UserInfo { username: user, uid, groups, extra } = user;
        let resource_attributes = Some(attributes);
        let spec =
            SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
        let cache_key = json!(spec).to_string();
        let cached = self.verdicts.lock().get(&cache_key).copied();
        let allowed = match cached {
            Some((at, allowed)) if at.elapsed() < VERDICT_TTL => allowed,
            _ => self.review(cache_key, spec).await?,
        };
        if allowed { Ok(()) } else { Err(Failure::Forbidden(refusal)) }
    }

    async fn review(&self, cache_key: String, spec: SubjectAccessReviewSpec) -> Result<bool, Failure> {
        let review = SubjectAccessReview { spec, ..Default::default() };
        let cause = match timeout(TIMEOUT, self.reviews.create(&PostParams::default(), &review)).await {
            Ok(Ok(reviewed)) => {
                let allowed = reviewed.status.is_some_and(|status| status.allowed);
                let mut verdicts = self.verdicts.lock();
                if verdicts.len() >= MAX_VERDICTS {
                    verdicts.clear();
                }
                verdicts.insert(cache_key, (Instant::now(), allowed));
                return Ok(allowed);
            }
            Ok(Err(error)) => rouse_platform::describe(&error),
            Err(late) => late.to_string(),
        };
        tracing::warn!(cause, "cannot review a caller's rights");
        Err(Failure::Unavailable("cannot check the caller's rights".into()))
    }
}
