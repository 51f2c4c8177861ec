//! Sums days into figures for each app and each namespace, for `rouse savings` and the live page.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use jiff::{Timestamp, civil::Date};
use rouse_api::ObjectKey;
use serde::Serialize;

use super::{Day, Prices, Since, Tally};
use crate::overview::roughly;

pub const METHOD: &str = "An app is asleep while its workload has zero replicas. The hours are that time, multiplied by \
    what its pod template requests and by the replicas that it had before it first slept. A wait lasts from a wake's \
    first request until a pod is ready. Time in which no scaler was counting is left out. Requests become money only \
    where the cluster then runs fewer nodes.";

/// An app that has been seen for less than this may only be new.
const MIN_AWAKE_SECONDS: u64 = 3_600;
const SECONDS_PER_HOUR: f64 = 3_600.0;

/// Takes days one at a time, so that they need not all be in memory.
pub struct Totals {
    since: Since,
    apps: BTreeMap<ObjectKey, App>,
    counted_until: Option<Timestamp>,
    first_date: Option<Date>,
    last_date: Option<Date>,
    prices: Option<Prices>,
}

#[derive(Default)]
struct App {
    tally: Tally,
    last_counted: Option<Date>,
    last_slept: Option<Date>,
    /// This includes yesterday even if the report does not.
    seen_seconds: u64,
    kept_awake_by: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// This is later than was asked for if the records begin later.
    pub since: Date,
    pub counted_until: Option<Timestamp>,
    pub method: &'static str,
    pub prices: Option<Prices>,
    pub total: Figures,
    /// Both lists have those that saved most first.
    pub namespaces: Vec<Line>,
    pub apps: Vec<Line>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub namespace: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    #[serde(flatten)]
    pub figures: Figures,
    /// This is set for an app that has slept neither today nor yesterday.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_awake_by: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub observed_hours: f64,
    pub asleep_hours: f64,
    pub cpu_core_hours: f64,
    pub memory_gib_hours: f64,
    pub gpu_hours: f64,
    pub wakes: u64,
    pub failed_wakes: u64,
    pub mean_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
    pub money: Option<f64>,
}

impl Totals {
    pub fn new(since: Since) -> Self {
        Self {
            since,
            apps: BTreeMap::new(),
            counted_until: None,
            first_date: None,
            last_date: None,
            prices: None,
        }
    }

    /// Days must come in order of date. Of two installs' records of one day, an app counts only in the first.
    pub fn add(&mut self, day: Day) {
        self.counted_until = self.counted_until.max(Some(day.counted_until));
        self.first_date.get_or_insert(day.date);
        self.last_date = Some(day.date);
        self.prices = day.prices;
        for (key, entry) in day.apps {
            let app = self.apps.entry(key).or_default();
            if app.last_counted.replace(day.date) != Some(day.date) {
                if day.date >= self.since.0 {
                    app.tally.add(&entry.tally);
                }
                app.seen_seconds = app.seen_seconds.saturating_add(entry.tally.observed_seconds);
                app.last_slept = app.last_slept.max((entry.tally.asleep_seconds > 0).then_some(day.date));
                app.kept_awake_by = entry.kept_awake_by;
            }
        }
    }

    /// Without `prices`, those that the install last had apply.
    pub fn report(&self, namespace: Option<&str>, prices: Option<Prices>) -> Report {
        let prices = prices.or(self.prices.clone());
        let figures = |tally: &Tally| Figures::new(tally, prices.as_ref());
        let yesterday = self.last_date.and_then(|date| date.yesterday().ok());
        let mut apps = Vec::from_iter(
            self.apps.iter().filter(|(key, _)| namespace.is_none_or(|it| *it == *key.namespace)),
        );
        apps.retain(|(_, app)| app.last_counted >= Some(self.since.0));
        let mut total = Tally::default();
        let mut namespaces = BTreeMap::<_, Tally>::new();
        for (key, app) in &apps {
            total.add(&app.tally);
            namespaces.entry(key.namespace.clone()).or_default().add(&app.tally);
        }
        let rank = |tally: &Tally| {
            let cents = figures(tally).money.map(|money| (money * 100.0) as u64);
            Reverse((cents, tally.gpu_seconds, tally.millicore_seconds, tally.asleep_seconds))
        };
        let mut namespaces = Vec::from_iter(namespaces);
        namespaces.sort_by_cached_key(|(_, tally)| rank(tally));
        apps.sort_by_cached_key(|(_, app)| rank(&app.tally));
        let app_line = |(key, app): (&ObjectKey, &App)| {
            let never_sleeps = app.last_counted == self.last_date
                && app.last_slept < yesterday
                && app.seen_seconds >= MIN_AWAKE_SECONDS;
            Line {
                namespace: key.namespace.clone(),
                name: Some(key.name.clone()),
                figures: figures(&app.tally),
                kept_awake_by: Some(app.kept_awake_by.clone())
                    .filter(|cause| never_sleeps && !cause.is_empty()),
            }
        };
        let namespace_line = |(namespace, tally)| Line {
            namespace,
            name: None,
            figures: figures(&tally),
            kept_awake_by: None,
        };
        Report {
            since: self.since.0.max(self.first_date.unwrap_or(Date::MIN)),
            counted_until: self.counted_until,
            method: METHOD,
            total: figures(&total),
            namespaces: namespaces.into_iter().map(namespace_line).collect(),
            apps: apps.into_iter().map(app_line).collect(),
            prices,
        }
    }
}

