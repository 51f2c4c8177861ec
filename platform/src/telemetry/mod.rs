//! Logs, metrics and traces.

pub mod logging;
pub mod metrics;
mod otlp;
pub mod traces;

use opentelemetry_sdk::Resource;

/// Describes this process to a collector. `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` win.
fn resource(service: &'static str) -> Resource {
    let detected = Resource::builder().build();
    let name = detected.get(&opentelemetry::Key::new("service.name"));
    if name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        detected
    } else {
        Resource::builder().with_service_name(service).build()
    }
}
