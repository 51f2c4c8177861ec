//! `rouse savings`: reads the records that the leading scaler keeps, and prints their sums.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRoleBinding};
use kube::{ResourceExt, api::ListParams};
use rouse_diagnosis::savings::{Day, LABEL, Line, Report, Since, Totals};

use crate::{
    cluster::{Cluster, SCALERS},
    output::printable,
    table::Table,
};

/// This needs only the API server, so it works while no part of Rouse runs.
pub(crate) async fn read(cluster: &Cluster, since: Since) -> Result<Totals> {
    let labelled = ListParams::default().labels(LABEL);
    let maps = cluster.list_typed::<ConfigMap>(cluster.rouse_namespace.as_deref(), labelled).await;
    let mut maps = maps.context(
        "cannot read the records, which are ConfigMaps in Rouse's namespace; try --rouse-namespace",
    )?;
    // Anyone can give a ConfigMap of their own this label.
    if cluster.rouse_namespace.is_none()
        && let Some(admin) = admin_namespaces(cluster).await
    {
        maps.retain(|map| map.namespace().is_some_and(|namespace| admin.contains(&namespace)));
    }
    ensure!(
        !maps.is_empty(),
        "nothing has been counted yet. That takes a minute, an app and the chart's scaler.savings.enabled"
    );
    let namespaces = Vec::from_iter(BTreeSet::from_iter(maps.iter().filter_map(ResourceExt::namespace)));
    if namespaces.len() > 1 {
        bail!(
            "there are records in the namespaces {}. Name Rouse's with --rouse-namespace",
            namespaces.join(", ")
        );
    }
    let dates = Vec::from_iter(since.dates(Timestamp::now()));
    let mut days = Vec::new();
    for map in maps {
        let name = map.name_any();
        match Day::from_data(&map.data.unwrap_or_default()) {
            Ok(day) => days.extend(dates.contains(&day.date).then_some(day)),
            Err(cause) => eprintln!("warning: ConfigMap {name} is left out: {}", printable(&cause)),
        }
    }
    days.sort_by_key(|day| day.date);
    let mut totals = Totals::new(since);
    days.into_iter().for_each(|day| totals.add(day));
    Ok(totals)
}

/// Returns the namespaces whose scalers have rights in the whole cluster, which no tenant can give itself. Returns `None`
/// if there are none, or the user may not look.
async fn admin_namespaces(cluster: &Cluster) -> Option<BTreeSet<String>> {
    let bindings =
        cluster.list_typed::<ClusterRoleBinding>(None, ListParams::default().labels(SCALERS)).await.ok()?;
    let subjects = bindings.into_iter().flat_map(|binding| binding.subjects).flatten();
    Some(BTreeSet::from_iter(subjects.filter_map(|subject| subject.namespace)))
        .filter(|found| !found.is_empty())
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
