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
    let seen =
        past.map(|obstacle| obstacle.message.as_str()).or(present).filter(|_| wake.ends_with_a_ready_pod());
    // The stored message is the only memory that outlasts this process.
    let headline = wake.headline();
    let stored = status::condition(&entry.object, "Scalable").and_then(|it| it["message"].as_str());
    let stored = stored.and_then(|message| message.strip_prefix(&headline)).map(str::trim_start);
    let cause = stored.filter(|cause| *cause != wake.symptom()).or(seen).unwrap_or(wake.symptom());
    *scalable = Verdict::no(WAKE_FAILED, format!("{headline} {cause}"));
}
