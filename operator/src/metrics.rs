//! The metrics that the operator records.

use rouse_platform::{
    cluster::leader::LEADER,
    telemetry::metrics::{Kind, Metric},
};

/// The names are controller-runtime's, because dashboards for the add-on use them.
pub const METRICS: &[Metric] = &[RECONCILES, RECONCILE_ERRORS, RECONCILE_TIME, LEADER];

pub(crate) const RECONCILES: Metric = Metric {
    name: "controller_runtime_reconcile_total",
    otel_name: None,
    kind: Kind::Counter,
    labels: &["controller", "result"],
    help: "Reconciliations, by result: success or error.",
};

pub(crate) const RECONCILE_ERRORS: Metric = Metric {
    name: "controller_runtime_reconcile_errors_total",
    otel_name: None,
    kind: Kind::Counter,
    labels: &["controller"],
    help: "Reconciliations that failed and will be retried.",
};

pub(crate) const RECONCILE_TIME: Metric = Metric {
    name: "controller_runtime_reconcile_time_seconds",
    otel_name: None,
    kind: Kind::Histogram(&[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0]),
    labels: &["controller"],
    help: "Time that a reconciliation takes.",
};
