//! Logs, metrics and traces.

pub mod logging;
pub mod metrics;
mod otlp;
pub mod traces;

use opentelemetry::{Key, KeyValue};
use opentelemetry_sdk::Resource;

/// Describes this process to a collector. `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` override the defaults.
fn resource(service: &'static str) -> Resource {
    let detected = Resource::builder().build();
    let mut resource = Resource::builder();
    let name = detected.get(&Key::new("service.name"));
    if name.is_none_or(|name| name.as_str().starts_with("unknown_service")) {
        resource = resource.with_service_name(service);
    }
    // Replicas push cumulative counters, which a collector would mix up under one identity.
    let instance = Key::new("service.instance.id");
    if detected.get(&instance).is_none()
        && let Ok(pod) = std::env::var("HOSTNAME")
    {
        resource = resource.with_attribute(KeyValue::new(instance, pod));
    }
    resource.build()
}
