//! `rouse savings`: reads the records that the leading scaler keeps, and prints their sums.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams};
use rouse_diagnosis::savings::{Day, LABEL, Line, Report, Since, Totals};

use crate::{cluster::Cluster, output::printable, table::Table};

/// This needs only the API server, so it works while no part of Rouse runs.
pub(crate) async fn read(cluster: &Cluster, since: Since) -> Result<Totals> {
    let labelled = ListParams::default().labels(LABEL);
    let maps = cluster.list_typed::<ConfigMap>(cluster.rouse_namespace.as_deref(), labelled).await;
    let maps = maps.context(
        "cannot read the records, which are ConfigMaps in Rouse's namespace; try --rouse-namespace",
    )?;
    ensure!(
        !maps.is_empty(),
        "nothing has been counted yet. That takes a minute, an app and the chart's scaler.savings.enabled"
    );
    // Anyone can give a ConfigMap of their own this label.
    let namespaces = Vec::from_iter(BTreeSet::from_iter(maps.iter().filter_map(ResourceExt::namespace)));
    if namespaces.len() > 1 {
        bail!(
            "there are records in the namespaces {}. Name Rouse's with --rouse-namespace",
            namespaces.join(", ")
        );
    }
    let mut days = Vec::new();
    for map in maps {
        let name = map.name_any();
        match Day::from_data(&map.data.unwrap_or_default()) {
            Ok(day) => days.extend((day.date >= since.0).then_some(day)),
            Err(cause) => eprintln!("warning: ConfigMap {name} is left out: {}", printable(&cause)),
        }
    }
    days.sort_by_key(|day| day.date);
    let mut totals = Totals::default();
    days.into_iter().for_each(|day| totals.add(day));
    Ok(totals)
}

pub(crate) fn to_text(report: &Report) -> String {
    if report.apps.is_empty() {
        return format!("No app has been counted here since {}.\n", report.since);
    }
    let prices = report.prices.as_ref();
    let row = |heading, label, cells| [vec![(heading, label)], cells].concat();
    let rows = |heading, lines: &[Line]| {
        Vec::from_iter(lines.iter().map(|line| row(heading, line.label(), line.figures.cells(prices))))
    };
    let mut namespaces = rows("Namespace", &report.namespaces);
    if namespaces.len() > 1 {
        namespaces.push(row("Namespace", "(all)".into(), report.total.cells(prices)));
    }
    let awake = report.apps.iter().filter_map(|app| {
        Some(vec![("Never sleeps", app.label()), ("Kept awake by", app.kept_awake_by.clone()?)])
    });
    let tables =
        [rows("App", &report.apps), namespaces, awake.collect()].map(|rows| Table::default().lines(rows));
    let tables = Vec::from_iter(tables.into_iter().filter(|table| !table.is_empty())).join("\n");
    format!("{tables}\n{}\n{}.\n", report.period(), report.method.trim_end_matches('.').replace(". ", ".\n"))
}
