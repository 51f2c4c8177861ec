//! The Prometheus metrics about the connections to interceptors. Their names are those of the KEDA HTTP add-on.

use rouse_platform::telemetry::metrics::{Kind, Metric};

/// Every metric that is recorded while listening to interceptors.
pub const METRICS: &[Metric] = &[FETCH_DURATION, FETCH_ERRORS, UNREACHABLE, ENDPOINTS];

pub const FETCH_DURATION: Metric = Metric {
    name: "scaler_pinger_fetch_duration_seconds",
    otel_name: Some("scaler.pinger.fetch.duration"),
    kind: Kind::Histogram(&[0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0]),
    labels: &[],
    help: "Time to get all of an interceptor's counts: a stream's snapshot, or one poll.",
};

pub const FETCH_ERRORS: Metric = Metric {
    name: "scaler_pinger_fetch_errors_total",
    otel_name: Some("scaler.pinger.fetch.errors"),
    kind: Kind::Counter,
    labels: &[],
    help: "Failures to reach an interceptor, and streams that broke.",
};

pub const UNREACHABLE: Metric = Metric {
    name: "scaler_pinger_unreachable_pods",
    otel_name: Some("scaler.pinger.unreachable_pods"),
    kind: Kind::Gauge,
    labels: &[],
    help: "Listed interceptors that are not answering.",
};

pub const ENDPOINTS: Metric = Metric {
    name: "scaler_pinger_endpoints",
    otel_name: Some("scaler.pinger.endpoints"),
    kind: Kind::Gauge,
    labels: &[],
    help: "Interceptors listed behind the admin Service.",
};
