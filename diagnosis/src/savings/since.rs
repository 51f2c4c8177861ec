//! The first day of a report.

use std::time::Duration;

use jiff::{Timestamp, ToSpan, civil::Date};
use rouse_api::duration;

use super::day::{KEPT_DAYS, utc_date};

const DAY: Duration = Duration::from_secs(24 * 3_600);

/// A report covers whole UTC days, from this one to today.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Since(pub Date);

impl Since {
    /// Reads a date, or a time ago such as `30d`, `2w` or `12h`.
    pub fn parse(text: &str, now: Timestamp) -> Result<Self, String> {
        let text = text.trim();
        let days = |unit, each: u32| Some(DAY * each * text.strip_suffix(unit)?.parse::<u16>().ok()?.into());
        let ago =
            days('d', 1).or(days('w', 7)).or(duration::parse(text).ok().filter(|_| !text.starts_with('-')));
        let date = match ago {
            Some(ago) => now.checked_sub(ago).map_or(Date::MIN, utc_date),
            None => text
                .parse()
                .map_err(|_| format!("{text:?} is neither a time like 30d nor a date like 2026-03-01"))?,
        };
        let today = utc_date(now);
        let oldest = today.saturating_sub((KEPT_DAYS - 1).days());
        match date {
            _ if date < oldest => {
                Err(format!("figures are kept for {} days, which is since {oldest}", KEPT_DAYS - 1))
            }
            _ if date > today => Err(format!("{date} is in the future")),
            _ => Ok(Self(date)),
        }
    }

    /// Returns the dates whose records a report needs. Yesterday's always is, since it says which apps never sleep.
    pub fn dates(self, now: Timestamp) -> impl Iterator<Item = Date> {
        let today = utc_date(now);
        self.0.min(today.saturating_sub(1.day())).series(1.day()).take_while(move |date| *date <= today)
    }
}
