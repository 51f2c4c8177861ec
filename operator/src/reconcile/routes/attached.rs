//! What attaching means for a route: its `Attached` condition, its ports, and whether it writes a ScaledObject.

use std::sync::Arc;

use kube::api::DynamicObject;
use rouse_api::{ObjectKey, attach::attached_service, route::RouteKind};
use rouse_diagnosis::{Finding, rules};
use rouse_platform::cluster::status::Verdict;
use serde_json::{Value, json};

use crate::{model::Progress, store::Store};

pub(super) enum Attached<'a> {
    /// The route has no `attach`.
    No,
    /// The Service has yet to be reconciled. What is stored is kept, so that nothing flaps when the operator restarts.
    Pending,
    Refused(Verdict),
    Known(&'a Progress),
}

impl<'a> Attached<'a> {
    pub(super) fn of(store: &'a Store, key: &ObjectKey, route: &DynamicObject) -> Self {
        let Some(service) = attached_service(route) else { return Self::No };
        if store.installation.attach.is_none() {
            let message = "This install attaches nothing. That takes a webhook, and so an operator with cluster-wide \
                           rights and attach.enabled. Ask an admin, or use `rules` and an ingressService.";
            return Self::Refused(Verdict::no("NoWebhook", message));
        }
        if store.routing.catalog.get(RouteKind::InterceptorRoute, key).is_none() {
            return Self::Refused(Verdict::no(
                "InvalidSpec",
                "The route is invalid; see its Ready condition.",
            ));
        }
        match store.attachments.progress.get(&service) {
            None => Self::Pending,
            Some(progress) if progress.route == key.name => Self::Known(progress),
            Some(progress) => {
                let message = format!(
                    "Route {} attaches Service {} already. Keep only one.",
                    progress.route, service.name
                );
                Self::Refused(Verdict::no("AlreadyAttached", message))
            }
        }
    }

    /// Returns the other routes whose demand the ScaledObject scales on, or `None` if this route must not write one.
    pub(super) fn sharing(&self, key: &ObjectKey) -> Option<&'a [Arc<str>]> {
        match self {
            Self::No => Some(&[]),
            Self::Known(progress) => progress
                .sleep_group
                .split_first()
                .filter(|(first, _)| **first == key.name)
                .map(|(_, rest)| rest),
            Self::Pending | Self::Refused(_) => None,
        }
    }

    /// Returns `None` to keep the stored condition, and `Some(None)` to remove it.
    pub(super) fn verdict(&self) -> Option<Option<Verdict>> {
        match self {
            Self::No => Some(None),
            Self::Pending => None,
            Self::Refused(verdict) => Some(Some(verdict.clone())),
            Self::Known(progress) => Some(Some(progress.verdict.clone())),
        }
    }

    /// Returns whether the workload is meant to run all the time for now, so that `Scalable` has nothing to say.
    pub(super) fn keeps_awake(&self) -> bool {
        matches!(self, Self::Refused(_))
            || matches!(self, Self::Known(progress) if progress.sleep_group.is_empty())
    }
}

pub(super) fn ports_status(store: &Store, key: &ObjectKey, route: &DynamicObject) -> Value {
    let recorded = attached_service(route).and_then(|service| store.attachments.recorded.get(&service));
    let Some(recorded) = recorded.filter(|it| it.route == key.name) else { return Value::Null };
    recorded
        .ports
        .iter()
        .map(|it| json!({"port": it.port, "interceptorPort": it.listener, "protocol": it.protocol}))
        .collect()
}

/// Returns a finding if a GitOps controller has set the replicas since the route's ScaledObject was written.
pub(super) fn reverted_replicas(store: &Store, scaled_object: &ObjectKey) -> Option<Finding> {
    let stored = store.autoscalers.scaled_objects.get(scaled_object)?;
    let workload = store.attachable_workload(&stored.requirements.target)?;
    rules::workload::reverted_replicas(workload, stored.metadata.creation_timestamp.as_ref()?.0)
}
