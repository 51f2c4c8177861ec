//! The route that a label stands for.

use std::time::Duration;

use rouse_api::{ObjectKey, attach::Origin, polling::DEFAULT_LINGER};
use serde_json::{Value, json};

use super::Admission;

/// A labelled app grows by one replica for this many requests or connections at a time, up to the number that it had.
const CONCURRENCY_TARGET: i32 = 10;

/// The route of a Service that is not `admitted` has no workload, and serves only to say why.
pub fn route_spec(service: &ObjectKey, admitted: Option<(&Admission<'_>, &Origin)>) -> Value {
    let mut spec = json!({
        "attach": {},
        "target": {"service": *service.name},
        "scalingMetric": {"concurrency": {"targetValue": CONCURRENCY_TARGET}},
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
    spec
}
