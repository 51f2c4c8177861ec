//! Who last woke each route, and who last called it.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use rouse_api::{
    ObjectKey,
    crd::{Wake, WakeFailure},
    route::Observed,
};
use rouse_proto::demand;

#[derive(Default)]
pub struct Journal(HashMap<ObjectKey, Entry>);

#[derive(Clone, Default)]
pub struct Entry {
    pub last_wake: Option<Wake>,
    /// Since this process started.
    pub wakes: u32,
    pub last_request: Option<Wake>,
    /// The latest wake to have begun, which may have ended since.
    pub waking: Option<Wake>,
    /// Why the operator says that the route cannot scale.
    pub problem: Option<Box<str>>,
}

pub fn dated(wake: demand::Wake, reported: Timestamp) -> Wake {
    let failure = match wake.failure() {
        demand::Failure::None => None,
        demand::Failure::NoPod => Some(WakeFailure::NoPod),
        demand::Failure::NotReady => Some(WakeFailure::NotReady),
        demand::Failure::Refused => Some(WakeFailure::Refused),
    };
    let demand::Wake { age_ms, start_ms, method, path, user_agent, source, via, irregular, .. } = wake;
    let time = Time(reported.saturating_sub(Duration::from_millis(age_ms)).unwrap_or(reported));
    Wake {
        time,
        method,
        path,
        user_agent,
        source,
        via,
        failure,
        irregular,
        start_milliseconds: start_ms.and_then(|millis| millis.try_into().ok()),
    }
}

impl Journal {
    pub fn get(&self, key: &ObjectKey) -> Option<&Entry> {
        self.0.get(key)
    }

    /// From the route's status, which outlasts a restart.
    pub fn recall(&mut self, key: &ObjectKey, observed: Observed) {
        if observed.last_wake.is_some() || observed.problem.is_some() || self.0.contains_key(key) {
            let entry = self.0.entry(key.clone()).or_default();
            entry.last_wake = entry.last_wake.take().or(observed.last_wake.map(|wake| *wake));
            entry.problem = observed.problem;
        }
    }

    /// Of the interceptors that take part in one wake, the one with the earliest request names its cause.
    pub fn waking(&mut self, key: &ObjectKey, wake: Wake, is_under_way: bool) {
        let known = &mut self.0.entry(key.clone()).or_default().waking;
        if !is_under_way || known.as_ref().is_none_or(|known| wake.time < known.time) {
            *known = Some(wake);
        }
    }

    /// Every interceptor that held a request reports the wake, and the earliest request caused it.
    pub fn woken(&mut self, key: &ObjectKey, wake: Wake) {
        let entry = self.0.entry(key.clone()).or_default();
        let overlaps = |last: &&Wake| {
            wake.time.0.duration_since(last.time.0).as_millis()
                <= last.start_milliseconds.unwrap_or(1_000).into()
                && wake.failure.is_some() == last.failure.is_some()
        };
        match entry.last_wake.as_ref().filter(overlaps) {
            Some(same) if same.time <= wake.time => return,
            Some(_) => {}
            None => entry.wakes += 1,
        }
        entry.last_wake = Some(wake);
    }

    pub fn called(&mut self, key: &ObjectKey, request: Wake) {
        let last = &mut self.0.entry(key.clone()).or_default().last_request;
        if last.as_ref().is_none_or(|last| last.time <= request.time) {
            *last = Some(request);
        }
    }

    pub fn forget(&mut self, key: &ObjectKey) {
        self.0.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_of_one_wake_count_once_and_the_earliest_request_is_its_cause() {
        let (mut journal, key) = (Journal::default(), ObjectKey::new("shop", "web"));
        let mut report = |path: &str, age_ms, reported| {
            let wake =
                demand::Wake { path: path.into(), age_ms, start_ms: Some(age_ms), ..Default::default() };
            journal.woken(&key, dated(wake, Timestamp::from_second(reported).unwrap()));
            journal.get(&key).map(|entry| (entry.wakes, entry.last_wake.clone().unwrap().path)).unwrap()
        };
        report("/second", 3_000, 100);
        report("/first", 4_000, 100);
        assert_eq!(report("/third", 500, 100), (1, "/first".into()));
        assert_eq!(report("/again", 500, 200), (2, "/again".into()));
    }
}
