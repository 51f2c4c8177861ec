//! Durations in Go's syntax, which manifests and environment variables use.

use std::time::Duration;

/// Go stores a duration as signed 64-bit nanoseconds. Staying within that range also keeps
/// `Instant + Duration` from overflowing.
const LONGEST: Duration = Duration::from_nanos(i64::MAX as u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a duration; write one like 500ms, 30s or 1h30m (the largest unit is h)")]
    Syntax(String),
    #[error("{0:?} is longer than the limit of 292 years")]
    TooLong(String),
}

/// Parses a duration. A negative duration reads as zero, which every setting takes to mean "none".
pub fn parse(text: &str) -> Result<Duration, Error> {
    // kube reads a lone sign and an empty string as zero; Go refuses both.
    let has_digit = text.bytes().any(|byte| byte.is_ascii_digit());
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|_| has_digit);
    let parsed = parsed.ok_or_else(|| Error::Syntax(text.to_owned()))?;
    match Duration::from(parsed) {
        _ if parsed.is_negative() => Ok(Duration::ZERO),
        duration if duration > LONGEST => Err(Error::TooLong(text.to_owned())),
        duration => Ok(duration),
    }
}

/// Turns the zero that switches a limit off into `None`.
pub fn positive(duration: Duration) -> Option<Duration> {
    (!duration.is_zero()).then_some(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_syntax() {
        for (text, millis) in [("0", 0), ("500ms", 500), ("1m30s", 90_000), ("1.5h", 5_400_000), ("-3s", 0)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in ["", "-", "30", "1d", "1 s", "s", "1h-5m"] {
            assert_eq!(parse(text), Err(Error::Syntax(text.to_owned())));
        }
        assert!(matches!(parse("9999999h"), Err(Error::TooLong(_))));
    }
}
