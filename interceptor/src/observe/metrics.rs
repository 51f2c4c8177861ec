//! The metrics that the interceptor exports.

use rouse_platform::telemetry::metrics::{Kind, Metric};

pub const METRICS: &[Metric] =
    &[COUNT, DURATION, CONCURRENCY, REJECTIONS, COLD_START, BUDGET_USED, SHED, DROPPED_LOG_LINES];

pub(super) const COUNT: Metric = Metric {
    name: "interceptor_request_count_total",
    otel_name: Some("interceptor.request.count"),
    kind: Kind::Counter,
    labels: &["code", "method", "route_name", "route_namespace"],
    help: "Requests that have ended.",
};

pub(super) const DURATION: Metric = Metric {
    name: "interceptor_request_duration_seconds",
    otel_name: Some("interceptor.request.duration"),
    kind: Kind::Histogram(&[0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0]),
    labels: COUNT.labels,
    help: "Time from a request's arrival to the end of its response.",
};

pub(crate) const CONCURRENCY: Metric = Metric {
    name: "interceptor_request_concurrency",
    otel_name: Some("interceptor.request.concurrency"),
    kind: Kind::UpDown,
    labels: &["route_name", "route_namespace"],
    help: "Requests that are held or in flight.",
};

pub(super) const REJECTIONS: Metric = Metric {
    name: "interceptor_cold_start_rejections_total",
    otel_name: Some("interceptor.cold_start.rejections"),
    kind: Kind::Counter,
    labels: CONCURRENCY.labels,
    help: "Requests that found the hold full.",
};

pub(super) const COLD_START: Metric = Metric {
    name: "interceptor_cold_start_duration_seconds",
    otel_name: Some("interceptor.cold_start.duration"),
    kind: Kind::Histogram(&[0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0]),
    labels: &["outcome", "route_name", "route_namespace"],
    help: "Time that requests waited for a pod. The outcome is ready, timeout, cancelled or waiting_page.",
};

pub(crate) const BUDGET_USED: Metric = Metric {
    name: "rouse_budget_used_ratio",
    otel_name: Some("rouse.budget.used"),
    kind: Kind::Gauge,
    labels: &["resource"],
    help: "The fraction of the budget of `memory` or `descriptors` that is in use. Load is shed from 0.75 on.",
};

pub(crate) const SHED: Metric = Metric {
    name: "rouse_shed_total",
    otel_name: Some("rouse.shed"),
    kind: Kind::Counter,
    labels: &["action", "route_namespace"],
    help: "Requests that were `refused`, and connections or streams that were `closed`, to stay within the budget.",
};

pub(super) const DROPPED_LOG_LINES: Metric = Metric {
    name: "rouse_dropped_log_lines_total",
    otel_name: Some("rouse.dropped_log_lines"),
    kind: Kind::Counter,
    labels: &[],
    help: "Access and error log lines that were dropped because the output could not keep up.",
};
