//! Decides when to push `true` to KEDA.
//!
//! Each push costs KEDA a status write, of which it manages about 20 a second for the whole
//! cluster. So a push goes out only where it could start a pod.

use std::time::Duration;

use rouse_proto::demand::Need;

/// KEDA can lose a push, so it is repeated at these times after the first while there is still no pod.
const REPEATS: [Duration; 4] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(10)];
/// A request that turns a route active and then finds no pod is one event, not two.
const SAME_EVENT: Duration = Duration::from_millis(50);

/// The state of one `StreamIsActive` call.
#[derive(Default)]
pub(super) struct Activation {
    active_until: Duration,
    /// The need at the last observation, or `None` before the first.
    need: Option<Need>,
    last_push: Option<Duration>,
    /// The time at which the need for a pod began, and the number of repeats sent since.
    repeating: Option<(Duration, usize)>,
}

impl Activation {
    /// Returns whether to push. Call it on every change, and at [`next_repeat`](Self::next_repeat).
    pub(super) fn observe(&mut self, now: Duration, active_until: Duration, need: Need) -> bool {
        let active = now < active_until;
        let turned_active = active && now >= self.active_until;
        self.active_until = active_until;
        // The need also grows when a starting pod of an idle route is scaled away, which must not wake the route.
        let need_grew =
            self.need.replace(need).is_some_and(|before| need > before && (active || before == Need::None));
        let mut push = turned_active || need_grew;

        if need != Need::Pod || !active {
            self.repeating = None;
        } else if push {
            self.repeating = Some((now, 0));
        } else if self.next_repeat().is_some_and(|due| now >= due) {
            self.repeating = self.repeating.map(|(start, sent)| (start, sent + 1));
            push = true;
        }
        if push && (turned_active || self.last_push.is_none_or(|last| now - last >= SAME_EVENT)) {
            self.last_push = Some(now);
            return true;
        }
        false
    }

    pub(super) fn next_repeat(&self) -> Option<Duration> {
        let (start, sent) = self.repeating?;
        Some(start + *REPEATS.get(sent)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: u64 = u64::MAX;

    /// Plays `(time, active until, need)` in milliseconds, and returns the times of the pushes.
    fn pushes(events: &[(u64, u64, Need)]) -> Vec<u64> {
        let mut activation = Activation::default();
        let mut pushes = Vec::new();
        for (index, &(time, until, need)) in events.iter().enumerate() {
            let next = events.get(index + 1).map_or(Duration::MAX, |event| Duration::from_millis(event.0));
            let mut now = Some(Duration::from_millis(time));
            while let Some(at) = now.filter(|at| *at < next) {
                if activation.observe(at, Duration::from_millis(until), need) {
                    pushes.push(at.as_millis() as u64);
                }
                now = activation.next_repeat();
            }
        }
        pushes
    }

    #[test]
    fn steady_traffic_is_pushed_once_and_again_after_a_quiet_period() {
        let mut events: Vec<_> = (1..300).map(|tick| (tick * 200, tick * 200 + 30_000, Need::None)).collect();
        events.push((100_000, BUSY, Need::None));
        assert_eq!(pushes(&events), [200, 100_000]);
    }

    #[test]
    fn a_stream_that_opens_on_an_idle_route_says_nothing() {
        assert_eq!(pushes(&[(5_000, 4_000, Need::Pod)]), [0u64; 0]);
    }

    #[test]
    fn losing_a_starting_pod_does_not_wake_an_idle_route() {
        assert_eq!(pushes(&[(0, 1_000, Need::Starting), (6_000, 1_000, Need::Pod)]), [0]);
    }

    #[test]
    fn the_push_is_repeated_four_times_while_there_is_no_pod() {
        assert_eq!(pushes(&[(0, BUSY, Need::None), (1, BUSY, Need::Pod)]), [0, 201, 1_001, 3_001, 10_001]);
    }

    #[test]
    fn repeats_stop_once_a_pod_is_starting_or_demand_has_gone() {
        assert_eq!(pushes(&[(0, BUSY, Need::Pod), (500, BUSY, Need::Starting)]), [0, 200]);
        assert_eq!(pushes(&[(0, 2_000, Need::Pod)]), [0, 200, 1_000]);
    }

    #[test]
    fn an_active_route_that_loses_its_pods_is_pushed_again() {
        let events = [
            (0, BUSY, Need::None),
            (5_000, BUSY, Need::Starting),
            (5_500, BUSY, Need::Pod),
            (5_600, BUSY, Need::None),
        ];
        assert_eq!(pushes(&events), [0, 5_000, 5_500]);
    }
}
