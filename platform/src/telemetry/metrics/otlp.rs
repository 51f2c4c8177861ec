//! Pushes the registry to a collector as OTLP over HTTP.
//!
//! The OpenTelemetry SDK would record every sample a second time and never forget a series, so this module encodes the
//! registry's values itself.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, header};
use opentelemetry_http::HttpClient as _;
use opentelemetry_proto::tonic::{
    collector::metrics::v1::ExportMetricsServiceRequest,
    common::v1::{AnyValue, KeyValue, any_value},
    metrics::v1 as wire,
    resource::v1::Resource,
};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::{Kind, Metric, Registry, registry::Sample};
use crate::{
    settings::{Settings, Value},
    telemetry::{
        otlp::{HttpClient, Tls},
        resource,
    },
};

#[derive(Clone, Debug)]
pub(super) struct Config {
    url: Uri,
    headers: HeaderMap,
    interval: Duration,
    tls: Tls,
}

impl Config {
    pub(super) fn read(settings: &mut Settings) -> Option<Self> {
        let help = "Pushes metrics as OTLP over HTTP.";
        let enabled: bool = settings.variable("OTEL_EXPORTER_OTLP_METRICS_ENABLED", help).or("false");
        let help = "The collector. `/v1/metrics` is appended.";
        let base: String = settings.variable("OTEL_EXPORTER_OTLP_ENDPOINT", help).or("http://localhost:4318");
        let help = "The whole URL for metrics, in place of the above.";
        let url: Option<String> = settings.variable("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", help).optional();
        let help = "Headers for the collector, as `name=value` pairs separated by commas.";
        let headers: Vec<Header> = settings
            .variable("OTEL_EXPORTER_OTLP_METRICS_HEADERS", help)
            .alias("OTEL_EXPORTER_OTLP_HEADERS")
            .or("");
        let millis: usize =
            settings.variable("OTEL_METRIC_EXPORT_INTERVAL", "Milliseconds between pushes.").or("60000");
        let variables = [
            "OTEL_EXPORTER_OTLP_METRICS_CERTIFICATE",
            "OTEL_EXPORTER_OTLP_METRICS_CLIENT_CERTIFICATE",
            "OTEL_EXPORTER_OTLP_METRICS_CLIENT_KEY",
        ];
        let tls = Tls::read(settings, variables, enabled);
        if !enabled {
            return None;
        }
        let url = url.unwrap_or_else(|| format!("{}/v1/metrics", base.trim_end_matches('/')));
        let Some(url) =
            url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        else {
            settings.problem(format!("OTEL_EXPORTER_OTLP_ENDPOINT: {url:?} is not an http or https URL"));
            return None;
        };
        let mut headers: HeaderMap = headers.into_iter().map(|Header(name, value)| (name, value)).collect();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        Some(Self { url, headers, interval: Duration::from_millis(millis.max(1) as u64), tls })
    }
}

struct Header(HeaderName, HeaderValue);

impl Value for Header {
    fn parse(text: &str) -> Result<Self, String> {
        let header = text.split_once('=').and_then(|(name, value)| {
            let value: Vec<u8> = percent_encoding::percent_decode_str(value.trim()).collect();
            Some(Self(name.trim().parse().ok()?, value.try_into().ok()?))
        });
        // The text is likely to be a credential, so the message leaves it out.
        header.ok_or_else(|| "an item is not a header of the form name=value".to_owned())
    }
}

pub(super) async fn export(
    config: Config,
    service: &'static str,
    registry: Registry,
    stop: CancellationToken,
) {
    let client = match HttpClient::new(&config.tls) {
        Ok(client) => client,
        Err(error) => return tracing::error!(%error, "cannot set up TLS for the export of metrics"),
    };
    let attributes =
        resource(service).iter().map(|(key, value)| attribute(key.as_str(), &value.as_str())).collect();
    let resource = Resource { attributes, ..Resource::default() };
    while !stop.is_cancelled() {
        stop.run_until_cancelled(tokio::time::sleep(config.interval)).await;
        let metrics = registry.snapshot().into_iter().filter_map(encode).collect();
        let resource_metrics = vec![wire::ResourceMetrics {
            resource: Some(resource.clone()),
            scope_metrics: vec![wire::ScopeMetrics { metrics, ..Default::default() }],
            ..Default::default()
        }];
        let mut request =
            Request::new(ExportMetricsServiceRequest { resource_metrics }.encode_to_vec().into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = config.url.clone();
        *request.headers_mut() = config.headers.clone();
        // Values are cumulative, so the next push makes up for a lost one.
        match client.send_bytes(request).await {
            Ok(response) if response.status().is_success() => {}
            Ok(response) => tracing::warn!(status = %response.status(), "the collector refused metrics"),
            Err(error) => tracing::warn!(cause = crate::describe(&*error), "cannot push metrics"),
        }
    }
}

fn encode((metric, samples): (Metric, Vec<Sample>)) -> Option<wire::Metric> {
    let name = metric.otel_name?;
    let time_unix_nano = nanos(SystemTime::now());
    let aggregation_temporality = wire::AggregationTemporality::Cumulative.into();
    let attributes =
        |sample: &Sample| sample.labels.iter().map(|label| attribute(label.key(), label.value())).collect();
    let number = |sample: &Sample| wire::NumberDataPoint {
        attributes: attributes(sample),
        start_time_unix_nano: nanos(sample.since),
        time_unix_nano,
        value: Some(match metric.kind {
            Kind::Elapsed => wire::number_data_point::Value::AsDouble(sample.value),
            _ => wire::number_data_point::Value::AsInt(sample.value as i64),
        }),
        ..Default::default()
    };
    let data = match metric.kind {
        Kind::Counter | Kind::UpDown => wire::metric::Data::Sum(wire::Sum {
            data_points: samples.iter().map(number).collect(),
            aggregation_temporality,
            is_monotonic: metric.kind == Kind::Counter,
        }),
        Kind::Gauge | Kind::Elapsed => {
            wire::metric::Data::Gauge(wire::Gauge { data_points: samples.iter().map(number).collect() })
        }
        Kind::Histogram(bounds) => {
            let point = |sample: Sample| wire::HistogramDataPoint {
                attributes: attributes(&sample),
                start_time_unix_nano: nanos(sample.since),
                time_unix_nano,
                count: sample.buckets.iter().sum(),
                sum: Some(sample.value),
                bucket_counts: sample.buckets,
                explicit_bounds: bounds.to_vec(),
                ..Default::default()
            };
            let data_points = samples.into_iter().map(point).collect();
            wire::metric::Data::Histogram(wire::Histogram { data_points, aggregation_temporality })
        }
    };
    Some(wire::Metric {
        name: name.into(),
        description: metric.help.into(),
        unit: if metric.name.ends_with("_seconds") { "s" } else { "" }.into(),
        data: Some(data),
        ..Default::default()
    })
}

fn attribute(key: &str, value: &str) -> KeyValue {
    let value = AnyValue { value: Some(any_value::Value::StringValue(value.into())) };
    KeyValue { key: key.into(), value: Some(value), ..Default::default() }
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
