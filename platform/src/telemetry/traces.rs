//! Span export. Endpoint, headers, sampler and batching follow the standard `OTEL_*` variables.

use opentelemetry::{propagation::TextMapCompositePropagator, trace::TracerProvider};
use opentelemetry_otlp::{
    ExporterBuildError, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
pub use opentelemetry_sdk::trace::SdkTracer as Tracer;
use opentelemetry_sdk::{
    propagation::{BaggagePropagator, TraceContextPropagator},
    trace::SdkTracerProvider,
};

use super::otlp::{HttpClient, Tls};
use crate::settings::{Configure, Settings, Value};

#[derive(Clone, Debug)]
pub struct Config(Option<(Exporter, Tls)>);

impl Configure for Config {
    fn read(settings: &mut Settings) -> Self {
        let help =
            "Exports traces. The standard `OTEL_*` variables choose the endpoint, headers and sampler.";
        let enabled: bool = settings.variable("OTEL_EXPORTER_OTLP_TRACES_ENABLED", help).or("false");
        let help = "`console`, `http/protobuf` or `grpc`.";
        let exporter = settings.variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", help).or("console");
        let variables = [
            "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE",
            "OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE",
            "OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY",
        ];
        let tls = Tls::read(settings, variables, enabled);
        Self(enabled.then_some((exporter, tls)))
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Exporter {
    #[default]
    Console,
    Http,
    Grpc,
}

impl Value for Exporter {
    fn parse(text: &str) -> Result<Self, String> {
        Self::choose(text, &[("console", Self::Console), ("http/protobuf", Self::Http), ("grpc", Self::Grpc)])
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the export of traces")]
    Exporter(#[from] ExporterBuildError),
    #[error("cannot set up TLS for the export of traces")]
    Tls(#[from] rustls::Error),
}

pub struct Traces(Option<SdkTracerProvider>);

impl Traces {
    pub fn start(config: Config, service: &'static str) -> Result<Self, Error> {
        let Some((exporter, tls)) = config.0 else { return Ok(Self(None)) };
        let provider = SdkTracerProvider::builder().with_resource(super::resource(service));
        let provider = match exporter {
            Exporter::Console => provider.with_batch_exporter(opentelemetry_stdout::SpanExporter::default()),
            Exporter::Http => {
                let http = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
                provider.with_batch_exporter(http.with_http_client(HttpClient::new(&tls)?).build()?)
            }
            Exporter::Grpc => {
                let grpc = SpanExporter::builder().with_tonic().with_tls_config(tls.for_grpc());
                provider.with_batch_exporter(grpc.build()?)
            }
        };
        opentelemetry::global::set_text_map_propagator(TextMapCompositePropagator::new(vec![
            Box::new(TraceContextPropagator::new()),
            Box::new(BaggagePropagator::new()),
        ]));
        Ok(Self(Some(provider.build())))
    }

    /// Returns `None` if tracing is off.
    pub fn tracer(&self) -> Option<Tracer> {
        self.0.as_ref().map(|provider| provider.tracer("rouse"))
    }

    /// Sends the spans that are still queued.
    pub async fn finish(self) {
        let Some(provider) = self.0 else { return };
        // `shutdown` blocks on an export, and that export needs this runtime to keep running.
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown()).await {
            tracing::warn!(%error, "cannot send the last spans");
        }
    }
}
