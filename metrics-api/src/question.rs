//! What a request asks for.

use crate::hpa::Labels;
use http::Uri;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use percent_encoding::percent_decode_str;
use rouse_api::is_dns_name;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Group {
    External,
    Custom,
}

impl Group {
    pub(super) fn api_version(self) -> &'static str {
        match self {
            Self::External => "external.metrics.k8s.io/v1beta1",
            Self::Custom => "custom.metrics.k8s.io/v1beta2",
        }
    }

    /// The group of a path, and the path's decoded segments below it.
    pub(super) fn of(path: &str) -> Option<(Self, Vec<String>)> {
        let below =
            |group: Self| Some((group, path.strip_prefix("/apis/")?.strip_prefix(group.api_version())?));
        let (group, rest) = [Self::External, Self::Custom].into_iter().find_map(below)?;
        let mut segments = rest
            .trim_end_matches('/')
            .split('/')
            .map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned());
        segments.next().filter(String::is_empty).map(|_| (group, segments.collect()))
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Question {
    pub(super) namespace: String,
    pub(super) metric: String,
    pub(super) about: About,
    /// Of the metric.
    pub(super) labels: Labels,
}

#[derive(Debug, PartialEq)]
pub(super) enum About {
    External,
    /// `resource` is `PLURAL.GROUP`.
    Object {
        resource: String,
        name: String,
    },
    Namespace,
    Pods {
        selector: String,
    },
}

impl Question {
    pub(super) fn parse(group: Group, segments: &[String], uri: &Uri) -> Option<Self> {
        let parameter = |name: &str| {
            let mut pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
        };
        // What is authorised here must be what KEDA's adapter reads from the same path.
        let is_plain = |segment: &&str| !segment.contains('/') && !segment.trim_matches('.').is_empty();
        let segments =
            segments.iter().map(|it| Some(it.as_str()).filter(is_plain)).collect::<Option<Vec<_>>>()?;
        let ["namespaces", namespace, ref about @ .., metric] = segments[..] else { return None };
        let about = match (group, about) {
            (Group::External, []) => About::External,
            (Group::Custom, ["metrics"]) => About::Namespace,
            (Group::Custom, ["pods", "*"]) => About::Pods { selector: parameter("labelSelector") },
            (Group::Custom, [resource, name]) => {
                About::Object { resource: (*resource).into(), name: (*name).into() }
            }
            _ => return None,
        };
        let selector =
            parameter(if group == Group::External { "labelSelector" } else { "metricLabelSelector" });
        let (namespace, metric, labels) =
            (namespace.to_owned(), metric.to_owned(), equalities(&selector).flatten().collect());
        is_dns_name(&namespace).then_some(Self { namespace, metric, about, labels })
    }

    /// As the API server reads the same path.
    pub(super) fn attributes(&self, group: Group) -> ResourceAttributes {
        let metric = Some(self.metric.as_str());
        let (verb, resource, name, subresource) = match &self.about {
            About::External => ("list", self.metric.as_str(), None, None),
            About::Object { resource, name } => ("get", resource.as_str(), Some(name.as_str()), metric),
            About::Namespace => ("get", "metrics", metric, None),
            About::Pods { .. } => ("get", "pods", Some("*"), metric),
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

/// A selector's terms, with `None` for each part that is not `key=value`.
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

    fn parse(path: &str) -> Option<Question> {
        let uri: Uri = format!("/apis/external.metrics.k8s.io/v1beta1{path}").parse().unwrap();
        let (group, segments) = Group::of(uri.path())?;
        Question::parse(group, &segments, &uri)
    }

    #[test]
    fn only_equalities_are_labels_and_no_path_can_leave_its_namespace() {
        let question =
            parse("/namespaces/shop/orders?labelSelector=a%3D%3D1,b+in+(2,3),c!%3D4,d%3D5").unwrap();
        assert_eq!(question.labels, [("a".into(), "1".into()), ("d".into(), "5".into())].into());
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
