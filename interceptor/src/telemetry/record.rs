//! The account of one request. It is settled on drop, so that a cancelled request is recorded too.

use std::sync::Arc;

use http::{HeaderMap, Request, StatusCode};
use tokio::time::Instant;

use super::{
    HoldOutcome, RouteTelemetry, Telemetry, access_log, client_closed_request, log_queue::Line, method_label,
    spans::Spans,
};
use crate::{
    backend::Address,
    demand::{Counted, Demand},
    proxy::Error,
    server::Arrival,
};

pub(crate) struct Record {
    pub(crate) arrival: Arrival,
    pub(crate) started: Instant,
    pub(crate) status: StatusCode,
    pub(crate) bytes_sent: u64,
    method: &'static str,
    route: Option<Arc<RouteTelemetry>>,
    counted: Option<Counted>,
    /// When a wait for a pod began, and when the request was last sent towards one.
    cold_start: Option<(Instant, Instant)>,
    access: Option<Box<access_log::Entry>>,
    spans: Option<Box<Spans>>,
}

impl Record {
    pub(crate) fn new<B>(arrival: Arrival, request: &Request<B>) -> Self {
        let (client, method) = (&arrival.client, method_label(request.method()));
        let telemetry = &client.proxy.telemetry;
        Self {
            started: Instant::now(),
            status: client_closed_request(),
            bytes_sent: 0,
            method,
            route: None,
            counted: None,
            cold_start: None,
            access: telemetry.access_log.then(|| Box::new(access_log::Entry::new(client.ip, request))),
            spans: telemetry
                .tracer
                .as_ref()
                .map(|tracer| Box::new(Spans::start(tracer, client, method, request))),
            arrival,
        }
    }

    pub(crate) fn routed(&mut self, route: &Arc<RouteTelemetry>) {
        if let Some(spans) = &self.spans {
            spans.routed(&route.key);
        }
        self.route = Some(route.clone());
    }

    /// A request that is matched to the same route again is still one request.
    pub(crate) fn count(&mut self, demand: &Arc<Demand>) {
        if !self.is_counted_for(demand) {
            self.counted = Some(demand.begin());
        }
    }

    pub(crate) fn is_counted_for(&self, demand: &Arc<Demand>) -> bool {
        self.counted.as_ref().is_some_and(|counted| counted.is_for(demand))
    }

    pub(crate) fn held(&mut self, since: Instant) {
        self.cold_start = Some((since, since));
    }

    pub(crate) fn hold_ended(&mut self, outcome: HoldOutcome) {
        if let Some((since, released)) = self.cold_start.take() {
            let end = if matches!(outcome, HoldOutcome::Ready) { released } else { Instant::now() };
            self.route().held(outcome, end - since);
        }
    }

    /// Notes an attempt to send the request, and puts the trace context into its `headers`.
    pub(crate) fn forwarding(&mut self, address: &Address, cold: bool, headers: &mut HeaderMap) {
        if let Some((_, released)) = &mut self.cold_start {
            *released = Instant::now();
        }
        if let (Some(spans), Some(tracer)) = (&mut self.spans, &self.arrival.client.proxy.telemetry.tracer) {
            spans.forwarding(tracer, self.method, address, cold, headers);
        }
    }

    pub(crate) fn answered(&mut self, status: StatusCode) {
        self.hold_ended(HoldOutcome::Ready);
        if let Some(spans) = &self.spans {
            spans.answered(status);
        }
    }

    pub(crate) fn failed(&mut self, error: &Error) {
        self.status = error.status();
        if self.status == StatusCode::GATEWAY_TIMEOUT {
            self.hold_ended(HoldOutcome::Timeout);
        }
        if self.status.is_server_error() {
            self.log_failure("request failed", error);
        }
    }

    pub(crate) fn cut_short(&self, error: &Error) {
        self.log_failure("response cut short", error);
    }

    fn log_failure(&self, what: &'static str, error: &Error) {
        if let Some(spans) = &self.spans {
            spans.failed(error);
        }
        if let Some(suppressed) = self.route().admit_failure() {
            let (route, cause) = (self.route().key.clone(), rouse_platform::describe(error));
            self.telemetry().logs.push(Line::Failure { what, route, status: self.status, cause, suppressed });
        }
    }

    fn telemetry(&self) -> &Telemetry {
        &self.arrival.client.proxy.telemetry
    }

    fn route(&self) -> &RouteTelemetry {
        self.route.as_deref().unwrap_or(&self.telemetry().unrouted)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.hold_ended(HoldOutcome::Cancelled);
        self.route().completed(self.method, self.status, self.started.elapsed());
        if let Some(entry) = self.access.take() {
            self.telemetry().logs.push(Line::Access(entry.finish(self.status, self.bytes_sent)));
        }
        if let Some(spans) = self.spans.take() {
            spans.finish(self.status);
        }
    }
}
