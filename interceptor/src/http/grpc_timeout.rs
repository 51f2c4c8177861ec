//! gRPC's `grpc-timeout` header, which says how long the caller will still wait.

use std::time::Duration;

use http::{HeaderName, HeaderValue};

pub(super) const NAME: HeaderName = HeaderName::from_static("grpc-timeout");

/// A value has at most eight digits.
const MAX_VALUE: u128 = 99_999_999;
/// Each unit has its length in nanoseconds.
const UNITS: [(u8, u128); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];

/// Returns what is left of a timeout after `elapsed`, or `None` if the timeout cannot be read. One that has run out
/// becomes a nanosecond, because a timeout has to be positive, and so the pod refuses the call in its own way.
pub(super) fn shorten(timeout: &[u8], elapsed: Duration) -> Option<HeaderValue> {
    let (unit, digits) = timeout.split_last()?;
    let value: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let (_, unit_nanos) = UNITS.iter().find(|(name, _)| name == unit)?;
    let left = (u128::from(value) * unit_nanos).saturating_sub(elapsed.as_nanos()).max(1);
    let (name, nanos) = UNITS.into_iter().find(|(_, nanos)| left / nanos <= MAX_VALUE)?;
    format!("{}{}", left / nanos, char::from(name)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_loses_the_time_that_has_passed_and_keeps_to_eight_digits() {
        for (timeout, expected) in [
            ("10S", Some("6000000u")),
            ("4001m", Some("1000000n")),
            ("1H", Some("3596000m")),
            ("99999999H", Some("99999998H")),
            ("3S", Some("1n")),
            ("10s", None),
            ("S", None),
            ("", None),
        ] {
            let left = shorten(timeout.as_bytes(), Duration::from_secs(4));
            assert_eq!(left, expected.map(HeaderValue::from_static), "{timeout}");
        }
    }
}
