//! The columns of `rouse status`.

use rouse_diagnosis::overview::{DescribeWake, RouteState};

/// Returns each column's heading, and the row's value for it.
pub(super) fn cells(row: &RouteState, shows_namespace: bool) -> Vec<(&'static str, String)> {
    let traffic = row.traffic.as_ref();
    let wake = row.last_wake.as_ref();
    let cells = [
        ("NAMESPACE", Some(row.namespace.to_string())),
        ("NAME", Some(row.name.to_string())),
        ("STATE", row.state.map(|state| state.to_string())),
        ("REPLICAS", row.state.map(|_| row.replicas.to_string())),
        ("HELD", traffic.map(|traffic| traffic.held.to_string())),
        ("IN-FLIGHT", traffic.map(|traffic| traffic.in_flight.to_string())),
        ("RATE", traffic.map(|traffic| format!("{}/s", traffic.requests_per_second))),
        ("PROBLEM", row.problem.clone()),
        ("LAST-WAKE", wake.map(|wake| wake.age())),
        ("TOOK", wake.map(|wake| wake.took())),
        ("CAUSE", wake.map(|wake| wake.cause())),
    ];
    let shown = cells.into_iter().skip(usize::from(!shows_namespace));
    shown.map(|(heading, cell)| (heading, cell.unwrap_or_else(|| "-".into()))).collect()
}
