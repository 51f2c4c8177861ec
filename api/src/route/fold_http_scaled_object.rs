//! Validates an HTTPScaledObject and converts it to a [`Route`].

use std::time::{Duration, SystemTime};

use super::{ColdStart, Destination, Findings, Metrics, Route, RouteKind, Rule, Timeouts};
use crate::{ObjectKey, crd::HTTPScaledObjectSpec, duration::positive};

const DEFAULT_TARGET: i64 = 100;
const DEFAULT_FAILOVER_SECONDS: i32 = 30;

pub(super) fn fold(
    key: ObjectKey,
    created: SystemTime,
    spec: HTTPScaledObjectSpec,
    findings: &mut Findings,
) -> Route {
    let paths = spec.path_prefixes.iter().flatten().map(String::as_str);
    let hosts = spec.hosts.as_deref().unwrap_or_default();
    let headers = spec.headers.as_deref().unwrap_or_default();
    let rules = Vec::from_iter(Rule::fold("spec", hosts, paths, headers, findings));
    Rule::check_size("spec.hosts", &rules, findings);

    let destination = |field: &str, service: &str, port, port_name, findings: &mut Findings| {
        let service = key.sibling(findings.service(&format!("{field}.service"), service));
        Destination::new(service, findings.port(field, port, port_name))
    };
    let to = &spec.scale_target_ref;
    let target = destination("spec.scaleTargetRef", &to.service, to.port, to.port_name.as_deref(), findings);
    let fallback = spec.cold_start_timeout_failover_ref.as_ref().and_then(|to| {
        findings.optional("the failover", |findings| {
            let field = "spec.coldStartTimeoutFailoverRef";
            Box::new(destination(field, &to.service, to.port, to.port_name.as_deref(), findings))
        })
    });

    Route {
        rules,
        metrics: metrics(&spec, findings),
        timeouts: timeouts(&spec, findings),
        cold_start: ColdStart { fallback, ..ColdStart::default() },
        ..Route::new(RouteKind::HttpScaledObject, key, created, target)
    }
}

fn metrics(spec: &HTTPScaledObjectSpec, findings: &mut Findings) -> Metrics {
    let metric = spec.scaling_metric.as_ref();
    if let Some(rate) = metric.and_then(|metric| metric.request_rate.as_ref()) {
        let target = target("spec.scalingMetric.requestRate.targetValue", rate.target_value, findings);
        let rate = findings.rate(target, rate.window.as_deref(), rate.granularity.as_deref());
        return Metrics { concurrency: None, rate: Some(rate) };
    }
    let (field, value) = match metric.and_then(|metric| metric.concurrency.as_ref()) {
        Some(concurrency) => ("spec.scalingMetric.concurrency.targetValue", concurrency.target_value),
        None => ("spec.targetPendingRequests", spec.target_pending_requests.map(i64::from)),
    };
    Metrics { concurrency: Some(target(field, value, findings)), rate: None }
}

/// Replaces a target that is not positive. This kind's schema admits any integer, and such objects must keep routing.
fn target(field: &str, value: Option<i64>, findings: &mut Findings) -> i64 {
    let value = value.unwrap_or(DEFAULT_TARGET);
    if value < 1 {
        findings.warn(field, format!("{value} is not positive; {DEFAULT_TARGET} is used"));
        return DEFAULT_TARGET;
    }
    value
}

fn timeouts(spec: &HTTPScaledObjectSpec, findings: &mut Findings) -> Timeouts {
    let given = spec.timeouts.as_ref();
    let wait = given.and_then(|timeouts| timeouts.condition_wait.as_deref());
    let wait = findings.duration("spec.timeouts.conditionWait", wait).and_then(positive);
    let header = given.and_then(|timeouts| timeouts.response_header.as_deref());
    let response_header = findings.duration("spec.timeouts.responseHeader", header).and_then(positive);
    let failover = spec.cold_start_timeout_failover_ref.as_ref().and_then(|failover| {
        let seconds = failover.timeout_seconds.unwrap_or(DEFAULT_FAILOVER_SECONDS);
        positive(Duration::from_secs(seconds.try_into().ok()?))
    });
    Timeouts { readiness: failover.or(wait), request: None, response_header }
}
