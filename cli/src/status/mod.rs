//! `rouse status`: prints a row for each route. A scaler gives the traffic, and the API server the rest.

mod routes;
mod row;
mod table;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use routes::Routes;
use row::Row;
use table::Table;

use crate::{
    cluster::Cluster,
    output::{Format, print, printable},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// With `watch`, a row is printed again whenever it changes.
pub(crate) async fn show(
    cluster: &Cluster,
    namespace: Option<&str>,
    watch: bool,
    format: Format,
) -> Result<()> {
    let mut routes = Routes::load(cluster, namespace).await?;
    if routes.is_empty() && format == Format::Text {
        let place = namespace.map_or(String::new(), |name| format!(" in namespace {name}"));
        eprintln!("No routes found{place}.");
    }
    let mut table = Table::new(namespace.is_none());
    let mut shown = BTreeMap::<_, Row>::new();
    let mut last_warning = None;
    loop {
        let traffic =
            if routes.is_empty() { Ok(Default::default()) } else { cluster.traffic(namespace).await };
        let warning = traffic.as_ref().err().map(|error| rouse_platform::describe(&**error));
        if let Some(cause) = warning.as_ref().filter(|_| warning != last_warning) {
            eprintln!("warning: traffic is not shown: {}", printable(cause));
        }
        let rows = routes.rows(&traffic.unwrap_or_default());
        let changed = rows.iter().filter(|(id, row)| shown.get(*id) != Some(row)).map(|(_, row)| row.clone());
        let deleted = shown.iter().filter(|(id, _)| !rows.contains_key(id));
        let deleted =
            deleted.map(|(_, row)| Row { state: None, problem: Some("Deleted".into()), ..row.clone() });
        let updates: Vec<_> = changed.chain(deleted).collect();
        let text = match format {
            Format::Text => table.lines(&updates),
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
        let _ = tokio::time::timeout(WATCH_INTERVAL, routes.follow_until(|_| false)).await;
    }
}
