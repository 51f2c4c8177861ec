//! Remembers when a route's requests arrived, in bounded memory whatever the window.

use std::{collections::VecDeque, time::Duration};

/// A window is kept in this many steps, so a steady rate reads true to within 1%.
const STEPS: u32 = 100;

/// Counts of arrivals. Times are offsets from an epoch of the caller's choice.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The time of each step's latest arrival and the step's count, oldest first.
    steps: VecDeque<(Duration, u64)>,
}

impl History {
    /// Records arrivals, in any order, and forgets the steps that have left `window`.
    pub fn record(&mut self, at: Duration, count: u64, window: Duration) {
        if window.is_zero() {
            self.steps = VecDeque::new();
            return;
        }
        let width = (window / STEPS).as_nanos().max(1);
        let step = |time: Duration| time.as_nanos() / width;
        let index = self.steps.partition_point(|&(time, _)| step(time) < step(at));
        match self.steps.get_mut(index) {
            Some((time, total)) if step(*time) == step(at) => {
                *time = at.max(*time);
                *total = total.saturating_add(count);
            }
            _ => self.steps.insert(index, (at, count)),
        }
        let newest = self.steps.back().map_or(at, |&(time, _)| time);
        while self.steps.pop_front_if(|(time, _)| newest - *time >= window).is_some() {}
    }

    /// Returns the age and count of each step that is still within `window`.
    pub fn within(&self, now: Duration, window: Duration) -> impl Iterator<Item = (Duration, u64)> {
        let ages = self.steps.iter().map(move |&(time, count)| (now.saturating_sub(time), count));
        ages.filter(move |&(age, _)| age < window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn total(history: &History, now: u64) -> u64 {
        history.within(Duration::from_secs(now), MINUTE).map(|(_, count)| count).sum()
    }

    #[test]
    fn arrivals_count_until_they_leave_the_window_whatever_their_order() {
        let mut history = History::default();
        for (second, count) in [(130, 2), (100, 1), (130, 4), (115, 8)] {
            history.record(Duration::from_secs(second), count, MINUTE);
        }
        assert_eq!([159, 160, 175, 190].map(|now| total(&history, now)), [15, 14, 6, 0]);
    }

    #[test]
    fn steady_traffic_takes_bounded_room_and_reads_true() {
        let mut history = History::default();
        for tick in 0..60_000 {
            history.record(Duration::from_millis(tick * 10), 1, MINUTE);
        }
        assert!(history.steps.len() <= STEPS as usize + 1);
        assert!(total(&history, 600).abs_diff(6_000) <= 60);
    }
}
