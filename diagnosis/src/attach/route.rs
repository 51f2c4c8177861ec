//! The route that a label stands for.

use std::time::Duration;

use rouse_api::{ObjectKey, attach::Origin, polling::DEFAULT_LINGER, route::DEFAULT_CONCURRENCY};
use serde_json::{Value, json};

use super::Admission;

/// The route of a Service that is not `admitted` has no workload, and serves only to say why.
pub fn route_spec(service: &ObjectKey, admitted: Option<(&Admission<'_>, &Origin)>) -> Value {
    let mut spec = json!({
        "attach": {},
        "target": {"service": *service.name},
        "scalingMetric": {"concurrency": {"targetValue": DEFAULT_CONCURRENCY}},
    });
    if let Some((Admission { settings, has_own_scaled_object: false, .. }, origin)) = admitted {
        let seconds = |time: Duration| i32::try_from(time.as_secs()).unwrap_or(i32::MAX);
        spec["workload"] = json!({
            "apiVersion": origin.kind.resource().api_version,
            "kind": origin.kind,
            "name": origin.name,
            "maxReplicas": settings.max_replicas.unwrap_or(origin.replicas),
            // The cooldown begins only once the last request has lingered.
            "cooldownPeriod": seconds(settings.sleep_after().saturating_sub(DEFAULT_LINGER)),
            "initialCooldownPeriod": seconds(settings.sleep_after()),
        });
    }
    if let Some(hours) = admitted.and_then(|(admission, _)| admission.settings.office_hours()) {
        spec["awake"] = hours.to_string().into();
    }
    spec
}
