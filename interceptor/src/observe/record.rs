//! Collects what is told about one request: its metrics, its line in the access log and its spans.

use std::{error::Error, net::IpAddr, sync::Arc};

use http::StatusCode;
use rouse_message::Request;
use tokio::time::Instant;

use super::{
    RouteMetrics, Telemetry, access_log, client_closed_request, log_queue::Line, method_label, spans::Spans,
};

/// The methods borrow [`Telemetry`], because a clone for each request would have all workers write to one counter.
pub(crate) struct Record {
    pub(crate) started: Instant,
    pub(crate) status: StatusCode,
    pub(crate) bytes_sent: u64,
    method: &'static str,
    route: Option<Arc<RouteMetrics>>,
    access: Option<Box<access_log::Entry>>,
    pub(crate) spans: Option<Box<Spans>>,
}

impl Record {
    pub(crate) fn new(telemetry: &Telemetry, client: IpAddr, tls: bool, request: &Request) -> Self {
        let start_spans = |tracer| Box::new(Spans::start(tracer, client, tls, request));
        Self {
            started: Instant::now(),
            status: client_closed_request(),
            bytes_sent: 0,
            method: method_label(&request.method),
            route: None,
            access: telemetry.access_log.then(|| Box::new(access_log::Entry::new(client, request))),
            spans: telemetry.tracer.as_ref().map(start_spans),
        }
    }

    pub(crate) fn routed(&mut self, route: &Arc<RouteMetrics>) {
        if let Some(spans) = &self.spans {
            spans.routed(&route.key);
        }
        self.route = Some(route.clone());
    }

    pub(crate) fn log_failure(
        &self,
        telemetry: &Telemetry,
        what: &'static str,
        error: &(impl Error + 'static),
    ) {
        if let Some(spans) = &self.spans {
            spans.failed(error);
        }
        let route = self.route(telemetry);
        if let Some(suppressed) = route.admit_failure() {
            let cause = rouse_platform::describe(error);
            let route = route.key.clone();
            telemetry.logs.push(Line::Failure { what, route, status: Some(self.status), cause, suppressed });
        }
    }

    /// This must be called once, when the request has ended in any way.
    pub(crate) fn finish(&mut self, telemetry: &Telemetry) {
        self.route(telemetry).completed(self.method, self.status, self.started.elapsed());
        if let Some(entry) = self.access.take() {
            telemetry.logs.push(Line::Access(entry.finish(self.status, self.bytes_sent)));
        }
        if let Some(spans) = self.spans.take() {
            spans.finish(self.status);
        }
    }

    fn route<'a>(&'a self, telemetry: &'a Telemetry) -> &'a RouteMetrics {
        self.route.as_deref().unwrap_or(&telemetry.unrouted)
    }
}
