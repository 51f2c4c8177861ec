//! Recognises the health checks and the metric scrapes that would otherwise keep every attached app awake.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use hyper::body::Frame;
use rouse_message::{Request, Response};

use super::Payload;

/// A `User-Agent` that contains one of these is a probe's, a load balancer's or an uptime monitor's.
const HEALTH_CHECKERS: [&str; 21] = [
    "kube-probe/",
    "ELB-HealthChecker/",
    "Amazon-Route53-Health-Check-Service",
    "GoogleHC/",
    "GoogleStackdriverMonitoring-UptimeChecks",
    "Azure Traffic Manager Endpoint Monitor",
    "Edge Health Probe",
    "Load Balancer Agent",
    "Cloudflare-Healthchecks/",
    "Cloudflare-Traffic-Manager/",
    "Envoy/HC",
    "Consul Health Check",
    "Blackbox Exporter/",
    "Blackbox-Exporter/",
    "UptimeRobot/",
    "Pingdom.com_bot",
    "StatusCake",
    "Uptime-Kuma/",
    "Better Uptime Bot",
    "Site24x7",
    "Gatus/",
];
const HEALTH_PATHS: [&str; 3] = ["/healthz", "/livez", "/readyz"];
const GRPC_HEALTH: &str = "/grpc.health.v1.Health/";
/// This is one gRPC message that says `SERVING`.
const SERVING: &[u8] = &[0, 0, 0, 0, 2, 0x08, 0x01];
/// Prometheus sends this header with each scrape, and so do the agents that are built on it.
const SCRAPE_HEADER: HeaderName = HeaderName::from_static("x-prometheus-scrape-timeout-seconds");
const SCRAPE_PATH_ENDINGS: [&str; 2] = ["/metrics", "/prometheus"];
const SCRAPERS: [&str; 2] = ["Prometheus/", "vm_promscrape"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Monitor {
    HealthCheck,
    GrpcHealthCheck,
    Scrape,
}

impl Monitor {
    /// A port for metrics can be an app's main port too, as Loki's `http-metrics` is, so it only widens the paths.
    pub(super) fn of(request: &Request, is_metrics_port: bool) -> Option<Self> {
        let path = request.target.path();
        if path.starts_with(GRPC_HEALTH) {
            return Some(Self::GrpcHealthCheck);
        }
        // Anything that writes is real traffic, such as Prometheus sending samples to a store.
        if !matches!(request.method, Method::GET | Method::HEAD) {
            return None;
        }
        let headers = &request.headers;
        let agent = headers.text(&header::USER_AGENT).unwrap_or_default();
        let is_metrics_path = is_metrics_port
            && SCRAPE_PATH_ENDINGS.iter().any(|ending| path.trim_end_matches('/').ends_with(ending));
        if is_metrics_path
            || headers.contains(&SCRAPE_HEADER)
            || SCRAPERS.iter().any(|name| agent.starts_with(name))
        {
            Some(Self::Scrape)
        } else {
            (HEALTH_PATHS.contains(&path) || HEALTH_CHECKERS.iter().any(|name| agent.contains(name)))
                .then_some(Self::HealthCheck)
        }
    }

    /// Returns the answer for an app that sleeps: it is healthy, and has no metrics.
    pub(super) fn answer(self) -> Response<Payload> {
        let (content_type, payload) = match self {
            Self::HealthCheck => ("text/plain; charset=utf-8", Payload::Fixed("asleep\n".into())),
            Self::Scrape => ("text/plain; version=0.0.4", Payload::Fixed(Bytes::new())),
            Self::GrpcHealthCheck => {
                let status = (HeaderName::from_static("grpc-status"), HeaderValue::from(0));
                let frames = [Frame::data(SERVING.into()), Frame::trailers(HeaderMap::from_iter([status]))];
                ("application/grpc", Payload::Frames(Vec::from(frames).into_iter()))
            }
        };
        let mut response = Response::new(StatusCode::OK, payload);
        response.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}
