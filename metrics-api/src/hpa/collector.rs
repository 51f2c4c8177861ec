//! Parses a collector, which says where a metric's value comes from. The keys are those of kube-metrics-adapter.

use std::time::Duration;

use http::{Uri, uri::PathAndQuery};
use rouse_api::{is_dns_name, scaled_object::WorkloadRef};
use rouse_platform::settings::Value;

use super::keys::Keys;
use crate::json_query::{Aggregator, Query};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(86_400);
/// This is the longest timeout that a collector may have, and also the default.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(15);

/// kube-metrics-adapter has these collectors for single vendors, and collectors for these kinds. Rouse has none of
/// them.
pub(super) const OUT_OF_SCOPE: [&str; 9] = [
    "influxdb",
    "zmon",
    "sqs-queue-length",
    "nakadi",
    "skipper",
    "Ingress",
    "RouteGroup",
    "ScalingSchedule",
    "ClusterScalingSchedule",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Collector {
    Polled {
        source: Box<Source>,
        interval: Duration,
    },
    /// The value is the requests a second to these hosts, multiplied by `share`.
    HostRate {
        hostnames: Vec<String>,
        share: f64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Prometheus { query: String, server: Server },
    Endpoint { url: Uri, json: Json },
    Pods { pods: Pods, https: bool, port: u16, path: PathAndQuery, min_ready_age: Duration, json: Json },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Server {
    Default,
    Alias(String),
    /// The tenant chose this URL, so where it leads has to be checked.
    Url(Uri),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pods {
    Of(WorkloadRef),
    Selected(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Json {
    pub(crate) query: Query,
    pub(crate) aggregator: Option<Aggregator>,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
}

impl Collector {
    /// Returns `None` if no collector has this name. For a metric of `pods`, the only collector is `json-path`.
    pub(super) fn parse(name: &str, keys: &Keys, pods: Option<Pods>) -> Option<Result<Self, String>> {
        let source = match (name, pods) {
            ("json-path", Some(pods)) => from_pods(keys, pods),
            ("json-path", None) => from_endpoint(keys),
            ("prometheus", None) => from_prometheus(keys),
            ("requests-per-second", None) => return Some(interval(keys).and_then(|_| host_rate(keys))),
            _ => return None,
        };
        let polled = |source| Ok(Self::Polled { source: Box::new(source), interval: interval(keys)? });
        Some(source.and_then(polled))
    }
}

fn interval(keys: &Keys) -> Result<Duration, String> {
    let interval = keys.duration("interval")?.filter(|it| !it.is_zero()).unwrap_or(DEFAULT_INTERVAL);
    if !INTERVALS.contains(&interval) {
        return Err(keys.fault("interval", "must be from 1s to 24h"));
    }
    Ok(interval)
}

fn from_prometheus(keys: &Keys) -> Result<Source, String> {
    let named = keys.get("query-name").filter(|_| keys.get("query").is_none());
    let query = keys.require(named.unwrap_or("query"))?.to_owned();
    let server = match (keys.parsed("prometheus-server", Uri::parse)?, keys.get("prometheus-server-alias")) {
        (Some(url), _) => Server::Url(url),
        (None, Some(alias)) => Server::Alias(alias.into()),
        (None, None) => Server::Default,
    };
    Ok(Source::Prometheus { query, server })
}

fn from_endpoint(keys: &Keys) -> Result<Source, String> {
    let url = Uri::parse(keys.require("endpoint")?).map_err(|fault| keys.fault("endpoint", fault))?;
    Ok(Source::Endpoint { url, json: json(keys)? })
}

fn from_pods(keys: &Keys, pods: Pods) -> Result<Source, String> {
    let port = keys.require("port")?.parse().ok().filter(|port| *port > 0);
    let port = port.ok_or_else(|| keys.fault("port", "must be a number from 1 to 65535"))?;
    let https = keys.parsed("scheme", |scheme| match scheme {
        "http" | "https" => Ok(scheme == "https"),
        _ => Err("must be http or https".into()),
    })?;
    let query = keys.get("raw-query").map_or(String::new(), |query| format!("?{query}"));
    let path = format!("/{}{query}", keys.get("path").unwrap_or_default().trim_start_matches('/')).parse();
    let path = path.map_err(|_| keys.fault("path", "is not valid in a URL, or raw-query is not"))?;
    let min_ready_age = keys.duration("min-pod-ready-age")?.unwrap_or_default();
    Ok(Source::Pods { pods, https: https == Some(true), port, path, min_ready_age, json: json(keys)? })
}

fn json(keys: &Keys) -> Result<Json, String> {
    let query = match (keys.parsed("json-key", Query::path)?, keys.parsed("json-eval", Query::expression)?) {
        (Some(query), None) | (None, Some(query)) => query,
        (None, None) => return Err(keys.fault("json-key", "is missing. Add it, or json-eval")),
        _ => return Err(keys.fault("json-eval", "cannot go with json-key. Remove one")),
    };
    let aggregator = |name: &str| Aggregator::named(name).ok_or("must be avg, min, max or sum".into());
    let timeout = |key| {
        let given = keys.duration(key)?.filter(|it| !it.is_zero());
        Ok::<_, String>(given.map_or(LONGEST_TIMEOUT, |it| it.min(LONGEST_TIMEOUT)))
    };
    Ok(Json {
        query,
        aggregator: keys.parsed("aggregator", aggregator)?,
        connect_timeout: timeout("connect-timeout")?,
        request_timeout: timeout("request-timeout")?,
    })
}

fn host_rate(keys: &Keys) -> Result<Collector, String> {
    let mut hostnames: Vec<_> =
        keys.require("hostnames")?.split(',').map(|host| host.trim().to_lowercase()).collect();
    if let Some(bad) = hostnames.iter().find(|host| !is_dns_name(host)) {
        return Err(keys.fault("hostnames", format!("{bad:?} is not a host name")));
    }
    hostnames.sort_unstable();
    hostnames.dedup();
    Ok(Collector::HostRate { hostnames, share: keys.number("weight")?.unwrap_or(100.0) / 100.0 })
}

/// `is_restricted` means that the metric's type rules out some collectors.
pub(super) fn unknown_collector(name: &str, is_restricted: bool) -> String {
    if OUT_OF_SCOPE.contains(&name) {
        format!(
            "collectors for one vendor and schedules, such as that for {name}, are out of scope. Use a KEDA trigger"
        )
    } else {
        let restriction = if is_restricted { " for this type of metric" } else { "" };
        format!("there is no collector {name:?}{restriction}. Name another")
    }
}
