//! A request's server span, and a client span for each attempt to forward it.

use std::{error::Error, fmt::Display, net::IpAddr};

use http::{HeaderMap, StatusCode, header};
use opentelemetry::{
    Context, KeyValue, global,
    trace::{SpanKind, Status, TraceContextExt, Tracer as _},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use rouse_api::ObjectKey;
use rouse_message::{Headers, Request};
use rouse_platform::telemetry::traces::Tracer;

pub(crate) struct Spans {
    tracer: Tracer,
    method: &'static str,
    server: Context,
    client: Option<Context>,
}

impl Spans {
    pub(super) fn start(tracer: &Tracer, client: IpAddr, tls: bool, request: &Request) -> Self {
        let method = super::method_label(&request.method);
        let parent = global::get_text_map_propagator(|propagator| {
            propagator.extract(&HeaderExtractor(&request.headers.to_map()))
        });
        let host = request.target.authority().or_else(|| request.headers.text(&header::HOST));
        let span = tracer.span_builder(method).with_kind(SpanKind::Server).with_attributes([
            KeyValue::new("http.request.method", method),
            KeyValue::new("url.scheme", if tls { "https" } else { "http" }),
            // The query is left out, since it often holds secrets.
            KeyValue::new("url.path", request.target.path().to_owned()),
            KeyValue::new("server.address", host.unwrap_or_default().to_owned()),
            KeyValue::new("client.address", client.to_string()),
        ]);
        let server = parent.with_span(span.start_with_context(tracer, &parent));
        Self { tracer: tracer.clone(), method, server, client: None }
    }

    pub(super) fn routed(&self, route: &ObjectKey) {
        self.server.span().set_attributes([
            KeyValue::new("route.name", route.name.clone()),
            KeyValue::new("route.namespace", route.namespace.clone()),
        ]);
    }

    /// Begins the span of an attempt to send the request, and puts its context into the request's `headers`.
    pub(crate) fn forwarding(&mut self, address: &dyn Display, cold: bool, headers: &mut Headers) {
        if let Some(refused) = self.client.take() {
            refused.span().set_status(Status::error("cannot connect"));
        }
        self.server.span().set_attribute(KeyValue::new("cold-start", cold));
        let span = self.tracer.span_builder(self.method).with_kind(SpanKind::Client).with_attributes([
            KeyValue::new("http.request.method", self.method),
            KeyValue::new("server.address", address.to_string()),
        ]);
        let context = self.server.with_span(span.start_with_context(&self.tracer, &self.server));
        let mut injected = HeaderMap::new();
        global::get_text_map_propagator(|propagator| {
            propagator.inject_context(&context, &mut HeaderInjector(&mut injected))
        });
        for (name, value) in &injected {
            headers.insert(name.clone(), value.clone());
        }
        self.client = Some(context);
    }

    pub(crate) fn answered(&self, status: StatusCode) {
        if let Some(client) = &self.client {
            set_status(client, status);
        }
    }

    pub(super) fn failed(&self, error: &(dyn Error + 'static)) {
        for context in self.client.iter().chain([&self.server]) {
            context.span().set_status(Status::error(rouse_platform::describe(error)));
        }
    }

    /// The spans end as they drop.
    pub(super) fn finish(self, status: StatusCode) {
        drop(self.client);
        set_status(&self.server, status);
    }
}

fn set_status(context: &Context, status: StatusCode) {
    context.span().set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
    if status.is_server_error() {
        context.span().set_status(Status::error(""));
    }
}
