//! Turns what has happened to each app since the last sample into figures.
//!
//! An app is a ScaledObject, so a workload behind several routes counts once. A route that has none counts as an app
//! that never sleeps.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    time::Duration,
};

use jiff::Timestamp;
use rouse_api::{ObjectKey, crd::Wake};
use rouse_demand::View;
use rouse_diagnosis::savings::{Entry, Tally, utc_date};

use super::{cause, workloads::Workloads};
use crate::writer::scaled_objects::ScaledObject;

/// After a longer gap the process was stopped, or its clock was set, so what it last knew may be wrong.
const MAX_GAP_SECONDS: u64 = 60;

/// The figures of an unbroken period, which count for the day on which that ends.
#[derive(Clone)]
pub(super) struct Batch {
    /// A write has been tried, and may have landed. What was added now would be dropped with it as counted already.
    pub(super) is_sealed: bool,
    pub(super) period: Range<Timestamp>,
    pub(super) apps: BTreeMap<ObjectKey, Entry>,
}

impl Batch {
    pub(super) fn is_followed_by(&self, next: &Self) -> bool {
        !self.is_sealed
            && self.period.end == next.period.start
            && utc_date(self.period.end) == utc_date(next.period.end)
    }

    pub(super) fn append(&mut self, next: Self) {
        self.period.end = next.period.end;
        self.apps.values_mut().for_each(|entry| entry.kept_awake_by.clear());
        for (key, added) in next.apps {
            let entry = self.apps.entry(key).or_default();
            entry.tally.add(&added.tally);
            entry.kept_awake_by = added.kept_awake_by;
        }
    }
}

#[derive(Default)]
pub(super) struct Meter {
    sampled_at: Option<Timestamp>,
    /// These are the apps of the last sample.
    apps: HashMap<ObjectKey, Waits>,
}

/// Pairs a workload's wakes with the waits that interceptors report, of which there can be several for one wake.
#[derive(Clone, Copy)]
struct Waits {
    /// A wake that began before this has been counted, or was not ours to count.
    counted_until: Timestamp,
    /// The workload was seen to leave zero replicas at this time, and no wait has been counted for that.
    woke_at: Option<Timestamp>,
}

impl Meter {
    /// Returns `None` for the first sample, which only says where counting starts.
    pub(super) fn sample(
        &mut self,
        view: &View,
        objects: &HashMap<ObjectKey, ScaledObject>,
        workloads: &Workloads,
    ) -> Option<Batch> {
        let now = view.wall_clock;
        let start = self.sampled_at.replace(now);
        let seconds = start.and_then(|start| u64::try_from(now.as_second() - start.as_second()).ok());
        let seconds = seconds.filter(|seconds| *seconds <= MAX_GAP_SECONDS);
        let mut before = std::mem::take(&mut self.apps);
        let mut apps = BTreeMap::new();
        let mut scaled_routes = HashSet::new();
        for (key, object) in objects {
            let routes = || object.routes.iter().map(|(_, route)| route);
            scaled_routes.extend(routes());
            let Some(activity) = workloads.take(&object.workload, now) else { continue };
            let mut waits = Waits { counted_until: now, woke_at: None };
            if let Some((known, observed_seconds)) = before.remove(key).zip(seconds) {
                waits = known;
                let asleep_seconds = activity.asleep_seconds.min(observed_seconds);
                let pod_seconds = asleep_seconds.saturating_mul(object.usual_replicas);
                let mut tally = Tally {
                    observed_seconds,
                    asleep_seconds,
                    millicore_seconds: pod_seconds.saturating_mul(activity.requests.millicores),
                    mebibyte_seconds: pod_seconds.saturating_mul(activity.requests.mebibytes),
                    gpu_seconds: pod_seconds.saturating_mul(activity.requests.gpus),
                    wakes: activity.wakes,
                    ..Tally::default()
                };
                waits.count(routes().filter_map(|route| view.last_wake(route)), now, &mut tally);
                let cause = (asleep_seconds == 0).then(|| cause::of_scaled_app(view, object));
                apps.insert(key.clone(), Entry { tally, kept_awake_by: cause.unwrap_or_default() });
            }
            self.apps.insert(key.clone(), waits);
        }
        let tally = Tally { observed_seconds: seconds?, ..Tally::default() };
        for route in
            view.catalog.keys().filter(|key| !scaled_routes.contains(key) && !objects.contains_key(key))
        {
            apps.insert(route.clone(), Entry { tally, kept_awake_by: cause::of_unscaled_route(view, route) });
        }
        Some(Batch { is_sealed: false, period: start?..now, apps })
    }
}

