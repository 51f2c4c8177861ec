//! Parses which metric a request asks for.

use http::Uri;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use percent_encoding::percent_decode_str;
use rouse_api::{is_dns_name, scaled_object::group_of};

use crate::{
    config::Group,
    hpa::{Labels, Metric, Subject},
};

/// Returns the API group of a path, and the decoded segments that follow it.
pub(super) fn split_path(path: &str) -> Option<(Group, Vec<String>)> {
    let below = |group: Group| Some((group, path.strip_prefix("/apis/")?.strip_prefix(group.api_version())?));
    let (group, rest) = [Group::External, Group::Custom].into_iter().find_map(below)?;
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
    let mut segments = rest.trim_end_matches('/').split('/').map(decode);
    segments.next().filter(String::is_empty).map(|_| (group, segments.collect()))
}

#[derive(Debug, PartialEq)]
pub(super) struct Query {
    pub(super) namespace: String,
    pub(super) metric: String,
    pub(super) target: Target,
    /// The metric must have these labels.
    pub(super) labels: Labels,
}

#[derive(Debug, PartialEq)]
pub(super) enum Target {
    External,
    /// The form of `resource` is `PLURAL.GROUP`.
    Object {
        resource: String,
        name: String,
    },
    Namespace,
    Pods {
        selector: String,
    },
}

impl Query {
    pub(super) fn parse(group: Group, segments: &[String], uri: &Uri) -> Option<Self> {
        let parameter = |name: &str| {
            let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
        };
        // Slashes and dot segments are refused, or KEDA's adapter could read another path than the one that was
        // authorised.
        let is_plain = |segment: &&str| !segment.contains('/') && !segment.trim_matches('.').is_empty();
        let segments =
            segments.iter().map(|it| Some(it.as_str()).filter(is_plain)).collect::<Option<Vec<_>>>()?;
        let ["namespaces", namespace, ref target @ .., metric] = segments[..] else { return None };
        let target = match (group, target) {
            (Group::External, []) => Target::External,
            (Group::Custom, ["metrics"]) => Target::Namespace,
            (Group::Custom, ["pods", "*"]) => Target::Pods { selector: parameter("labelSelector") },
            (Group::Custom, [resource, name]) => {
                Target::Object { resource: (*resource).into(), name: (*name).into() }
            }
            _ => return None,
        };
        let selector =
            parameter(if group == Group::External { "labelSelector" } else { "metricLabelSelector" });
        let labels = equalities(&selector).flatten().collect();
        let query = Self { namespace: namespace.into(), metric: metric.into(), target, labels };
        is_dns_name(namespace).then_some(query)
    }

    /// Returns whether an HPA's metric has the subject and the labels that this query asks for.
    pub(super) fn selects(&self, metric: &Metric) -> bool {
        let has_subject = match (&metric.subject, &self.target) {
            (Subject::External, Target::External) | (Subject::Pods, Target::Pods { .. }) => true,
            (Subject::Object { kind, .. }, Target::Namespace) => kind == "Namespace",
            (Subject::Object { api_version, kind, name }, Target::Object { resource, name: asked }) => {
                let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
                // Without discovery, all that is known of a plural is that it starts as its kind does.
                let ending = plural.strip_prefix(kind.to_lowercase().trim_end_matches('y'));
                name == asked && group == group_of(api_version) && ending.is_some_and(|it| it.len() <= 3)
            }
            _ => false,
        };
        has_subject && includes(&metric.labels, &self.labels)
    }

    /// Returns the attributes to authorise, which are those that the API server derives from the same path.
    pub(super) fn attributes(&self, group: Group) -> ResourceAttributes {
        let metric = Some(self.metric.as_str());
        let (verb, resource, name, subresource) = match &self.target {
            Target::External => ("list", self.metric.as_str(), None, None),
            Target::Object { resource, name } => ("get", resource.as_str(), Some(name.as_str()), metric),
            Target::Namespace => ("get", "metrics", metric, None),
            Target::Pods { .. } => ("get", "pods", Some("*"), metric),
        };
        let (group, version) = group.api_version().split_once('/').unzip();
        ResourceAttributes {
            namespace: Some(self.namespace.clone()),
            verb: Some(verb.into()),
            group: group.map(String::from),
            version: version.map(String::from),
            resource: Some(resource.into()),
            name: name.map(String::from),
            subresource: subresource.map(String::from),
            ..ResourceAttributes::default()
        }
    }
}

/// Returns a label selector's terms, with `None` for each term that is not `key=value`.
pub(super) fn equalities(selector: &str) -> impl Iterator<Item = Option<(String, String)>> {
    selector.split(',').filter(|term| !term.is_empty()).map(|term| {
        let (key, value) = term.split_once('=').filter(|(key, _)| !key.ends_with('!'))?;
        Some((key.trim().into(), value.trim_start_matches('=').trim().into()))
    })
}

pub(super) fn includes(all: &Labels, some: &Labels) -> bool {
    some.iter().all(|(key, value)| all.get(key) == Some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(path: &str) -> Option<Query> {
        let uri: Uri = format!("/apis/external.metrics.k8s.io/v1beta1{path}").parse().unwrap();
        let (group, segments) = split_path(uri.path())?;
        Query::parse(group, &segments, &uri)
    }

    #[test]
    fn only_equalities_are_labels_and_no_path_can_leave_its_namespace() {
        let query = parse("/namespaces/shop/orders?labelSelector=a%3D%3D1,b+in+(2,3),c!%3D4,d%3D5").unwrap();
        assert_eq!(query.labels, [("a".into(), "1".into()), ("d".into(), "5".into())].into());
        for path in [
            "/namespaces/shop/..%2Fblog%2Fm",
            "/namespaces/shop/..",
            "/namespaces//m",
            "/namespaces/a%3Fb/m",
            "x/namespaces/a/m",
        ] {
            assert_eq!(parse(path), None, "{path}");
        }
    }
}