impl Report {
    /// Returns a sentence that says which time the figures cover.
    pub fn period(&self) -> String {
        let until =
            self.counted_until.map_or(String::new(), |time| format!(" until {}", time.strftime("%F %R")));
        format!("From {}{until} UTC.", self.since)
    }

    /// Returns a row for each app, so that a spreadsheet can sum any column of hours.
    pub fn to_csv(&self) -> csv::Result<String> {
        let mut rows = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
        let header = "namespace name observedHours asleepHours cpuCoreHours memoryGibHours gpuHours wakes failedWakes \
                      meanWaitSeconds longestWaitSeconds money keptAwakeBy";
        rows.write_record(header.split(' '))?;
        for Line { namespace, name, figures, kept_awake_by } in &self.apps {
            rows.serialize((namespace, name, figures, kept_awake_by))?;
        }
        rows.flush()?;
        Ok(String::from_utf8_lossy(rows.get_ref()).into_owned())
    }
}

impl Line {
    pub fn label(&self) -> String {
        self.name.as_ref().map_or(self.namespace.to_string(), |name| format!("{}/{name}", self.namespace))
    }
}

impl Figures {
    fn new(tally: &Tally, prices: Option<&Prices>) -> Self {
        let rounded = |value: f64| (value * 1e4).round() / 1e4;
        let hours = |seconds: u64| seconds as f64 / SECONDS_PER_HOUR;
        let cpu = hours(tally.millicore_seconds) / 1_000.0;
        let memory = hours(tally.mebibyte_seconds) / 1_024.0;
        let gpu = hours(tally.gpu_seconds);
        let wait = |millis: f64| (tally.waits > 0).then(|| millis.round() / 1e3);
        Self {
            observed_hours: rounded(hours(tally.observed_seconds)),
            asleep_hours: rounded(hours(tally.asleep_seconds)),
            cpu_core_hours: rounded(cpu),
            memory_gib_hours: rounded(memory),
            gpu_hours: rounded(gpu),
            wakes: tally.wakes,
            failed_wakes: tally.failed_wakes,
            mean_wait_seconds: wait(tally.waited_milliseconds as f64 / tally.waits as f64),
            longest_wait_seconds: wait(tally.longest_wait_milliseconds as f64),
            money: prices.map(|prices| rounded(cpu * prices.cpu + memory * prices.memory + gpu * prices.gpu)),
        }
    }

    /// Returns each column's heading, and its value as people read it.
    pub fn cells(&self, prices: Option<&Prices>) -> Vec<(&'static str, String)> {
        let hours = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
        let seconds = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.1}s"));
        let asleep = roughly(Duration::from_secs((self.asleep_hours * SECONDS_PER_HOUR).round() as u64));
        let share = 100.0 * self.asleep_hours / self.observed_hours.max(f64::MIN_POSITIVE);
        let failed =
            if self.failed_wakes > 0 { format!(" ({} failed)", self.failed_wakes) } else { String::new() };
        let mut cells = vec![
            ("Asleep", format!("{asleep} ({share:.0}%)")),
            ("Core-hours", hours(self.cpu_core_hours)),
            ("GiB-hours", hours(self.memory_gib_hours)),
            ("GPU-hours", hours(self.gpu_hours)),
            ("Wakes", format!("{}{failed}", self.wakes)),
            ("Mean wait", seconds(self.mean_wait_seconds)),
            ("Longest wait", seconds(self.longest_wait_seconds)),
        ];
        let money = self.money.zip(prices).map(|(money, prices)| format!("{money:.2} {}", prices.currency));
        cells.extend(money.map(|money| ("Saved", money.trim_end().to_owned())));
        cells
    }
}
