//! Renders the table of routes. Every piece of a user's text passes through `escape`.

use std::collections::VecDeque;

use rouse_api::crd::Wake;
use rouse_diagnosis::{
    overview::{DescribeWake, Phase, roughly},
    wake_parts,
};
use rouse_platform::html::escape;

use super::{
    board::{Board, POINTS, Row, TICK},
    document::{self, Query, UNKNOWN, number},
    filter::Search,
};

const ROWS_PER_PAGE: usize = 100;

/// The search text, phase and page number that the reader has chosen.
#[derive(Clone, Copy)]
struct Filter<'a> {
    text: &'a str,
    phase: &'a str,
    page: usize,
}

impl Filter<'_> {
    fn link(&self, label: &str, is_current: bool) -> String {
        let parameters = [("find", self.text), ("state", self.phase), ("page", &self.page.to_string())];
        document::link("", &parameters, label, is_current)
    }
}

pub(super) fn render(board: &Board, query: &Query) -> String {
    let page = query.get("page").parse().unwrap_or(1);
    let filter = Filter { text: query.get("find"), phase: query.get("state"), page };
    let search = Search::new(filter.text);
    let mut rows = board.rows(|route| search.finds(route));
    let tabs = tabs(&rows, filter);
    let notice = match &rows[..] {
        _ if !board.knows_pods => "Services and EndpointSlices have not loaded, so every app looks asleep.",
        [_, ..] if rows.iter().all(|row| row.traffic.is_none()) => {
            "No interceptor is reporting, so traffic is unknown."
        }
        _ => "",
    };
    rows.retain(|row| filter.phase.is_empty() || row.phase.to_string() == filter.phase);
    let pages = rows.len().div_ceil(ROWS_PER_PAGE).max(1);
    let filter = Filter { page: filter.page.clamp(1, pages), ..filter };
    let body = match rows.chunks(ROWS_PER_PAGE).nth(filter.page - 1) {
        Some(rows) => rows.iter().map(row).collect(),
        None => r#"<tr><td colspan="10" class="empty">No routes to show.</td></tr>"#.to_owned(),
    };
    let pager = pager(filter, pages);
    let uptime = roughly(board.started.elapsed());
    let minutes = TICK.as_secs() as usize * POINTS / 60;
    format!(
        r#"<nav>{tabs}</nav>
<p class="notice">{notice}</p>
<div class="sheet"><table id="routes">
<thead><tr><th>Route<th>State<th class="number">Replicas<th class="number">Held<th class="number">In flight<th class="number">Requests/s
<th>Last {minutes} minutes<th class="number">Wakes<th>Last wake<th>Time asleep</thead>
<tbody>{body}</tbody>
</table></div>
<footer><nav>{pager}</nav><small>Wakes and time asleep cover the last {uptime}.</small></footer>"#
    )
}

