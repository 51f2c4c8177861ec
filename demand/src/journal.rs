//! Remembers each route's latest wake and latest request, for people to read. Scaling depends on none of it.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use rouse_api::{
    ObjectKey,
    crd::{Wake, WakeFailure},
    route::Observed,
};
use rouse_proto::demand;

#[derive(Default)]
pub(crate) struct Journal(HashMap<ObjectKey, WakeHistory>);

/// What is remembered of one route. The wakes are boxed because thousands of routes may have a record without any.
#[derive(Clone, Default)]
pub struct WakeHistory {
    pub last_wake: Option<Box<Wake>>,
    /// The number of wakes that have ended since this process started.
    pub wakes: u32,
    pub last_request: Option<Box<Wake>>,
    /// The latest wake to have begun, which may have ended since.
    pub waking: Option<Box<Wake>>,
    /// The operator's reason why the route cannot scale.
    pub problem: Option<Box<str>>,
}

/// Converts a reported wake, which has an age, to the form in a route's status, which has a time.
pub(crate) fn to_wake(wake: demand::Wake, reported: Timestamp) -> Wake {
    let failure = match wake.failure() {
        demand::Failure::None => None,
        demand::Failure::NoPod => Some(WakeFailure::NoPod),
        demand::Failure::NotReady => Some(WakeFailure::NotReady),
        demand::Failure::Refused => Some(WakeFailure::Refused),
    };
    let demand::Wake { age_ms, start_ms, method, path, user_agent, source, via, irregular, .. } = wake;
    let time = Time(reported.saturating_sub(Duration::from_millis(age_ms)).unwrap_or(reported));
    let start_milliseconds = start_ms.and_then(|millis| millis.try_into().ok());
    Wake { time, method, path, user_agent, source, via, failure, irregular, start_milliseconds, parts: None }
}

impl Journal {
    pub(crate) fn get(&self, key: &ObjectKey) -> Option<&WakeHistory> {
        self.0.get(key)
    }

    /// Takes what the route's status says, which outlasts a restart of this process.
    pub(crate) fn record_status(&mut self, key: &ObjectKey, observed: Observed) {
        if observed.last_wake.is_some() || observed.problem.is_some() || self.0.contains_key(key) {
            let record = self.0.entry(key.clone()).or_default();
            // Only the status has a wake's parts. Its time is cut to the second, and may be another scaler's estimate.
            let is_newer = |heard: &Wake| {
                let stored = observed.last_wake.as_ref().filter(|stored| stored.parts.is_some());
                stored.is_none_or(|stored| heard.time.0.duration_since(stored.time.0).as_secs() >= 2)
            };
            record.last_wake = record.last_wake.take().filter(|heard| is_newer(heard)).or(observed.last_wake);
            record.problem = observed.problem;
        }
    }

    /// Notes a wake in progress. If another interceptor has already reported it, the earlier request is its cause.
    pub(crate) fn record_waking(&mut self, key: &ObjectKey, wake: Wake, already_waking: bool) {
        let known = &mut self.0.entry(key.clone()).or_default().waking;
        if !already_waking || known.as_ref().is_none_or(|known| wake.time < known.time) {
            *known = Some(Box::new(wake));
        }
    }

    /// Notes a wake that has ended. Every interceptor that held a request reports it, so overlapping reports with the
    /// same outcome count once, and the earliest request is the cause.
    pub(crate) fn record_wake(&mut self, key: &ObjectKey, wake: Wake) {
        let record = self.0.entry(key.clone()).or_default();
        let overlaps = |last: &&Wake| {
            wake.time.0.duration_since(last.time.0).as_millis()
                <= last.start_milliseconds.unwrap_or(1_000).into()
                && wake.failure.is_some() == last.failure.is_some()
        };
        match record.last_wake.as_deref().filter(overlaps) {
            Some(same) if same.time <= wake.time => return,
            Some(_) => {}
            None => record.wakes += 1,
        }
        record.last_wake = Some(Box::new(wake));
    }

    pub(crate) fn record_request(&mut self, key: &ObjectKey, request: Wake) {
        let last = &mut self.0.entry(key.clone()).or_default().last_request;
        if last.as_ref().is_none_or(|last| last.time <= request.time) {
            *last = Some(Box::new(request));
        }
    }

    pub(crate) fn forget(&mut self, key: &ObjectKey) {
        self.0.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_of_one_wake_count_once_and_the_earliest_request_is_its_cause() {
        let mut journal = Journal::default();
        let key = ObjectKey::new("shop", "web");
        let mut report = |path: &str, age_ms, reported| {
            let wake =
                demand::Wake { path: path.into(), age_ms, start_ms: Some(age_ms), ..Default::default() };
            journal.record_wake(&key, to_wake(wake, Timestamp::from_second(reported).unwrap()));
            journal.get(&key).map(|entry| (entry.wakes, entry.last_wake.clone().unwrap().path)).unwrap()
        };
        report("/second", 3_000, 100);
        report("/first", 4_000, 100);
        assert_eq!(report("/third", 500, 100), (1, "/first".into()));
        assert_eq!(report("/again", 500, 200), (2, "/again".into()));
    }

    #[test]
    fn a_wake_gets_its_parts_from_the_status_and_a_later_wake_does_not() {
        let key = ObjectKey::new("shop", "web");
        let at = |millis| to_wake(demand::Wake::default(), Timestamp::from_millisecond(millis).unwrap());
        for (heard, has_parts) in [(100_900, true), (110_000, false)] {
            let mut journal = Journal::default();
            journal.record_wake(&key, at(heard));
            let stored = Wake { parts: Some(Box::default()), ..at(100_000) };
            let mut observed = Observed::default();
            observed.last_wake = Some(Box::new(stored));
            journal.record_status(&key, observed);
            assert_eq!(journal.get(&key).unwrap().last_wake.as_ref().unwrap().parts.is_some(), has_parts);
        }
    }
}
