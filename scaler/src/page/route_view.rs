//! Renders one route's own view, in which nothing is cut short.

use rouse_api::{ObjectKey, crd::Wake};
use rouse_demand::KeptAwake;
use rouse_diagnosis::{overview::DescribeWake, wake_parts};
use rouse_platform::html::escape;

use super::{
    board::{Board, Row},
    document::link,
    routes_view::sparkline,
};

/// `name` has the form `NAMESPACE/NAME`.
pub(super) fn render(board: &Board, name: &str, has_savings: bool) -> String {
    let key = ObjectKey::parse(name);
    let heading = format!("<h2>{}</h2>", escape(name));
    let Some(row) = board.rows(|route| Some(&route.key) == key.as_ref()).pop() else {
        return format!(r#"{heading}<p class="empty">There is no such route.</p>"#);
    };
    let facts = facts(&row).into_iter().filter_map(|(term, text)| {
        let id = term.replace(' ', "-").to_lowercase();
        Some(format!(r#"<div id="{id}"><dt>{term}<dd>{}</div>"#, escape(&text?)))
    });
    let facts = String::from_iter(facts);
    let phase = row.phase;
    let traffic = sparkline(row.arrivals);
    let savings = has_savings.then(|| {
        link("savings", &[("namespace", &row.route.key.namespace)], "Its namespace's savings", false)
    });
    format!(
        r#"{heading}<dl class="sheet"><div id="state"><dt>State<dd class="state {phase}">{phase}</div>{facts}<div id="recent"><dt>Recent traffic<dd>{traffic}</div></dl><nav>{}</nav>"#,
        savings.unwrap_or_default()
    )
}

/// Returns each fact as plain text, or `None` where there is nothing to say.
fn facts(row: &Row<'_>) -> [(&'static str, Option<String>); 13] {
    let Row { route, pods, traffic, record, .. } = row;
    let request = |request: &Wake| format!("{} ago: {}", request.age(), request.cause());
    let hosts = Vec::from_iter(route.hosts().iter().map(ToString::to_string)).join(", ");
    let attached = if route.attach { ", which is attached" } else { "" };
    let kept_awake = row.kept_awake.map(|reason| match reason {
        KeptAwake::Until(until) => format!("By hand, until {until}"),
        KeptAwake::OfficeHours => "By its office hours".into(),
    });
    let load = traffic.as_ref().map(|it| {
        format!("{} held, {} in flight, {:.1} a second", it.held, it.in_flight, it.requests_per_second)
    });
    let last_wake = record.last_wake.as_deref();
    [
        ("Trouble", row.trouble()),
        ("Replicas", Some(pods.to_string())),
        ("Kind", Some(route.kind.to_string())),
        ("Service", Some(format!("{}{attached}", route.target.service.name))),
        ("Hosts", Some(hosts).filter(|hosts| !hosts.is_empty())),
        ("Office hours", route.awake.hours.as_ref().map(ToString::to_string)),
        ("Kept awake", kept_awake),
        ("Requests", load),
        ("Last request", record.last_request.as_deref().map(request)),
        ("Waking since", traffic.as_ref().and_then(|traffic| traffic.waking.as_ref()).map(request)),
        ("Last woken", last_wake.map(request)),
        ("That took", last_wake.map(DescribeWake::took)),
        ("Of that", last_wake.and_then(|wake| wake.parts.as_deref()).map(wake_parts::describe)),
    ]
}
