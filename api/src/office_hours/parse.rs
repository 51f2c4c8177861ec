//! Reads office hours as people type them.

use std::{ops::Range, str::FromStr};

use jiff::tz::TimeZone;

use super::{OfficeHours, Shift};

const MAX_BYTES: usize = 256;
const MINUTES_PER_DAY: i64 = 24 * 60;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(r#"{0}; write office hours like "Mon-Fri 08:00-18:00 Europe/Berlin""#)]
pub struct InvalidHours(String);

impl FromStr for OfficeHours {
    type Err = InvalidHours;

    fn from_str(text: &str) -> Result<Self, InvalidHours> {
        parse(text).map_err(InvalidHours)
    }
}

fn parse(text: &str) -> Result<OfficeHours, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    // Word processors turn a hyphen into a dash, and people put spaces around it.
    let joined = Vec::from_iter(text.split(['-', '–', '—']).map(str::trim)).join("-");
    let is_separator = |character: char| character.is_whitespace() || character == ',' || character == ';';
    let words = Vec::from_iter(joined.split(is_separator).filter(|word| !word.is_empty()));
    let (zone, words) = words.split_last().ok_or("it is empty")?;
    if is_times(zone) || days(zone).is_ok() {
        return Err("it does not end in a time zone".into());
    }

    let mut shifts = Vec::new();
    // These days have been named since the last range of times.
    let mut named = None::<[bool; 7]>;
    for word in words {
        if is_times(word) {
            let earlier = shifts.last().map(|shift: &Shift| shift.days);
            shifts.push(Shift { days: named.take().or(earlier).unwrap_or([true; 7]), minutes: times(word)? });
        } else {
            let named = named.get_or_insert_default();
            days(word)?.for_each(|day| named[day] = true);
        }
    }
    if named.is_some() || shifts.is_empty() {
        return Err("a range of times has to follow the days".into());
    }
    let known = TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown());
    let zone = known.ok_or_else(|| format!("{zone:?} is not a time zone"))?;
    Ok(OfficeHours { text: text.trim().into(), zone, shifts })
}

fn is_times(word: &str) -> bool {
    word.starts_with(|character: char| character.is_ascii_digit())
}

/// Reads a day or a range of days, which may wrap around the weekend.
fn days(word: &str) -> Result<impl Iterator<Item = usize>, String> {
    let day = |name: &str| {
        let start = name.to_lowercase();
        let found = DAYS.iter().position(|day| start.len() >= 3 && day.starts_with(&start));
        found.ok_or_else(|| format!("{name:?} is not a day of the week"))
    };
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    let first = day(first)?;
    let last = day(last)?;
    let last = if last < first { last + DAYS.len() } else { last };
    Ok((first..=last).map(|day| day % DAYS.len()))
}

fn times(word: &str) -> Result<Range<i64>, String> {
    // `9-5` is refused, because it would be read as a range over midnight.
    let minutes = |time: &str| {
        let (hours, minutes) = time.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
        let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
        let total = i64::from(hours.parse::<u8>().ok()?) * 60 + i64::from(minutes);
        (total <= MINUTES_PER_DAY).then_some(total)
    };
    let range = word.split_once('-').and_then(|(start, end)| minutes(start).zip(minutes(end)));
    match range.filter(|(start, _)| *start < MINUTES_PER_DAY) {
        None => Err(format!("{word:?} is not a range of times on the 24-hour clock")),
        Some((start, end)) if start == end => {
            Err(format!("{word:?} is empty, and a whole day is 00:00-24:00"))
        }
        Some((start, end))
            if end < start && end >= 60 && word.rsplit('-').next().is_some_and(|end| end.len() < 5) =>
        {
            Err(format!("{word:?} would end the next morning. If that is meant, give its end a leading zero"))
        }
        Some((start, end)) if end < start => Ok(start..end + MINUTES_PER_DAY),
        Some((start, end)) => Ok(start..end),
    }
}
