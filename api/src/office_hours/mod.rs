//! The hours of the week in which an app stays awake, such as `Mon-Fri 08:00-18:00 Europe/Berlin`.

mod parse;

use std::ops::Range;

use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, DateTime, Time},
    tz::{AmbiguousOffset, TimeZone},
};
pub use parse::InvalidHours;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{text}")]
pub struct OfficeHours {
    text: String,
    zone: TimeZone,
    shifts: Vec<Shift>,
}

/// One range of times, on some days of the week.
#[derive(Clone, Debug, PartialEq)]
struct Shift {
    /// The days on which it begins, from Monday on.
    days: [bool; 7],
    /// The minutes since midnight. The end of a range over midnight is past the 1,440 of a day.
    minutes: Range<i64>,
}

impl OfficeHours {
    /// Returns when the hours that include `now` began, or `None` outside the hours.
    pub fn open_since(&self, now: Timestamp) -> Option<Timestamp> {
        self.periods(now, 2).filter(|period| period.contains(&now)).map(|period| period.start).max()
    }

    /// Returns the next time at which a range begins or ends.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        self.periods(now, 9).flat_map(|period| [period.start, period.end]).filter(|time| *time > now).min()
    }

    /// Returns the periods that begin on so many days from yesterday on, since yesterday's may last into today.
    fn periods(&self, now: Timestamp, days: usize) -> impl Iterator<Item = Range<Timestamp>> {
        let yesterday = self.zone.to_datetime(now).date().saturating_sub(1.day());
        yesterday.series(1.day()).take(days).flat_map(move |date| {
            let weekday = date.weekday().to_monday_zero_offset().unsigned_abs();
            let shifts = self.shifts.iter().filter(move |shift| shift.days[usize::from(weekday)]);
            shifts.filter_map(move |shift| self.period(date, shift))
        })
    }

    /// A time that the clocks show twice is taken so that the period is longest.
    fn period(&self, date: Date, shift: &Shift) -> Option<Range<Timestamp>> {
        let midnight = date.to_datetime(Time::midnight());
        let at = |minutes| self.instants(midnight.checked_add(SignedDuration::from_mins(minutes)).ok()?);
        let [start, _] = at(shift.minutes.start)?;
        let [_, end] = at(shift.minutes.end)?;
        Some(start..end)
    }

    /// Returns the first and the last instant at which the clocks show `time`, or at which they jump over it.
    fn instants(&self, time: DateTime) -> Option<[Timestamp; 2]> {
        let ambiguous = self.zone.to_ambiguous_timestamp(time);
        let earlier = ambiguous.earlier().ok()?;
        match ambiguous.offset() {
            AmbiguousOffset::Gap { .. } => Some([self.zone.following(earlier).next()?.timestamp(); 2]),
            _ => Some([earlier, ambiguous.later().ok()?]),
        }
    }
}

#[cfg(test)]
mod tests;
