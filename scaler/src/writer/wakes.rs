//! Records wakes in a route's status and as Events.

use std::{collections::HashMap, time::Duration};

use kube::{Client, Resource};
use rouse_api::{
    ObjectKey,
    crd::{RECENT_WAKES, Wake, WakeFailure, WakeParts},
    route::Route,
};
use rouse_demand::Store;
use rouse_platform::cluster::events::{self, Severity};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{
    api::{Error, MANAGER, WRITE_INTERVAL, patch_status, routes, with_timeout},
    chains, wake_parts,
};

/// Every interceptor that held a request reports the wake, so the write waits this long for all their reports.
const REPORT_WAIT: Duration = Duration::from_secs(1);
/// One route's wakes are recorded at most this often, unless their outcome changes.
const ROUTE_INTERVAL: Duration = Duration::from_secs(30);

/// Both maps hold only routes that exist, each at most once.
#[derive(Default)]
struct Backlog {
    /// The time at which to write each route's wake, and the earliest report of that wake.
    pending: HashMap<ObjectKey, (Instant, Wake)>,
    /// The time at which each route's last wake was written, and whether that wake had failed.
    recorded: HashMap<ObjectKey, (Instant, bool)>,
}

impl Backlog {
    fn add(&mut self, key: ObjectKey, wake: Wake) {
        let has_failed = wake.failure.is_some();
        // The status has to end up with the latest outcome, so a wake with another outcome is never left out.
        let is_worth_recording =
            |&(at, had_failed): &(Instant, bool)| at.elapsed() >= ROUTE_INTERVAL || had_failed != has_failed;
        match self.pending.get_mut(&key) {
            Some((_, first)) if first.failure.is_some() != has_failed || wake.time < first.time => {
                *first = wake
            }
            None if self.recorded.get(&key).is_none_or(is_worth_recording) => {
                self.pending.insert(key, (Instant::now() + REPORT_WAIT, wake));
            }
            _ => {}
        }
    }

    fn take_due(&mut self) -> Option<(ObjectKey, Wake)> {
        let due = self.pending.iter().filter(|(_, (due, _))| *due <= Instant::now());
        let (key, _) = due.min_by_key(|(_, (due, _))| due)?;
        let (key, (_, wake)) = self.pending.remove_entry(&key.clone())?;
        self.recorded.retain(|_, (at, _)| at.elapsed() < ROUTE_INTERVAL);
        self.recorded.insert(key.clone(), (Instant::now(), wake.failure.is_some()));
        Some((key, wake))
    }
}

pub(super) async fn run(client: &Client, store: &Store, reads_parts: bool) -> ! {
    let mut reports = store.subscribe_to_wakes();
    let mut backlog = Backlog::default();
    let mut pace = interval(WRITE_INTERVAL);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            // Wakes that overflow the channel are not recorded.
            report = reports.recv() => if let Ok((key, wake)) = report {
                backlog.add(key, wake);
            },
            _ = pace.tick(), if !backlog.pending.is_empty() => {
                let Some((key, mut wake)) = backlog.take_due() else { continue };
                let Some(route) = store.read(|view| view.catalog.serving(&key).cloned()) else { continue };
                if reads_parts && wake.failure.is_none() {
                    wake.parts = parts_of(client, &route, &wake).await;
                }
                if let Err(error) = with_timeout(record(client, &route, wake)).await {
                    tracing::warn!(route = %key, cause = rouse_platform::describe(&error), "cannot record a wake");
                }
            }
        }
    }
}

/// A wake is recorded without its parts if they cannot be read.
async fn parts_of(client: &Client, route: &Route, wake: &Wake) -> Option<Box<WakeParts>> {
    let parts = with_timeout(wake_parts::read(client, route, wake)).await.inspect_err(|error| {
        tracing::warn!(route = %route.key, cause = rouse_platform::describe(error), "cannot read a wake's pod");
    });
    parts.ok()?.map(Box::new)
}

async fn record(client: &Client, route: &Route, wake: Wake) -> Result<(), Error> {
    let Route { kind, ref key, learns_chains, .. } = *route;
    let routes = routes(client, kind, key);
    let route = routes.get_status(&key.name).await?;
    let earlier = route.data["status"]["recentWakes"].as_array().into_iter().flatten().cloned();
    let recent: Vec<_> = [json!(wake)].into_iter().chain(earlier).take(RECENT_WAKES).collect();
    let mut status = json!({ "recentWakes": recent });
    if let Some(learned) = chains::after_forgetting(&route, learns_chains) {
        status["learnedWakeWith"] = json!(learned);
    }
    patch_status(&routes, &key.name, status).await?;

    let Wake { method, path, user_agent, source, via, .. } = &wake;
    let via = via.as_ref().map_or(String::new(), |route| format!(", to route {route}"));
    let (severity, outcome) = match wake.start_milliseconds {
        Some(0) if wake.irregular => (Severity::Normal, "A pod takes connections again.".to_owned()),
        Some(millis) => (Severity::Normal, format!("A pod was ready after {:.1} s.", millis as f64 / 1e3)),
        None => {
            let cause = wake.failure.unwrap_or(WakeFailure::NotReady).describe();
            (Severity::Warning, format!("The wake failed: {cause}. `rouse explain` has the cause."))
        }
    };
    // An interceptor names the client only to a scaler that it knows by its address.
    let request = match method.as_str() {
        "" => "a request".into(),
        _ => format!("{method} {path:?} from {source} ({user_agent:?})"),
    };
    let mut message = format!("Woken by {request}{via}. {outcome}");
    if let Some(parts) = &wake.parts {
        message += &format!(" Of that: {}", rouse_diagnosis::wake_parts::describe(parts));
    }
    events::record(client, MANAGER, route.object_ref(&kind.resource()), severity, "Woken", &message).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_earliest_report_of_a_wake_is_recorded_and_then_none_for_a_while() {
        let mut backlog = Backlog::default();
        let key = ObjectKey::new("shop", "web");
        let mut report = async |ages: &[u64], then: Duration| {
            for &age_ms in ages {
                let time = Timestamp::UNIX_EPOCH - Duration::from_millis(age_ms);
                let wake = json!({
                    "time": time.to_string(), "startMilliseconds": age_ms,
                    "method": "", "path": "", "userAgent": "", "source": "",
                });
                backlog.add(key.clone(), serde_json::from_value(wake).unwrap());
            }
            assert_eq!(backlog.take_due(), None);
            advance(then).await;
            backlog.take_due().and_then(|(_, wake)| wake.start_milliseconds)
        };
        assert_eq!(report(&[200, 900, 500], REPORT_WAIT).await, Some(900));
        assert_eq!(report(&[300], ROUTE_INTERVAL).await, None);
        assert_eq!(report(&[400], REPORT_WAIT).await, Some(400));
    }
}
