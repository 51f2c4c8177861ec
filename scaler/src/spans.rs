//! Starts a tracing span for each of KEDA's calls.

use http::Request;
use opentelemetry::{
    KeyValue, global,
    trace::{Span, SpanKind, Tracer as _},
};
use opentelemetry_http::HeaderExtractor;
use rouse_platform::telemetry::traces::Tracer;

const SERVICE: &str = "externalscaler.ExternalScaler";

/// Returns a span that ends when it is dropped, or `None` for health checks and reflection.
pub(crate) fn start<B>(tracer: &Tracer, request: &Request<B>) -> Option<impl Span + use<B>> {
    let name = request.uri().path().strip_prefix('/')?;
    let method = name.strip_prefix(SERVICE)?.strip_prefix('/')?;
    let parent =
        global::get_text_map_propagator(|propagator| propagator.extract(&HeaderExtractor(request.headers())));
    let span = tracer.span_builder(name.to_owned()).with_kind(SpanKind::Server).with_attributes([
        KeyValue::new("rpc.system", "grpc"),
        KeyValue::new("rpc.service", SERVICE),
        KeyValue::new("rpc.method", method.to_owned()),
    ]);
    Some(span.start_with_context(tracer, &parent))
}
