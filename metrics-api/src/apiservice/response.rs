//! Builds the JSON responses of the external and the custom metrics API.

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use rouse_api::route::RouteKind;
use rouse_platform::endpoint;
use serde_json::{Value, json};

use crate::{
    config::Group,
    hpa::Labels,
    route_metrics::{METRICS, resource_name},
};

/// An HPA reads a quantity as thousandths in 64 bits, so larger values would overflow.
const MAX_VALUE: f64 = 9e15;

pub(super) type Reply = Response<Full<Bytes>>;

#[derive(Debug)]
pub(super) enum Failure {
    Unauthenticated,
    Forbidden(String),
    NotFound(String),
    MethodNotAllowed,
    /// The metric exists, but has no value at present.
    Unavailable(String),
}

impl Failure {
    pub(super) fn reply(self) -> Reply {
        let (code, message) = match self {
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "ask through the API server".into()),
            Self::Forbidden(message) => (StatusCode::FORBIDDEN, message),
            Self::NotFound(message) => (StatusCode::NOT_FOUND, message),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "metrics can only be read".into()),
            Self::Unavailable(message) => (StatusCode::SERVICE_UNAVAILABLE, message),
        };
        // For each of these codes, Kubernetes' reason is the status phrase without its spaces.
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {},
            "status": "Failure", "reason": reason, "message": message, "code": code.as_u16(),
        });
        reply(code, status.to_string())
    }
}

pub(super) fn reply(status: StatusCode, json: impl Into<Bytes>) -> Reply {
    endpoint::reply(status, "application/json", json)
}

pub(super) struct Item {
    /// The object that the metric describes, or null for an External metric.
    pub(super) object: Value,
    pub(super) labels: Labels,
    pub(super) time: Timestamp,
    pub(super) value: f64,
}

fn list_kind(group: Group) -> &'static str {
    match group {
        Group::External => "ExternalMetricValueList",
        Group::Custom => "MetricValueList",
    }
}

pub(super) fn list(group: Group, metric: &str, items: Vec<Item>) -> Result<Reply, Failure> {
    let items = items.into_iter().map(|Item { object, labels, time, value }| {
        let mut item = match group {
            Group::External => json!({"metricName": metric, "metricLabels": labels}),
            Group::Custom => {
                let selector = (!labels.is_empty()).then(|| json!({ "matchLabels": labels }));
                json!({"describedObject": object, "metric": {"name": metric, "selector": selector}})
            }
        };
        item["timestamp"] = json!(Time(time));
        item["value"] = quantity(value)?.into();
        Ok(item)
    });
    let items = items.collect::<Result<Vec<_>, _>>()?;
    let list =
        json!({"apiVersion": group.api_version(), "kind": list_kind(group), "metadata": {}, "items": items});
    Ok(reply(StatusCode::OK, list.to_string()))
}

fn quantity(value: f64) -> Result<String, Failure> {
    if value.is_nan() || value.abs() > MAX_VALUE {
        return Err(Failure::Unavailable(format!("an HPA cannot read the value {value:e}")));
    }
    let thousandths = (value * 1e3).round() as i64;
    Ok(if thousandths % 1_000 == 0 { (thousandths / 1_000).to_string() } else { format!("{thousandths}m") })
}

/// Returns the discovery document. It lists only routes' metrics, because anyone may read it and the names of collected
/// metrics belong to their tenants.
pub(super) fn discovery(group: Group) -> Reply {
    let prefixes = match group {
        Group::External => vec![String::new()],
        Group::Custom => RouteKind::ALL.map(|kind| format!("{}/", resource_name(kind))).into(),
    };
    let names = prefixes.iter().flat_map(|prefix| METRICS.map(|(metric, _)| format!("{prefix}{metric}")));
    let resources = names.map(|name| json!({"name": name, "singularName": "", "namespaced": true, "kind": list_kind(group), "verbs": ["get"]}));
    let list = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": group.api_version(), "resources": Vec::from_iter(resources)});
    reply(StatusCode::OK, list.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_in_thousandths_and_never_out_of_range() {
        let written =
            [12.0, 1.5, -0.25, 0.0001, 1e16, f64::NAN, f64::INFINITY].map(|value| quantity(value).ok());
        assert_eq!(
            written.each_ref().map(Option::as_deref),
            [Some("12"), Some("1500m"), Some("-250m"), Some("0"), None, None, None]
        );
    }
}
