//! Keeps the cause of a failed wake in the `Scalable` condition after its pods have gone.

use rouse_api::failed_wake::{FailedWake, WAKE_FAILED};
use rouse_platform::cluster::status::{self, Verdict};

use crate::{
    cache::{Cache, RouteEntry},
    pods::Health,
};

/// A problem that can be seen right now says more, and stays in `scalable`.
pub(super) fn report(cache: &Cache, entry: &RouteEntry, scalable: &mut Verdict) {
    let Some(wake) = FailedWake::of(&entry.object) else { return };
    let Ok(route) = &entry.route else { return };
    let service = &route.target.service;
    let starts = cache.starts.get(service);
    let has_started = starts.is_some_and(|starts| starts.last_ready > Some(wake.time));
    if has_started && wake.ends_with_a_ready_pod() || wake.is_noted_as_recovered(&entry.object) {
        scalable.message += &format!(" {}", wake.recovery_note());
        return;
    }
    if !scalable.holds {
        return;
    }

    let present = cache.services.get(service).and_then(|entry| {
        cache.unready_pods(&service.namespace, &entry.selector).find_map(|pod| match &pod.health {
            Health::Unready(message) => Some(message.as_str()),
            _ => None,
        })
    });
    let past = starts.and_then(|starts| starts.last_obstacle.as_ref()).filter(|it| it.seen >= wake.time);
    // That a pod was not ready for a while does not explain why it refused connections later.
    let past = past.filter(|obstacle| obstacle.is_fault || wake.ends_with_a_ready_pod());
    let seen =
        past.map(|obstacle| obstacle.message.as_str()).or(present.filter(|_| wake.ends_with_a_ready_pod()));
    // The stored message is the only memory that outlasts this process.
    let headline = wake.headline();
    let stored = status::condition(&entry.object, "Scalable").and_then(|it| it["message"].as_str());
    let stored = stored.and_then(|message| message.strip_prefix(&headline)).map(str::trim_start);
    let cause = stored.filter(|cause| *cause != wake.symptom()).or(seen).unwrap_or(wake.symptom());
    *scalable = Verdict::no(WAKE_FAILED, format!("{headline} {cause}"));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rouse_api::{
        ObjectKey,
        route::{Route, RouteKind},
        service::Service,
    };
    use serde_json::{from_value, json};
    use tokio::time::Instant;

    use super::*;
    use crate::{
        cache::{Event, ServiceEntry},
        pods::Sighting,
    };

    #[test]
    fn a_crash_loop_without_a_readiness_probe_is_the_cause_of_the_refused_connections() {
        let key = ObjectKey::new("shop", "web");
        let mut cache = Cache::default();
        let selector = [("app".into(), "web".into())].into();
        cache.apply(Event::Service(
            key.clone(),
            Some(ServiceEntry {
                service: Service::from_object(Default::default()),
                is_over_quota: false,
                selector,
            }),
        ));
        let container = json!({
            "name": "app", "image": "", "imageID": "", "ready": false, "restartCount": 1,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}},
        });
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:09Z"});
        for status in [json!({"containerStatuses": [container]}), json!({"conditions": [ready]}), json!(null)]
        {
            let pod = json!({"metadata": {"name": "web-1", "labels": {"app": "web"}}, "status": status});
            cache.apply(Event::Pod(
                key.sibling("web-1"),
                Sighting::of(from_value(pod).unwrap()).map(Box::new),
            ));
        }

        let wake = json!({"time": "2020-01-01T00:00:00Z", "method": "GET", "path": "/", "userAgent": "", "source": "", "failure": "Refused"});
        let spec = json!({"target": {"service": "web", "port": 80}, "scalingMetric": {"concurrency": {"targetValue": 1}}});
        let object = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec, "status": {"recentWakes": [wake]}});
        let object = from_value(object).unwrap();
        let route = Route::from_object(RouteKind::InterceptorRoute, &object).map(Arc::new);
        let mut scalable = Verdict::yes("Reconciled", "");
        report(&cache, &RouteEntry { object, route, edited_at: Instant::now() }, &mut scalable);
        assert!(scalable.reason == WAKE_FAILED && scalable.message.contains("exit code 3"), "{scalable:?}");
    }
}