fn tabs(rows: &[Row<'_>], filter: Filter<'_>) -> String {
    let tab = |label: &str, phase: &str, count: usize| {
        Filter { phase, page: 1, ..filter }.link(&format!("<b>{count}</b> {label}"), filter.phase == phase)
    };
    let mut tabs = tab("in all", "", rows.len());
    for phase in [Phase::Awake, Phase::Waking, Phase::Asleep] {
        let name = phase.to_string();
        tabs += &tab(&name, &name, rows.iter().filter(|row| row.phase == phase).count());
    }
    tabs
}

fn pager(filter: Filter<'_>, pages: usize) -> String {
    let to = |label, page| {
        if (1..=pages).contains(&page) { Filter { page, ..filter }.link(label, false) } else { String::new() }
    };
    if pages == 1 {
        return String::new();
    }
    let previous = to("Previous", filter.page - 1);
    let next = to("Next", filter.page + 1);
    format!("{previous}<span>Page {} of {pages}</span>{next}", filter.page)
}

fn row(row: &Row<'_>) -> String {
    let Row { route, phase, pods, traffic, record, arrivals, share_asleep, .. } = row;
    let namespace = escape(&route.key.namespace);
    let name = escape(&route.key.name);
    let attached = route.attach.then(|| format!("Service {}", route.target.service.name));
    let hosts = attached.into_iter().chain(route.hosts().into_iter().take(8).map(ToString::to_string));
    let hosts = escape(&hosts.collect::<Vec<_>>().join(", "));
    let figures = traffic.as_ref().map_or([UNKNOWN; 3].map(String::from), |traffic| {
        let decimals = if traffic.requests_per_second < 100.0 { 1 } else { 0 };
        [
            traffic.held.to_string(),
            traffic.in_flight.to_string(),
            format!("{:.decimals$}", traffic.requests_per_second),
        ]
    });
    let figures = ["Held", "In flight", "Requests/s"].into_iter().zip(figures);
    let figures: String = figures.map(|(heading, figure)| number(heading, &figure)).collect();
    let label = format!("<span>{namespace}/</span><wbr>{name}");
    let link = document::link("route", &[("name", &route.key.to_string())], &label, false);
    let waking = traffic.as_ref().and_then(|traffic| traffic.waking.as_ref());
    let wake = match (waking, record.last_wake.as_deref()) {
        (Some(wake), _) => wake_cell(&format!("waking for {}", wake.age()), wake),
        (_, Some(wake)) if wake.start_milliseconds.is_some() => {
            let remark = if wake.irregular { " (irregular)" } else { "" };
            wake_cell(&format!("{} ago, took {}{remark}", wake.age(), wake.took()), wake)
        }
        (_, Some(wake)) => wake_cell(&format!("{} ago, failed", wake.age()), wake),
        (None, None) => UNKNOWN.into(),
    };
    let trouble = row
        .trouble()
        .map_or(String::new(), |text| format!(r#"<small class="trouble">{}</small>"#, escape(&text)));
    let asleep = share_asleep.map_or(UNKNOWN.into(), |share| {
        format!(r#"<meter value="{share:.2}"></meter>{:.0}%"#, share * 100.0)
    });
    format!(
        r#"<tr id="{namespace}/{name}"><th scope="row">{link}<small>{hosts}</small><td><span class="state {phase}">{phase}</span>{trouble}{}{figures}<td>{}{}<td class="wake" data-heading="Last wake">{wake}<td class="share" data-heading="Time asleep">{asleep}"#,
        number("Replicas", &pods.to_string()),
        sparkline(*arrivals),
        number("Wakes", &record.wakes.to_string()),
    )
}

fn wake_cell(summary: &str, wake: &Wake) -> String {
    let cause = escape(&wake.cause());
    let parts = wake.parts.as_deref().map_or(String::new(), |parts| {
        format!(r#"<small class="parts">{}</small>"#, escape(&wake_parts::describe(parts)))
    });
    format!(r#"{summary}<small>{cause}</small>{parts}"#)
}

pub(super) fn sparkline(arrivals: Option<&VecDeque<u32>>) -> String {
    const HEIGHT: u64 = 24;
    let counts = || arrivals.into_iter().flatten().map(|count| u64::from(*count));
    let width = 2 * POINTS;
    let peak = counts().max().unwrap_or(0).max(1);
    let bars = counts().enumerate().filter(|(_, count)| *count > 0);
    let bars: String = bars
        .map(|(at, count)| format!("M{} {HEIGHT}v-{}", 2 * at + 1, (count * HEIGHT).div_ceil(peak)))
        .collect();
    let title = arrivals.map_or("No requests".into(), |_| {
        format!("At most {:.1} requests a second", peak as f64 / TICK.as_secs_f64())
    });
    format!(
        r#"<svg width="{width}" height="{HEIGHT}" role="img"><title>{title}</title><path d="{bars}"/></svg>"#
    )
}
