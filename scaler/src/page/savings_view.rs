//! Renders what sleeping has saved. Every replica reads that from the records, so all show the same.

use std::time::Duration;

use jiff::Timestamp;
use rouse_diagnosis::savings::{Line, Report, Since, Totals};
use rouse_platform::{describe, html::escape};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::document::{Query, link, number};
use crate::records::{self, Records};

const PERIODS: [(&str, &str); 4] =
    [("0d", "Today"), ("7d", "7 days"), ("30d", "30 days"), ("90d", "90 days")];
const DEFAULT_PERIOD: &str = "30d";
/// An open page asks every two seconds, and the records are read no more often than this.
const CACHE_TIME: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_ROWS: usize = 100;

pub(super) struct Savings {
    records: Records,
    /// The lock is held while the records are read, so that several readers cause one read.
    cache: Mutex<Option<(Since, Instant, Totals)>>,
}

impl Savings {
    pub(super) fn new(records: Records) -> Self {
        Self { records, cache: Mutex::default() }
    }

    pub(super) async fn render(&self, query: &Query) -> String {
        let period = Some(query.get("since")).filter(|text| !text.is_empty()).unwrap_or(DEFAULT_PERIOD);
        let namespace = query.get("namespace");
        let tab = |(since, label)| {
            link("savings", &[("since", since), ("namespace", namespace)], label, since == period)
        };
        let content = match self.report(period, Some(namespace).filter(|name| !name.is_empty())).await {
            Ok(report) if report.apps.is_empty() => {
                r#"<p class="empty">Nothing has been counted yet.</p>"#.into()
            }
            Ok(report) => sections(&report, period),
            Err(cause) => format!(r#"<p class="notice">The savings cannot be shown: {}</p>"#, escape(&cause)),
        };
        format!("<nav>{}</nav>{content}", PERIODS.map(tab).concat())
    }

    async fn report(&self, period: &str, namespace: Option<&str>) -> Result<Report, String> {
        let since = Since::parse(period, Timestamp::now())?;
        let mut cache = self.cache.lock().await;
        let (_, _, totals) =
            match cache.take().filter(|(cached, at, _)| *cached == since && at.elapsed() < CACHE_TIME) {
                Some(fresh) => cache.insert(fresh),
                None => {
                    let read = timeout(READ_TIMEOUT, self.read(since))
                        .await
                        .map_err(|_| "the API server is too slow")?;
                    cache.insert((since, Instant::now(), read.map_err(|error| describe(&error))?))
                }
            };
        Ok(totals.report(namespace, None))
    }

    async fn read(&self, since: Since) -> Result<Totals, records::Error> {
        let mut totals = Totals::new(since);
        for date in since.dates(Timestamp::now()) {
            if let Some(day) = self.records.read(date).await?.day {
                totals.add(day);
            }
        }
        Ok(totals)
    }
}

fn sections(report: &Report, period: &str) -> String {
    let cells = report.total.cells(report.prices.as_ref()).into_iter();
    let total: String =
        cells.map(|(heading, cell)| format!("<div><dt>{heading}<dd>{}</div>", escape(&cell))).collect();
    let namespace_link = |line: &Line| {
        link("savings", &[("since", period), ("namespace", &line.namespace)], &escape(&line.namespace), false)
    };
    let namespaces = table(report, "Namespace", &report.namespaces, namespace_link);
    let apps = table(report, "App", &report.apps, |line| escape(&line.label()));
    let awake = report.apps.iter().filter_map(|app| Some((app.label(), app.kept_awake_by.as_ref()?)));
    let awake = awake
        .take(MAX_ROWS)
        .map(|(app, cause)| format!("<div><dt>{}<dd>Kept awake by {}</div>", escape(&app), escape(cause)));
    let awake = String::from_iter(awake);
    let awake = if awake.is_empty() {
        awake
    } else {
        format!(r#"<h2>Apps that never sleep</h2><dl id="awake" class="sheet">{awake}</dl>"#)
    };
    let period = report.period();
    let method = report.method;
    format!(
        r#"<dl id="total" class="sheet">{total}</dl>{awake}<h2>By namespace</h2>{namespaces}<h2>By app</h2>{apps}<footer><small>{period} {method} Each list has at most {MAX_ROWS} rows, and <code>rouse savings</code> has all.</small></footer>"#
    )
}

/// `label` returns HTML.
fn table(report: &Report, heading: &str, lines: &[Line], label: impl Fn(&Line) -> String) -> String {
    let prices = report.prices.as_ref();
    let headings =
        report.total.cells(prices).into_iter().map(|(heading, _)| format!(r#"<th class="number">{heading}"#));
    let rows = lines.iter().take(MAX_ROWS).map(|line| {
        let cells = line.figures.cells(prices).into_iter().map(|(heading, cell)| number(heading, &cell));
        format!(r#"<tr><th scope="row">{}{}"#, label(line), String::from_iter(cells))
    });
    let id = heading.to_lowercase();
    let headings = String::from_iter(headings);
    let rows = String::from_iter(rows);
    format!(
        r#"<div class="sheet"><table id="{id}s"><thead><tr><th>{heading}{headings}</thead><tbody>{rows}</tbody></table></div>"#
    )
}
