//! What the interceptor tells about its requests: metrics, logs and spans.

mod access_log;
mod hold_timer;
mod log_queue;
pub(crate) mod metrics;
mod record;
mod route;
mod spans;

pub(crate) use hold_timer::HoldTimer;
use http::{Method, StatusCode};
pub(crate) use log_queue::LogQueue;
pub(crate) use record::Record;
use rouse_api::ObjectKey;
use rouse_platform::telemetry::traces::Tracer;
pub(crate) use route::{HoldOutcome, RouteMetrics, SeriesAllowance};

pub(crate) struct Telemetry {
    /// These metrics count the requests that match no route.
    unrouted: RouteMetrics,
    logs: LogQueue,
    access_log: bool,
    tracer: Option<Tracer>,
}

impl Telemetry {
    pub(crate) fn new(logs: LogQueue, access_log: bool, tracer: Option<Tracer>) -> Self {
        let unrouted = RouteMetrics::new(ObjectKey::new("", ""), Default::default());
        Self { unrouted, logs, access_log, tracer }
    }

    /// Logs that a TCP connection could not be relayed, unless its route has logged too many failures lately.
    pub(crate) fn connection_failed(&self, route: &RouteMetrics, error: &(impl std::error::Error + 'static)) {
        if let Some(suppressed) = route.admit_failure() {
            let cause = rouse_platform::describe(error);
            let route = route.key.clone();
            self.logs.push(log_queue::Line::Failure {
                what: "connection failed",
                route,
                status: None,
                cause,
                suppressed,
            });
        }
    }

    /// Counts bytes that were refused because they are no request.
    pub(crate) fn unparsable(&self, status: StatusCode) {
        self.unrouted.completed(route::OTHER_METHOD, status, std::time::Duration::ZERO);
    }
}

/// Returns nginx's code for a request whose client left before the response.
pub(crate) fn client_closed_request() -> StatusCode {
    StatusCode::from_u16(499).unwrap_or(StatusCode::BAD_REQUEST)
}

/// Clients choose the method, so only a fixed set may become a label.
fn method_label(method: &Method) -> &'static str {
    const KNOWN: [&str; 9] = ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH", "CONNECT", "TRACE"];
    KNOWN.into_iter().find(|known| *known == method.as_str()).unwrap_or(route::OTHER_METHOD)
}
