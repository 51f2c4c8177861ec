//! Records wakes in a route's status and as Events.

use std::{collections::HashMap, time::Duration};

use kube::{Client, Resource};
use rouse_api::{
    ObjectKey,
    crd::{RECENT_WAKES, Wake, WakeFailure},
    route::RouteKind,
};
use rouse_platform::cluster::events::{self, Severity};

use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::{Error, MANAGER, WRITE_TIMEOUT, patch_status, routes};
use rouse_demand::state::State;

/// Every interceptor that held a request reports the wake, within a batch or two of the others.
const GATHERING: Duration = Duration::from_secs(1);
/// One route is recorded at most this often, and all routes together at most once in `PACE`.
const QUIET: Duration = Duration::from_secs(30);
const PACE: Duration = Duration::from_millis(50);

/// Both maps hold only routes that exist, each at most once.
#[derive(Default)]
struct Backlog {
    /// When to write, and the earliest report.
    pending: HashMap<ObjectKey, (Instant, Wake)>,
    /// When a wake was last written, and whether it had failed.
    recorded: HashMap<ObjectKey, (Instant, bool)>,
}

impl Backlog {
    fn add(&mut self, key: ObjectKey, wake: Wake) {
        let has_failed = wake.failure.is_some();
        // The status has to end up with the latest outcome, so one that differs is never left out.
        let is_news = |&(at, had_failed): &(Instant, bool)| at.elapsed() >= QUIET || had_failed != has_failed;
        match self.pending.get_mut(&key) {
            Some((_, first)) if first.failure.is_some() != has_failed || wake.time < first.time => {
                *first = wake
            }
            None if self.recorded.get(&key).is_none_or(is_news) => {
                self.pending.insert(key, (Instant::now() + GATHERING, wake));
            }
            _ => {}
        }
    }

    fn take_due(&mut self) -> Option<(ObjectKey, Wake)> {
        let (key, _) = self
            .pending
            .iter()
            .filter(|(_, (due, ..))| *due <= Instant::now())
            .min_by_key(|(_, (due, ..))| due)?;
        let (key, (_, wake)) = self.pending.remove_entry(&key.clone())?;
        self.recorded.retain(|_, (at, _)| at.elapsed() < QUIET);
        self.recorded.insert(key.clone(), (Instant::now(), wake.failure.is_some()));
        Some((key, wake))
    }
}

pub(super) async fn run(client: &Client, state: &State) -> ! {
    let (mut reports, mut backlog, mut pace) = (state.wakes.subscribe(), Backlog::default(), interval(PACE));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            // Wakes that overflow the channel are not recorded.
            report = reports.recv() => report.into_iter().for_each(|(key, wake)| backlog.add(key, wake)),
            _ = pace.tick(), if !backlog.pending.is_empty() => {
                let Some((key, wake)) = backlog.take_due() else { continue };
                let Some(kind) = state.read(|catalog, _| Some(catalog.serving(&key)?.kind)) else { continue };
                let recorded = timeout(WRITE_TIMEOUT, record(client, kind, &key, wake)).await;
                if let Err(error) = recorded.unwrap_or_else(|late| Err(late.into())) {
                    tracing::warn!(route = %key, cause = rouse_platform::describe(&error), "cannot record a wake");
                }
            }
        }
    }
}

async fn record(client: &Client, kind: RouteKind, key: &ObjectKey, wake: Wake) -> Result<(), Error> {
    let routes = routes(client, kind, key);
    let route = routes.get_status(&key.name).await?;
    let earlier = route.data["status"]["recentWakes"].as_array().into_iter().flatten().cloned();
    let recent: Vec<_> = [json!(wake)].into_iter().chain(earlier).take(RECENT_WAKES).collect();
    patch_status(&routes, &key.name, json!({ "recentWakes": recent })).await?;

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
    let message = format!("Woken by {request}{via}. {outcome}");
    events::record(client, MANAGER, route.object_ref(&kind.resource()), severity, "Woken", &message).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use rouse_proto::demand;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_earliest_report_of_a_wake_is_recorded_and_then_none_for_a_while() {
        let (mut backlog, key) = (Backlog::default(), ObjectKey::new("shop", "web"));
        let mut report = async |ages: &[u64], then: Duration| {
            for &age_ms in ages {
                let wake = demand::Wake { age_ms, start_ms: Some(age_ms), ..demand::Wake::default() };
                backlog.add(key.clone(), rouse_demand::journal::dated(wake, Timestamp::UNIX_EPOCH));
            }
            assert_eq!(backlog.take_due(), None);
            advance(then).await;
            backlog.take_due().and_then(|(_, wake)| wake.start_milliseconds)
        };
        assert_eq!(report(&[200, 900, 500], GATHERING).await, Some(900));
        assert_eq!(report(&[300], QUIET).await, None);
        assert_eq!(report(&[400], GATHERING).await, Some(400));
    }
}
