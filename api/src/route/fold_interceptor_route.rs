//! Validates an InterceptorRoute and converts it to a [`Route`].

use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::{
    ColdStart, DEFAULT_CONCURRENCY, Destination, DoNotWake, Findings, LocalReply, Metrics, ReplyBody, Route,
    RouteKind, Rule, StaticRoute, Timeouts, WaitingPage,
};
use crate::{ObjectKey, crd, duration::positive, service::PortRef};

const DEFAULT_PAGE_AFTER: Duration = Duration::from_secs(2);
const MIN_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Only the server sets these headers. A route that set them could desynchronise a connection that an ingress shares
/// between tenants.
const FRAMING_HEADERS: [HeaderName; 4] =
    [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION, header::UPGRADE];

pub(super) fn fold(
    key: ObjectKey,
    created: SystemTime,
    spec: crd::InterceptorRouteSpec,
    findings: &mut Findings,
) -> Route {
    let to = &spec.target;
    let target = Destination {
        service: key.sibling(findings.service("spec.target.service", &to.service)),
        port: match (to.port, to.port_name.as_deref()) {
            (None, None) if spec.attach.is_some() => PortRef::First,
            (number, name) => findings.port("spec.target", number, name),
        },
        tls: to.tls,
        max_requests_per_pod: to.max_requests_per_pod.and_then(|most| {
            NonZeroUsize::new(findings.require_at_least("spec.target.maxRequestsPerPod", most, 1))
        }),
        releases_early: false,
    };
    let timeouts = spec.timeouts.map_or_else(Timeouts::default, |given| Timeouts {
        readiness: findings.duration("spec.timeouts.readiness", given.readiness.as_deref()),
        request: findings.duration("spec.timeouts.request", given.request.as_deref()),
        response_header: findings.duration("spec.timeouts.responseHeader", given.response_header.as_deref()),
    });
    let static_routes = spec.static_routes.into_iter().flatten().enumerate().map(|(index, given)| {
        let field = format!("spec.staticRoutes[{index}]");
        let rules = rules(&format!("{field}.rules"), &given.rules, findings);
        if let Some(index) = given.rules.iter().position(|rule| rule.models.iter().flatten().next().is_some())
        {
            findings.error(format!("{field}.rules[{index}].models"), "only spec.rules can have models");
        }
        let field = format!("{field}.response");
        let response = local_reply(&key, &field, given.response, StatusCode::OK, findings);
        StaticRoute { rules, response, always: given.response_mode == Some(crd::ResponseMode::Always) }
    });
    let static_routes = static_routes.collect();
    let do_not_wake = spec.do_not_wake.into_iter().flatten().enumerate();
    let do_not_wake = do_not_wake
        .filter_map(|(index, given)| DoNotWake::fold(&format!("spec.doNotWake[{index}]"), given, findings));
    Route {
        static_routes,
        do_not_wake: do_not_wake.collect(),
        rules: rules("spec.rules", spec.rules.as_deref().unwrap_or_default(), findings),
        metrics: metrics(spec.scaling_metric.as_ref(), findings),
        timeouts,
        cold_start: spec.cold_start.map(|given| cold_start(&key, given, findings)).unwrap_or_default(),
        wake_with: spec.wake_with.iter().flatten().map(|name| key.sibling(name)).collect(),
        burst: spec.burst == Some(true),
        attach: spec.attach.is_some(),
        ..Route::new(RouteKind::InterceptorRoute, key, created, target)
    }
}

fn rules(field: &str, given: &[crd::RoutingRule], findings: &mut Findings) -> Vec<Rule> {
    let fold = |(index, rule): (usize, &crd::RoutingRule)| {
        let hosts = rule.hosts.as_deref().unwrap_or_default();
        let paths = rule.paths.iter().flatten().map(|path| path.value.as_str());
        let headers = rule.headers.as_deref().unwrap_or_default();
        let models = BTreeSet::from_iter(rule.models.iter().flatten().map(|name| name.as_str().into()));
        let folded = Rule::fold(&format!("{field}[{index}]"), hosts, paths, headers, findings)?;
        Some(Rule { models: models.into_iter().collect(), ..folded })
    };
    let mut rules = Vec::with_capacity(given.len());
    rules.extend(given.iter().enumerate().filter_map(fold));
    Rule::check_size(field, &rules, findings);
    rules
}

