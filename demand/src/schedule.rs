//! Decides what office hours, `rouse wake` and `rouse sleep` mean for a route's demand.
//!
//! All of it follows from the route and its status, so replicas agree, also after a restart.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use rouse_api::{ObjectKey, crd::Sleep, route::Awake};

/// A request to sleep lapses after this long, so that an old annotation cannot surprise anyone.
const SLEEP_PATIENCE: Duration = Duration::from_secs(3_600);

/// Why a route is active with no request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeptAwake {
    Until(Timestamp),
    OfficeHours,
}

/// Only the routes that have one of these settings, or have been sent to sleep, have an entry.
#[derive(Default)]
pub(crate) struct Schedule(HashMap<ObjectKey, Entry>);

struct Entry {
    awake: Awake,
    last_sleep: Option<Box<Sleep>>,
    next_change: Option<Timestamp>,
}

impl Schedule {
    /// Returns whether anything has changed.
    pub(crate) fn set(
        &mut self,
        key: &ObjectKey,
        awake: &Awake,
        last_sleep: Option<Box<Sleep>>,
        now: Timestamp,
    ) -> bool {
        if *awake == Awake::default() && last_sleep.is_none() {
            return self.0.remove(key).is_some();
        }
        if self.0.get(key).is_some_and(|entry| entry.awake == *awake && entry.last_sleep == last_sleep) {
            return false;
        }
        self.0.insert(
            key.clone(),
            Entry { awake: awake.clone(), last_sleep, next_change: awake.next_change(now) },
        );
        true
    }

    /// Returns the routes whose hours have begun or ended since the last call.
    pub(crate) fn advance(&mut self, now: Timestamp) -> Vec<ObjectKey> {
        let due = self.0.iter_mut().filter(|(_, entry)| entry.next_change.is_some_and(|at| at <= now));
        let advance = |(key, entry): (&ObjectKey, &mut Entry)| {
            entry.next_change = entry.awake.next_change(now);
            key.clone()
        };
        due.map(advance).collect()
    }

    pub(crate) fn last_sleep(&self, key: &ObjectKey) -> Option<&Sleep> {
        self.0.get(key)?.last_sleep.as_deref()
    }

    /// Returns when the route was sent to sleep, unless a request or `rouse wake` has woken it since.
    pub(crate) fn asleep_since(&self, key: &ObjectKey, last_request: Option<Timestamp>) -> Option<Timestamp> {
        let Entry { awake, last_sleep, .. } = self.0.get(key)?;
        let time = last_sleep.as_ref().filter(|sleep| sleep.refusal.is_none())?.time.0;
        (last_request.max(awake.until) <= Some(time)).then_some(time)
    }

    pub(crate) fn kept_awake(
        &self,
        key: &ObjectKey,
        last_request: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<KeptAwake> {
        let Awake { hours, until, .. } = &self.0.get(key)?.awake;
        if let Some(until) = until.filter(|until| *until > now) {
            return Some(KeptAwake::Until(until));
        }
        let opened = hours.as_ref()?.open_since(now)?;
        (self.asleep_since(key, last_request) < Some(opened)).then_some(KeptAwake::OfficeHours)
    }

    /// Returns the requests to sleep that are due and have not been dealt with, each with its time.
    pub(crate) fn due_sleeps(&self, now: Timestamp) -> impl Iterator<Item = (&ObjectKey, Timestamp)> {
        self.0.iter().filter_map(move |(key, Entry { awake, last_sleep, .. })| {
            let at = awake.sleep_at?;
            let is_due = Duration::try_from(now.duration_since(at)).is_ok_and(|age| age < SLEEP_PATIENCE);
            // A status keeps whole seconds.
            let done = last_sleep.as_ref().and_then(|last| last.requested.as_ref());
            (is_due && done.is_none_or(|done| done.0.as_second() < at.as_second())).then_some((key, at))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn key() -> ObjectKey {
        ObjectKey::new("shop", "web")
    }

    /// The hours count from midnight of one day into the next.
    fn at(hour: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(hour * 3_600)
    }

    fn schedule(until: Option<u64>, slept_at: Option<u64>, refusal: Option<&str>) -> Schedule {
        let hours = Some(Arc::new("08:00-18:00 UTC".parse().unwrap()));
        let awake = Awake { hours, until: until.map(at), sleep_at: None };
        let sleep =
            |time| Box::new(Sleep { requested: None, time: Time(time), refusal: refusal.map(Into::into) });
        let mut schedule = Schedule::default();
        assert!(schedule.set(&key(), &awake, slept_at.map(at).map(sleep), at(0)));
        schedule
    }

    #[test]
    fn subscribers_hear_once_of_each_change() {
        let mut schedule = schedule(Some(20), None, None);
        let changes = Vec::from_iter((0..33).filter(|hour| !schedule.advance(at(*hour)).is_empty()));
        assert_eq!(changes, [8, 18, 20, 32]);
    }

    #[test]
    fn a_sleep_suspends_the_hours_until_a_request_a_wake_or_the_next_morning() {
        let hours = Some(KeptAwake::OfficeHours);
        let slept = schedule(None, Some(12), None);
        assert_eq!(slept.kept_awake(&key(), Some(at(11)), at(14)), None);
        assert_eq!(slept.kept_awake(&key(), Some(at(13)), at(14)), hours);
        assert_eq!(slept.kept_awake(&key(), None, at(32)), hours);
        let woken = schedule(Some(15), Some(12), None);
        assert_eq!(
            [14, 16, 19].map(|hour| woken.kept_awake(&key(), None, at(hour))),
            [Some(KeptAwake::Until(at(15))), hours, None]
        );
        assert_eq!(schedule(None, Some(12), Some("paused")).kept_awake(&key(), None, at(14)), hours);
    }

    #[test]
    fn a_request_to_sleep_is_due_from_its_time_until_it_is_dealt_with_or_lapses() {
        let awake = Awake { sleep_at: Some(at(12) + Duration::from_millis(300)), ..Awake::default() };
        let mut schedule = Schedule::default();
        schedule.set(&key(), &awake, None, at(0));
        assert_eq!([12, 13, 14].map(|hour| schedule.due_sleeps(at(hour)).count()), [0, 1, 0]);
        let done = Sleep { requested: Some(Time(at(12))), time: Time(at(12)), refusal: None };
        schedule.set(&key(), &awake, Some(Box::new(done)), at(12));
        assert_eq!(schedule.due_sleeps(at(13)).count(), 0);
        schedule.set(&key(), &Awake::default(), None, at(13));
        assert!(schedule.0.is_empty());
    }
}
