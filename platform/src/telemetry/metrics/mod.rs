//! Metrics: declared as constants, recorded through `metrics` handles, and exported to Prometheus
//! and over OTLP.

mod otlp;
mod prometheus;
mod registry;

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use metrics::{Counter, Gauge, Histogram, Label};
pub use registry::Registry;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    endpoint,
    net::{ListenError, Listener},
    settings::{Configure, Settings},
};

/// One metric. A series is exported for as long as someone keeps a handle to it.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    pub name: &'static str,
    /// A metric without this name is not exported over OTLP.
    pub otel_name: Option<&'static str>,
    pub kind: Kind,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    /// A gauge that OTLP reports as a sum.
    UpDown,
    /// A gauge that grows by one each second from where it was last set.
    Elapsed,
    /// A histogram, with the upper bound of each bucket.
    Histogram(&'static [f64]),
}

impl Kind {
    pub fn prometheus_type(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Gauge | Self::UpDown | Self::Elapsed => "gauge",
            Self::Histogram(_) => "histogram",
        }
    }
}

impl Metric {
    /// Returns a handle to the series with these label `values`, which are in the order of `labels`.
    pub fn counter(&self, values: &[&str]) -> Counter {
        metrics::counter!(self.name, self.label(values))
    }

    pub fn gauge(&self, values: &[&str]) -> Gauge {
        metrics::gauge!(self.name, self.label(values))
    }

    pub fn histogram(&self, values: &[&str]) -> Histogram {
        metrics::histogram!(self.name, self.label(values))
    }

    fn label(&self, values: &[&str]) -> Vec<Label> {
        debug_assert_eq!(self.labels.len(), values.len(), "labels of {}", self.name);
        self.labels.iter().zip(values).map(|(&name, &value)| Label::new(name, value.to_owned())).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub prometheus_port: Option<u16>,
    otlp: Option<otlp::Config>,
}

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let enabled: bool = settings.variable("OTEL_PROM_EXPORTER_ENABLED", "Serves `/metrics`.").or("true");
        let port = settings.variable("OTEL_PROM_EXPORTER_PORT", "Port for `/metrics`.").or("2223");
        Self { prometheus_port: enabled.then_some(port), otlp: otlp::Config::read(settings) }
    }
}

/// The tasks that export a process's metrics.
pub struct Exporters {
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Exporters {
    pub fn start(config: Config, service: &'static str, registry: Registry) -> Result<Self, ListenError> {
        let mut tasks = JoinSet::new();
        let stop = CancellationToken::new();
        if let Some(port) = config.prometheus_port {
            let listener = Listener::bind("metrics", port)?;
            let registry = registry.clone();
            let service = tower::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(scrape(&registry, &request)))
            });
            let server =
                endpoint::Server::new(listener, endpoint::Security::Plain).serve(service, stop.clone());
            tasks.spawn(async {
                if let Err(error) = server.await {
                    tracing::error!(%error, "cannot serve metrics");
                }
            });
        }
        if let Some(config) = config.otlp {
            tasks.spawn(otlp::export(config, service, registry, stop.clone()));
        }
        Ok(Self { tasks, stop })
    }

    /// Stops the exporters, once they have pushed the final values.
    pub async fn finish(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
    }
}

/// Answers a request to a metrics port.
pub fn scrape<B>(registry: &Registry, request: &Request<B>) -> Response<Full<Bytes>> {
    if request.uri().path() != "/metrics" {
        return endpoint::phrase(StatusCode::NOT_FOUND);
    }
    let text = prometheus::Exposition(&registry.snapshot()).to_string();
    endpoint::reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)
}