impl Waits {
    /// Adds the wait of the earliest new wake. Nobody waited for a route that only woke with another.
    fn count<'a>(&mut self, last_wakes: impl Iterator<Item = &'a Wake>, now: Timestamp, tally: &mut Tally) {
        self.woke_at = (tally.wakes > 0).then_some(now).or(self.woke_at);
        let new = last_wakes.filter(|wake| wake.time.0 > self.counted_until);
        let Some(wake) = new.min_by_key(|wake| wake.time.0) else { return };
        // A request that finds no pod later, as after a crash, did not wait for the app to wake.
        let was_asleep = self.woke_at.is_some_and(|woke_at| wake.time.0 <= woke_at);
        let waited = wake.start_milliseconds.map(i64::unsigned_abs);
        let end = wake.time.0.saturating_add(Duration::from_millis(waited.unwrap_or(0)));
        *self = Self { counted_until: end.unwrap_or(wake.time.0), woke_at: None };
        match waited {
            _ if !was_asleep => {}
            None => tally.failed_wakes = 1,
            Some(_) if wake.via.is_some() => {}
            Some(waited) => {
                *tally = Tally {
                    waits: 1,
                    waited_milliseconds: waited,
                    longest_wait_milliseconds: waited,
                    ..*tally
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn a_wake_counts_once_however_often_it_is_reported_and_a_crash_is_no_wake() {
        let mut waits = Waits { counted_until: Timestamp::UNIX_EPOCH, woke_at: None };
        let mut sample = |now, wakes, reports: &[(i64, Option<i64>)]| {
            let reports = Vec::from_iter(reports.iter().map(|&(second, start_milliseconds)| Wake {
                time: Time(Timestamp::from_second(second).unwrap()),
                start_milliseconds,
                ..Wake::now(String::new(), String::new(), String::new(), [127, 0, 0, 1].into())
            }));
            let mut tally = Tally { wakes, ..Tally::default() };
            waits.count(reports.iter(), Timestamp::from_second(now).unwrap(), &mut tally);
            (tally.waited_milliseconds, tally.failed_wakes)
        };
        assert_eq!(sample(15, 1, &[]), (0, 0));
        assert_eq!(sample(20, 0, &[(12, Some(6_000)), (10, Some(8_000))]), (8_000, 0));
        assert_eq!(sample(55, 0, &[(12, Some(6_000)), (50, Some(3_000))]), (0, 0));
        assert_eq!(sample(105, 1, &[(12, Some(6_000)), (50, Some(3_000))]), (0, 0));
        assert_eq!(sample(700, 0, &[(100, None)]), (0, 1));
        // Office hours wake it with no request, and its pod crashes later.
        assert_eq!(sample(800, 1, &[(100, None)]), (0, 0));
        assert_eq!(sample(905, 0, &[(900, Some(4_000))]), (0, 0));
    }

    #[test]
    fn a_batch_takes_no_more_once_it_may_have_been_written_or_its_day_is_over() {
        let batch = |start, end| {
            let [start, end] = [start, end].map(|second| Timestamp::from_second(second).unwrap());
            Batch { is_sealed: false, period: start..end, apps: BTreeMap::new() }
        };
        assert!(batch(0, 5).is_followed_by(&batch(5, 10)));
        assert!(!Batch { is_sealed: true, ..batch(0, 5) }.is_followed_by(&batch(5, 10)));
        assert!(!batch(0, 86_398).is_followed_by(&batch(86_398, 86_403)));
    }
}
