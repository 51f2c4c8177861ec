//! One UTC day's figures for every app, as they are stored in a ConfigMap of the admin namespace.
//!
//! They are not in routes' statuses, because a preview's savings must outlast its namespace.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use jiff::{Timestamp, civil::Date, tz::Offset};
use rouse_api::{ObjectKey, records::Data};
use serde::{Deserialize, Serialize};

use super::Prices;

/// Every record has this label.
pub const LABEL: &str = "http.keda.sh/savings";
/// The records have this many names, which are used in turn. So the scaler needs no right to any other ConfigMap, and
/// nothing has to be deleted. The chart's Role lists the same names.
pub(super) const KEPT_DAYS: i64 = 91;

/// This leaves room for the rest of a ConfigMap within its limit of 1 MiB.
const MAX_BYTES: usize = 1_000_000;
/// This stands for all the apps of a namespace, or for all namespaces, in a record that had no room for each.
pub(super) const ALL: &str = "*";

pub fn utc_date(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub fn record_name(prefix: &str, date: Date) -> String {
    let days = date.duration_since(utc_date(Timestamp::UNIX_EPOCH)).as_hours() / 24;
    format!("{prefix}-{}", days.rem_euclid(KEPT_DAYS))
}

/// The order of these fields is that of a record's columns, so it must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Tally {
    pub observed_seconds: u64,
    pub asleep_seconds: u64,
    pub millicore_seconds: u64,
    pub mebibyte_seconds: u64,
    pub gpu_seconds: u64,
    pub wakes: u64,
    pub failed_wakes: u64,
    /// The number of wakes whose wait was measured.
    pub waits: u64,
    pub waited_milliseconds: u64,
    pub longest_wait_milliseconds: u64,
}

impl Tally {
    /// The sums saturate, since a tenant chooses what its pods request.
    pub fn add(&mut self, other: &Self) {
        *self = Self {
            observed_seconds: self.observed_seconds.saturating_add(other.observed_seconds),
            asleep_seconds: self.asleep_seconds.saturating_add(other.asleep_seconds),
            millicore_seconds: self.millicore_seconds.saturating_add(other.millicore_seconds),
            mebibyte_seconds: self.mebibyte_seconds.saturating_add(other.mebibyte_seconds),
            gpu_seconds: self.gpu_seconds.saturating_add(other.gpu_seconds),
            wakes: self.wakes.saturating_add(other.wakes),
            failed_wakes: self.failed_wakes.saturating_add(other.failed_wakes),
            waits: self.waits.saturating_add(other.waits),
            waited_milliseconds: self.waited_milliseconds.saturating_add(other.waited_milliseconds),
            longest_wait_milliseconds: self.longest_wait_milliseconds.max(other.longest_wait_milliseconds),
        };
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub tally: Tally,
    /// What kept the app awake when it was last counted. This is empty if it has slept that day, or is gone.
    pub kept_awake_by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Day {
    pub date: Date,
    /// No time before this is ever added again.
    pub counted_until: Timestamp,
    pub prices: Option<Prices>,
    pub apps: BTreeMap<ObjectKey, Entry>,
}

impl Day {
    pub fn empty(date: Date) -> Self {
        Self { date, counted_until: Timestamp::UNIX_EPOCH, prices: None, apps: BTreeMap::new() }
    }

    /// Adds the figures of a period. Returns false, and adds nothing, if some of that period is counted already, as
    /// after a write whose answer was lost, or while two scalers both took themselves for the leader.
    pub fn add(&mut self, period: Range<Timestamp>, apps: &BTreeMap<ObjectKey, Entry>) -> bool {
        if period.start < self.counted_until {
            return false;
        }
        self.counted_until = period.end;
        self.apps.values_mut().for_each(|entry| entry.kept_awake_by.clear());
        for (key, added) in apps {
            let entry = self.apps.entry(key.clone()).or_default();
            entry.tally.add(&added.tally);
            if entry.tally.asleep_seconds == 0 {
                entry.kept_awake_by.clone_from(&added.kept_awake_by);
            }
        }
        true
    }

    /// Returns whether a ConfigMap's data is of this date, and not of the earlier one that had the same name.
    pub fn is_of(date: Date, data: &Data) -> bool {
        data.get("date") == Some(&date.to_string())
    }

    pub fn from_data(data: &Data) -> Result<Self, String> {
        let field = |name: &str| data.get(name).ok_or_else(|| format!("it has no key {name}"));
        let mut rows = csv::ReaderBuilder::new().has_headers(false).from_reader(field("apps")?.as_bytes());
        let apps = rows.deserialize().map(|row| {
            let (namespace, name, tally, kept_awake_by): (String, String, _, _) = row?;
            Ok((ObjectKey::new(&namespace, &name), Entry { tally, kept_awake_by }))
        });
        Ok(Self {
            date: field("date")?.parse().map_err(|error| format!("date: {error}"))?,
            counted_until: field("countedUntil")?
                .parse()
                .map_err(|error| format!("countedUntil: {error}"))?,
            prices: data.get("prices").map(|text| text.parse()).transpose()?,
            apps: apps.collect::<csv::Result<_>>().map_err(|error| format!("apps: {error}"))?,
        })
    }

    pub fn into_data(mut self) -> csv::Result<Data> {
        let mut apps = self.encode_apps()?;
        while apps.len() > MAX_BYTES {
            let bytes_per_app = apps.len().div_ceil(self.apps.len());
            self.merge_apps((apps.len() - MAX_BYTES).div_ceil(bytes_per_app));
            apps = self.encode_apps()?;
        }
        let fields = [
            ("date", self.date.to_string()),
            ("countedUntil", self.counted_until.to_string()),
            ("apps", apps),
        ];
        let prices = self.prices.map(|prices| ("prices", prices.to_string()));
        Ok(fields.into_iter().chain(prices).map(|(name, value)| (name.into(), value)).collect())
    }

    fn encode_apps(&self) -> csv::Result<String> {
        let mut rows = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
        for (key, entry) in &self.apps {
            rows.serialize((&key.namespace, &key.name, entry.tally, &entry.kept_awake_by))?;
        }
        rows.flush()?;
        Ok(String::from_utf8_lossy(rows.get_ref()).into_owned())
    }

    /// Removes at least `excess` entries and keeps their sums. The namespaces with most apps give way first, so that one
    /// tenant cannot cost the others their detail.
    fn merge_apps(&mut self, mut excess: usize) {
        let mut counts = BTreeMap::<_, usize>::new();
        for key in self.apps.keys() {
            *counts.entry(key.namespace.clone()).or_default() += 1;
        }
        let mut largest = Vec::from_iter(counts.into_iter().filter(|(_, count)| *count > 1));
        largest.sort_by_key(|(_, count)| Reverse(*count));
        let mut merged = BTreeMap::new();
        for (namespace, count) in largest {
            if excess > 0 {
                excess = excess.saturating_sub(count - 1);
                merged.insert(namespace.clone(), ObjectKey::new(&namespace, ALL));
            }
        }
        let everything = ObjectKey::new(ALL, ALL);
        for (key, entry) in std::mem::take(&mut self.apps) {
            match merged.get(&key.namespace).or(merged.is_empty().then_some(&everything)) {
                Some(sum) => self.apps.entry(sum.clone()).or_default().tally.add(&entry.tally),
                None => _ = self.apps.insert(key, entry),
            }
        }
    }
}
