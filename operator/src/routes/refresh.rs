//! When a route's HPAs are touched.
//!
//! Once at each change is not enough: KEDA may make its HPA from an answer that is already old, or
//! ask a scaler that has yet to see the change.

use std::time::Duration;

use rouse_api::ObjectKey;
use rouse_platform::cluster::status;

use crate::{
    cache::{Cache, Event, RouteEntry, RouteId},
    controller::Outcome,
};

/// Between touches of an HPA that keeps the wrong targets. Each is work for KEDA, which all tenants share.
const PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Refresh {
    pub(super) due: Vec<ObjectKey>,
    again_in: Option<Duration>,
}

impl Refresh {
    pub(super) fn plan(cache: &Cache, id: &RouteId, entry: &RouteEntry) -> Self {
        let (autoscalers, has_changed) = (&cache.autoscalers, status::is_outdated(&entry.object));
        let mut refresh = Self::default();
        for key in cache.scaled_objects_for(id).filter_map(|(_, stored)| stored.hpa.as_ref()) {
            let both = autoscalers.hpa(key).zip(entry.route.as_ref().ok());
            let differs = both.is_some_and(|(hpa, route)| hpa.metrics.differ_from(route));
            let pause_left = autoscalers.touched_at(key).and_then(|at| PAUSE.checked_sub(at.elapsed()));
            if has_changed || differs && pause_left.is_none() {
                refresh.due.push(key.clone());
            }
            if differs {
                refresh.again_in = refresh.again_in.into_iter().chain([pause_left.unwrap_or(PAUSE)]).min();
            }
        }
        refresh
    }

    pub(super) fn done(self) -> Outcome {
        Outcome { learned: Some(Event::Touched(self.due)), again_in: self.again_in, failure: None }
    }
}
