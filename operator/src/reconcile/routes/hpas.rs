//! Decides when KEDA must be made to refresh the targets of a route's HPAs.
//!
//! Once for each change of the route is not enough. KEDA may build its HPA from an answer that is already
//! old, or ask a scaler that has yet to see the change.

use std::time::Duration;

use rouse_api::ObjectKey;
use rouse_platform::cluster::status;
use tokio::time::Instant;

use crate::{model::RouteId, store::Store};

/// An HPA that keeps the wrong targets is refreshed at this interval. Each refresh is work for KEDA, which
/// all tenants share.
const INTERVAL: Duration = Duration::from_secs(30);

/// Returns the HPAs to refresh now, and the time after which to look again.
pub(super) fn plan(store: &Store, id: &RouteId, now: Instant) -> (Vec<ObjectKey>, Option<Duration>) {
    let Some(entry) = store.routes.get(id) else { return (Vec::new(), None) };
    let autoscalers = &store.autoscalers;
    let has_new_spec = status::is_outdated(&entry.object);
    let mut stale = Vec::new();
    let mut waits = Vec::new();
    for key in autoscalers.scaled_objects_by_route.get(id).filter_map(|key| autoscalers.hpa_of(key)) {
        let hpa_and_route = autoscalers.hpas.get(key).zip(entry.route.as_ref().ok());
        let has_wrong_targets = hpa_and_route.is_some_and(|(hpa, route)| hpa.metrics.differ_from(route));
        let wait = autoscalers.hpas_refreshed_at.get(key).and_then(|at| INTERVAL.checked_sub(now - *at));
        if has_new_spec || has_wrong_targets && wait.is_none() {
            stale.push(key.clone());
        }
        if has_wrong_targets {
            waits.push(wait.unwrap_or(INTERVAL));
        }
    }
    (stale, waits.into_iter().min())
}
