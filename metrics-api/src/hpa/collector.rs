//! Where a metric's value comes from. The keys are kube-metrics-adapter's.

use std::time::Duration;

use http::{Uri, uri::PathAndQuery};

use super::keys::Keys;
use crate::json_query::{Aggregator, Query};
use rouse_api::{is_dns_name, scaled_object::WorkloadRef};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(86_400);
/// Also the default.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub enum Collector {
    Polled {
        source: Box<Source>,
        interval: Duration,
    },
    /// Requests per second, times a share.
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
    /// A tenant's choice.
    Url(Uri),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Pods {
    Of(WorkloadRef),
    Selected(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Json {
    pub query: Query,
    pub aggregator: Option<Aggregator>,
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
}

impl Collector {
    /// Returns `None` for a name that is no collector's. With `pods`, only `json-path` is one.
    pub(super) fn parse(name: &str, keys: &Keys, pods: Option<Pods>) -> Option<Result<Self, String>> {
        let source = match (name, pods) {
            ("json-path", Some(pods)) => from_pods(keys, pods),
            ("json-path", None) => from_endpoint(keys),
            ("prometheus", None) => from_prometheus(keys),
            ("requests-per-second", None) => return Some(interval(keys).and_then(|_| host_rate(keys))),
            _ => return None,
        };
        Some(
            source
                .and_then(|source| Ok(Self::Polled { source: Box::new(source), interval: interval(keys)? })),
        )
    }
}

fn interval(keys: &Keys) -> Result<Duration, String> {
    let interval = keys.duration("interval")?.filter(|it| !it.is_zero()).unwrap_or(DEFAULT_INTERVAL);
    INTERVALS
        .contains(&interval)
        .then_some(interval)
        .ok_or_else(|| keys.fault("interval", "must be from 1s to 24h"))
}

fn from_prometheus(keys: &Keys) -> Result<Source, String> {
    let named = keys.get("query-name").filter(|_| keys.get("query").is_none());
    let query = keys.require(named.unwrap_or("query"))?.to_owned();
    let server = match (keys.parsed("prometheus-server", url)?, keys.get("prometheus-server-alias")) {
        (Some(url), _) => Server::Url(url),
        (None, Some(alias)) => Server::Alias(alias.into()),
        (None, None) => Server::Default,
    };
    Ok(Source::Prometheus { query, server })
}

fn from_endpoint(keys: &Keys) -> Result<Source, String> {
    let url = url(keys.require("endpoint")?).map_err(|fault| keys.fault("endpoint", fault))?;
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

/// An error does not quote it, since it may hold a password.
pub fn url(text: &str) -> Result<Uri, String> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    match url.as_ref().and_then(Uri::authority) {
        Some(authority) if authority.as_str().contains('@') => Err("cannot have a user or a password".into()),
        _ => url.ok_or("must be a URL that starts with http:// or https://".into()),
    }
}
