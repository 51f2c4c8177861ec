//! Reads a route's status, which changes without the route being edited.

use std::time::{Duration, SystemTime};

use kube::api::DynamicObject;
use serde::Deserialize;

use crate::crd::{Burst, LearnedWake, Sleep, Wake};

/// A burst is a floor for this long, which spans several of the HPA's syncs and the default rate window.
const BURST_FLOOR: Duration = Duration::from_secs(60);

/// A route learns at most as many others as `wakeWith` may name.
pub const MAX_LEARNED: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {
    pub typical_start: Option<Duration>,
    pub last_wake: Option<Box<Wake>>,
    /// The reason for which the `Attached` or the `Scalable` condition is false.
    pub problem: Option<Box<str>>,
    /// The operator has found that the Service's traffic does not all pass through the interceptors.
    pub is_bypassed: bool,
    pub learned: Box<[LearnedWake]>,
    pub last_sleep: Option<Box<Sleep>>,
    burst: Option<Burst>,
}

impl Observed {
    pub fn from_object(object: &DynamicObject) -> Self {
        let status = &object.data["status"];
        let wakes = Vec::<Wake>::deserialize(&status["recentWakes"]).unwrap_or_default();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        // While no interceptor is ready, callers reach no pod either, so waking every attached app would help nobody.
        let is_bypassed = conditions
            .clone()
            .any(|it| it["type"] == "Attached" && it["status"] != "True" && it["reason"] != "NoEndpoints");
        let problem = conditions.find(|condition| {
            matches!(condition["type"].as_str(), Some("Attached" | "Scalable"))
                && condition["status"] == "False"
        });
        let mut learned = Vec::deserialize(&status["learnedWakeWith"]).unwrap_or_default();
        learned.truncate(MAX_LEARNED);
        Self {
            is_bypassed,
            learned: learned.into(),
            problem: problem.and_then(|condition| condition["reason"].as_str()).map(Into::into),
            typical_start: typical_start(&wakes),
            last_wake: wakes.into_iter().next().map(Box::new),
            last_sleep: Sleep::deserialize(&status["lastSleep"]).ok().map(Box::new),
            burst: Burst::deserialize(&status["lastBurst"]).ok(),
        }
    }

    /// Returns the fewest replicas that the route's metrics may ask for, if there has been a recent burst.
    pub fn floor(&self, now: SystemTime) -> Option<i32> {
        let burst = self.burst.as_ref()?;
        // The writer's clock may be a little ahead of ours.
        let distance = now.duration_since(burst.time.0.into()).unwrap_or_else(|ahead| ahead.duration());
        (distance < BURST_FLOOR).then_some(burst.replicas)
    }
}

/// Returns the median time to start, which one slow image pull does not move.
pub fn typical_start<'a>(wakes: impl IntoIterator<Item = &'a Wake>) -> Option<Duration> {
    let regular = wakes.into_iter().filter(|wake| !wake.irregular);
    let mut starts: Vec<u64> = regular.filter_map(|wake| wake.start_milliseconds?.try_into().ok()).collect();
    starts.sort_unstable();
    starts.get(starts.len().checked_sub(1)? / 2).copied().map(Duration::from_millis)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const START: &str = "1970-01-01T00:10:00Z";

    fn observed(status: Value) -> Observed {
        Observed::from_object(&serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap())
    }

    #[test]
    fn the_estimate_ignores_an_outlier_and_a_start_that_failed() {
        let wakes = [Some(9_000), None, Some(200_000), Some(8_000)].map(|millis| {
            json!({"time": START, "method": "GET", "path": "/", "userAgent": "", "source": "", "startMilliseconds": millis})
        });
        assert_eq!(observed(json!({ "recentWakes": wakes })).typical_start, Some(Duration::from_secs(9)));
        assert_eq!(observed(json!({"recentWakes": [wakes[1]]})).typical_start, None);
    }

    #[test]
    fn a_service_that_leads_only_to_unready_interceptors_is_not_bypassed() {
        let states = [
            ("True", "Reconciled"),
            ("False", "NoEndpoints"),
            ("Unknown", "Attaching"),
            ("False", "Headless"),
        ];
        let bypassed = states.map(|(status, reason)| {
            observed(json!({"conditions": [{"type": "Attached", "status": status, "reason": reason}]}))
                .is_bypassed
        });
        assert_eq!(bypassed, [false, false, true, true]);
    }

    #[test]
    fn a_burst_is_a_floor_for_a_minute() {
        let observed = observed(json!({"lastBurst": {"time": START, "replicas": 7}}));
        let floors = [0, 598, 659, 660]
            .map(|second| observed.floor(SystemTime::UNIX_EPOCH + Duration::from_secs(second)));
        assert_eq!(floors, [None, Some(7), Some(7), None]);
    }
}
