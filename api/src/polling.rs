//! Chooses how often KEDA polls a generated ScaledObject.
//!
//! Each poll of an awake app writes its status, and by default KEDA makes 20 such writes a second for the whole cluster.
//! Wakes are pushed, so polls only decide when an app sleeps, and a few in each cooldown period are enough for that.

use std::time::Duration;

use siphasher::sip::SipHasher13;

use crate::ObjectKey;

/// A request keeps its route active for this long, unless the trigger says otherwise. This is KEDA's default polling
/// interval, so that at least one poll sees every request.
pub const DEFAULT_LINGER: Duration = Duration::from_secs(30);

const MIN_INTERVAL_SECONDS: u64 = 15;
/// A longer interval would save little, and a restart of every interceptor and scaler at once forgets up to one interval.
const LONG_INTERVAL_SECONDS: u64 = 120;
/// An app sleeps up to one interval late, so this bounds the delay to about a third of its cooldown period.
const MIN_POLLS_PER_COOLDOWN: u64 = 3;

#[derive(Debug, PartialEq)]
pub(crate) struct Polling {
    pub(crate) interval: Duration,
    /// KEDA counts the cooldown period from the last poll that found the route active, which may be an interval before
    /// the route turned inactive. The linger time makes up for that.
    pub(crate) linger: Duration,
}

impl Polling {
    /// `window` is that of the route's rate metric, for which a request keeps it active too.
    pub(crate) fn new(route: &ObjectKey, window: Duration, cooldown: Duration) -> Self {
        let seconds = cooldown.as_secs();
        let polls = seconds.div_ceil(LONG_INTERVAL_SECONDS).max(MIN_POLLS_PER_COOLDOWN);
        // A whole number of intervals just exceeds the cooldown period, so that no further poll is needed to sleep.
        let shortest = seconds / polls + 1;
        // KEDA starts all its polls together, and equal intervals would keep them together.
        let jitter = SipHasher13::new().hash(route.to_string().as_bytes()) % (shortest / 10 + 1);
        let interval = Duration::from_secs((shortest + jitter).max(MIN_INTERVAL_SECONDS));
        Self { interval, linger: DEFAULT_LINGER.max(window) + interval.min(cooldown) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn polling(number: u32, window: u64, cooldown: u64) -> Polling {
        let key = ObjectKey::new("shop", &format!("app-{number}"));
        Polling::new(&key, Duration::from_secs(window), Duration::from_secs(cooldown))
    }

    /// Plays KEDA's polls, the first of which is at `first_poll`, after one request at time zero.
    fn time_of_sleep(polling: &Polling, cooldown: u64, first_poll: u64) -> u64 {
        let mut last_active = None;
        let mut polls = (first_poll..).step_by(polling.interval.as_secs() as usize);
        let sleeps = |now: &u64| {
            if *now < polling.linger.as_secs() {
                last_active = Some(*now);
                return false;
            }
            last_active.is_none_or(|last_active| *now > last_active + cooldown)
        };
        polls.find(sleeps).unwrap()
    }

    #[test]
    fn an_app_sleeps_no_earlier_than_it_was_told_to_and_not_much_later() {
        for (number, cooldown) in (0..).zip((0..400).chain([600, 901, 3_600, 86_400])) {
            let window = [0, 10, 60, 600][number as usize % 4];
            let polling = polling(number, window, cooldown);
            let told = DEFAULT_LINGER.as_secs().max(window) + cooldown;
            for first_poll in 0..polling.interval.as_secs() {
                let slept = time_of_sleep(&polling, cooldown, first_poll);
                assert!((told..=told + cooldown / 2 + 30).contains(&slept), "{slept} s for {cooldown} s");
            }
        }
    }

    #[test]
    fn a_thousand_awake_apps_take_under_half_of_kedas_writes_and_drift_apart() {
        let intervals = Vec::from_iter((0..1_000).map(|number| polling(number, 0, 300).interval));
        let writes_per_second: f64 = intervals.iter().map(|interval| interval.as_secs_f64().recip()).sum();
        assert!(writes_per_second < 10.0, "{writes_per_second}");
        assert!(BTreeSet::from_iter(intervals).len() > 10);
    }
}