fn metrics(given: Option<&crd::ScalingMetric>, findings: &mut Findings) -> Metrics {
    let Some(given) = given else { return Metrics { concurrency: Some(DEFAULT_CONCURRENCY), rate: None } };
    if given.concurrency.is_none() && given.request_rate.is_none() {
        findings.error("spec.scalingMetric", "set concurrency, requestRate or both");
    }
    let concurrency = given.concurrency.as_ref().map(|metric| {
        findings.require_at_least("spec.scalingMetric.concurrency.targetValue", metric.target_value, 1);
        metric.target_value.into()
    });
    let rate = given.request_rate.as_ref().map(|metric| {
        findings.require_at_least("spec.scalingMetric.requestRate.targetValue", metric.target_value, 1);
        findings.rate(metric.target_value.into(), metric.window.as_deref(), metric.granularity.as_deref())
    });
    Metrics { concurrency, rate }
}

fn cold_start(key: &ObjectKey, given: crd::ColdStart, findings: &mut Findings) -> ColdStart {
    let fallback = given.fallback.and_then(|crd::Fallback { service }| {
        let field = "spec.coldStart.fallback.service";
        findings.optional("the fallback", |findings| {
            let name = key.sibling(findings.service(&format!("{field}.name"), &service.name));
            let port = findings.port(field, service.port, service.port_name.as_deref());
            Box::new(Destination { tls: service.tls, ..Destination::new(name, port) })
        })
    });
    let placeholder = given.placeholder.map(|placeholder| {
        let field = "spec.coldStart.placeholder.response";
        Box::new(local_reply(key, field, placeholder.response, StatusCode::SERVICE_UNAVAILABLE, findings))
    });
    let max_pending = given
        .max_pending_requests
        .map(|most| findings.require_at_least("spec.coldStart.maxPendingRequests", most, 0));
    let on_overflow = given.overflow == Some(crd::Overflow::Placeholder);
    if on_overflow && placeholder.is_none() {
        findings.warn("spec.coldStart.overflow", "there is no placeholder to serve; overflow is rejected");
    }
    let waiting_page = given.waiting_page.and_then(|page| {
        findings.optional("the waiting page", |findings| {
            let after = findings.duration("spec.coldStart.waitingPage.after", page.after.as_deref());
            let after = after.unwrap_or(DEFAULT_PAGE_AFTER);
            Box::new(WaitingPage { after, title: page.title, message: page.message })
        })
    });
    let placeholder_on_overflow = on_overflow && max_pending.is_some();
    let interval = findings.duration("spec.coldStart.streamKeepAlive", given.stream_keep_alive.as_deref());
    let stream_keep_alive = interval.and_then(positive).map(|interval| interval.max(MIN_KEEP_ALIVE));
    ColdStart { waiting_page, fallback, placeholder, placeholder_on_overflow, max_pending, stream_keep_alive }
}

fn local_reply(
    key: &ObjectKey,
    field: &str,
    given: crd::ResponseSpec,
    default_status: StatusCode,
    findings: &mut Findings,
) -> LocalReply {
    let status = given.status_code.map_or(default_status, |code| {
        let final_code = u16::try_from(code).ok().filter(|code| (200..600).contains(code));
        final_code.and_then(|code| StatusCode::from_u16(code).ok()).unwrap_or_else(|| {
            let message = format!("{code} is not a final status; {} is used", default_status.as_u16());
            findings.warn(format!("{field}.statusCode"), message);
            default_status
        })
    });
    let mut headers = HeaderMap::new();
    for (name, value) in given.headers.iter().flatten() {
        let problem = match (HeaderName::try_from(name), HeaderValue::from_bytes(value.trim().as_bytes())) {
            (Ok(name), _) if FRAMING_HEADERS.contains(&name) => "is set by the server",
            (Ok(name), Ok(value)) => match headers.try_insert(name, value) {
                Ok(_) => continue,
                Err(_) => "is one header too many",
            },
            _ => "is not a valid header",
        };
        findings.warn(format!("{field}.headers.{name}"), format!("{problem}, and is ignored"));
    }
    if given.body.is_some() && given.body_from_config_map.is_some() {
        findings.error(field, "set body or bodyFromConfigMap, not both");
    }
    let body = match given.body_from_config_map {
        None => ReplyBody::Inline(given.body.unwrap_or_default().into_bytes().into()),
        Some(from) => ReplyBody::ConfigMap {
            name: key.sibling(findings.require_name(&format!("{field}.bodyFromConfigMap.name"), &from.name)),
            key: from.key.filter(|key| !key.is_empty()),
        },
    };
    LocalReply { status, headers, body }
}
