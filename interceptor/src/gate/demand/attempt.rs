//! Decides when a wake has ended, and how. Times are ages of the wake.

use std::time::Duration;

use rouse_api::crd::WakeFailure;

use crate::{gate::endpoints::Availability, limits::CONNECT_PATIENCE};

/// A wake ends after this long in any case, so that a start that never ends is recorded too.
const LONGEST_WAKE: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub(super) age: Duration,
    pub(super) availability: Availability,
    /// A pod was listed as ready at this age, even if it has gone again since.
    pub(super) turned_ready: Option<Duration>,
    /// A listed pod has taken a connection.
    pub(super) has_connected: bool,
    pub(super) has_requests: bool,
    /// Requests are held, or have recently gone without a pod.
    pub(super) is_wanted: bool,
}

/// An attempt remembers what has been seen of one wake so far.
#[derive(Default)]
pub(super) struct Attempt {
    has_seen_a_pod: bool,
    refusing_since: Option<Duration>,
}

impl Attempt {
    /// Returns how long the start took, or why it failed, once the wake has ended.
    pub(super) fn observe(
        &mut self,
        now: Observation,
        timeout: Duration,
    ) -> Option<Result<Duration, WakeFailure>> {
        self.has_seen_a_pod |= now.availability != Availability::Absent;
        let failure = match self.refusing_since {
            Some(_) => WakeFailure::Refused,
            None if self.has_seen_a_pod => WakeFailure::NotReady,
            None => WakeFailure::NoPod,
        };
        let has_failed = match (now.availability, now.turned_ready) {
            (Availability::Refusing, _) => {
                now.age - *self.refusing_since.get_or_insert(now.age) >= CONNECT_PATIENCE
            }
            // Being listed is no proof while a request is about to try the pod.
            (Availability::Ready, _) if now.has_requests && !now.has_connected => false,
            (Availability::Ready, _) if self.refusing_since.is_some() => return Some(Ok(now.age)),
            (_, Some(turned_ready)) if self.refusing_since.is_none() => return Some(Ok(turned_ready)),
            (Availability::Absent, _) => !now.is_wanted && (self.has_seen_a_pod || now.age >= timeout),
            _ => false,
        };
        (has_failed || now.age >= LONGEST_WAKE).then_some(Err(failure))
    }
}

#[cfg(test)]
mod tests {
    use Availability::{Absent, Ready, Refusing, Starting};

    use super::*;

    /// Plays `(second, availability, whether a request waits)`, and returns when and how the wake ended.
    fn play(samples: &[(u64, Availability, bool)]) -> Option<(u64, Result<u64, WakeFailure>)> {
        let mut attempt = Attempt::default();
        let mut turned_ready = None;
        samples.iter().find_map(|&(second, availability, waits)| {
            let age = Duration::from_secs(second);
            if matches!(availability, Ready | Refusing) {
                turned_ready.get_or_insert(age);
            }
            let now = Observation {
                age,
                availability,
                turned_ready,
                has_connected: availability == Ready && !waits,
                has_requests: waits,
                is_wanted: waits,
            };
            Some((second, attempt.observe(now, Duration::from_secs(600))?.map(|took| took.as_secs())))
        })
    }

    #[test]
    fn a_wake_ends_when_its_attempt_does() {
        let slow = [(0, Absent, true), (300, Absent, false), (400, Starting, false), (420, Ready, false)];
        assert_eq!(play(&slow), Some((420, Ok(420))));
        assert_eq!(play(&[(1, Starting, true), (15, Absent, false)]), Some((15, Err(WakeFailure::NotReady))));
        assert_eq!(play(&[(1, Starting, true), (15, Absent, true), (20, Starting, true)]), None);
        assert_eq!(play(&[(599, Absent, false), (600, Absent, false)]), Some((600, Err(WakeFailure::NoPod))));
        assert_eq!(
            play(&[(1, Starting, true), (900, Starting, true)]),
            Some((900, Err(WakeFailure::NotReady)))
        );
    }

    #[test]
    fn a_pod_that_is_ready_but_takes_no_connection_has_not_started() {
        let refusing = [(7, Ready, true), (8, Refusing, true)];
        assert_eq!(play(&refusing), None);
        assert_eq!(
            play(&[&refusing[..], &[(68, Refusing, false)]].concat()),
            Some((68, Err(WakeFailure::Refused)))
        );
        assert_eq!(play(&[&refusing[..], &[(11, Ready, false)]].concat()), Some((11, Ok(11))));
    }
}
