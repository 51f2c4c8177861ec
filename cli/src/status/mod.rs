//! `rouse status`: prints a row for each route.

mod columns;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use rouse_diagnosis::overview::RouteState;

use crate::{
    output::{Format, print, printable},
    site::Site,
    table::Table,
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// With `watch`, a row is printed again whenever it changes.
pub(crate) async fn show(mut site: Site, watch: bool, format: Format) -> Result<()> {
    if format == Format::Text && site.states().await?.is_empty() {
        let place = site.namespace.as_ref().map_or(String::new(), |name| format!(" in namespace {name}"));
        eprintln!("No routes found{place}.");
    }
    let mut table = Table::default();
    let mut shown = BTreeMap::<_, RouteState>::new();
    let mut last_warning = None;
    loop {
        let (mut states, warning) = site.states_with_traffic().await?;
        if let Some(cause) = warning.as_ref().filter(|_| warning != last_warning) {
            eprintln!("warning: traffic is not shown: {}", printable(cause));
        }
        for traffic in states.iter_mut().filter_map(|state| state.traffic.as_mut()) {
            traffic.requests_per_second = (traffic.requests_per_second * 100.0).round() / 100.0;
        }
        let rows = BTreeMap::from_iter(states.into_iter().map(|row| ((row.key(), row.kind.clone()), row)));
        let changed = rows.iter().filter(|(id, row)| shown.get(*id) != Some(row)).map(|(_, row)| row.clone());
        let deleted = shown.iter().filter(|(id, _)| !rows.contains_key(id));
        let deleted = deleted.map(|(_, row)| RouteState {
            state: None,
            problem: Some("Deleted".into()),
            ..row.clone()
        });
        let updates: Vec<_> = changed.chain(deleted).collect();
        let text = match format {
            Format::Text => {
                table.lines(updates.iter().map(|row| columns::cells(row, site.namespace.is_none())).collect())
            }
            Format::Json if watch => {
                updates.iter().map(|row| format!("{}\n", serde_json::json!(row))).collect()
            }
            Format::Json => format!("{:#}\n", serde_json::json!({ "routes": updates })),
        };
        if !print(&text)? || !watch {
            return Ok(());
        }
        shown = rows;
        last_warning = warning;
        site.follow_for(WATCH_INTERVAL).await;
    }
}
