//! Divides a wake's time into parts by its pod's timestamps, and names the change that would save most.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Container, Event, Pod, Probe},
    jiff::Timestamp,
};
use rouse_api::{
    crd::{Wake, WakeParts},
    duration,
    route::{Observed, Route},
};

use crate::{chain::RouteFacts, overview::DescribeWake};

/// A pod's timestamps are cut to the second, so a shorter part is no ground for advice.
const LONG_PART_MILLISECONDS: i64 = 2_000;
const DEFAULT_PERIOD_SECONDS: i32 = 10;

/// Returns the time at which the last of the pod's containers started, if all are running.
pub fn running_since(pod: &Pod) -> Option<Timestamp> {
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    let starts = statuses.iter().map(|it| Some(it.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0));
    starts.collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// Divides a wake that ended with this pod. `pulls` are the pod's Events with the reason `Pulled`.
pub fn divide(route: &Route, wake: &Wake, pod: &Pod, pulls: &[Event]) -> Option<WakeParts> {
    let total = wake.start_milliseconds.filter(|total| *total > 0)?;
    // The times come from several clocks, so each is kept between the one before it and the end.
    let offset = |time: Timestamp, earliest: i64| {
        (time.as_millisecond() - wake.time.0.as_millisecond()).clamp(earliest, total)
    };
    let created = offset(pod.metadata.creation_timestamp.as_ref()?.0, 0);
    let scheduled = scheduled_at(pod).map_or(created, |time| offset(time, created));
    let running = offset(running_since(pod)?, scheduled);
    let pulling = pulls.iter().filter_map(pull_time).fold(Duration::ZERO, Duration::saturating_add);
    let pulling = pulling.as_millis().try_into().unwrap_or(i64::MAX).min(running - scheduled);
    let parts = WakeParts {
        keda_milliseconds: created,
        scheduling_milliseconds: scheduled - created,
        pulling_milliseconds: pulling,
        starting_milliseconds: running - scheduled - pulling,
        readiness_milliseconds: total - running,
        advice: None,
    };
    // An irregular wake's first part may hold the life of another pod.
    let advice = advise(&parts, route, pod).filter(|_| !wake.irregular);
    Some(WakeParts { advice: advice.map(Into::into), ..parts })
}

fn scheduled_at(pod: &Pod) -> Option<Timestamp> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    Some(conditions.iter().find(|it| it.type_ == "PodScheduled")?.last_transition_time.as_ref()?.0)
}

/// Reads the kubelet's message, which is the only record of a pull's length. An image that was present has none.
fn pull_time(event: &Event) -> Option<Duration> {
    let (before, _) = event.message.as_ref()?.rsplit_once(" including waiting)")?;
    duration::parse(before.rsplit_once('(')?.1).ok()
}

fn advise(parts: &WakeParts, route: &Route, pod: &Pod) -> Option<&'static str> {
    let spec = pod.spec.as_ref()?;
    let inits = spec.init_containers.as_deref().unwrap_or_default();
    let always_pulls = spec.containers.iter().any(|it| it.image_pull_policy.as_deref() == Some("Always"));
    let pulling = if always_pulls {
        "Set imagePullPolicy to IfNotPresent, and keep the image on the nodes."
    } else {
        "Keep the image on the nodes, or make it smaller."
    };
    let starting = if inits.is_empty() {
        "Give the pod fewer or smaller volumes, and look at the node's network plugin."
    } else {
        "Shorten the pod's init containers."
    };
    let has_gates = spec.readiness_gates.iter().flatten().next().is_some();
    let probes = inits.iter().chain(&spec.containers).flat_map(probes_of).collect::<Vec<_>>();
    let choices = [
        (
            parts.keda_milliseconds,
            "Use an external-push trigger, and see whether KEDA needs a higher --kube-api-qps.",
        ),
        (parts.scheduling_milliseconds, "Keep a node with room for the pod."),
        (parts.pulling_milliseconds, pulling),
        (parts.starting_milliseconds, starting),
        (
            parts.readiness_milliseconds,
            readiness_advice(parts.readiness_milliseconds, route, has_gates, &probes),
        ),
    ];
    let long = choices.into_iter().filter(|(millis, _)| *millis >= LONG_PART_MILLISECONDS);
    long.max_by_key(|(millis, _)| *millis).map(|(_, advice)| advice)
}

fn probes_of(container: &Container) -> impl Iterator<Item = &Probe> {
    container.startup_probe.iter().chain(&container.readiness_probe)
}

/// Blames a probe's setting only if that can account for half of the time.
fn readiness_advice(millis: i64, route: &Route, has_gates: bool, probes: &[&Probe]) -> &'static str {
    let explains = |seconds: i32| 2_000 * i64::from(seconds) >= millis;
    let has_long_period =
        probes.iter().any(|it| explains(it.period_seconds.unwrap_or(DEFAULT_PERIOD_SECONDS)));
    if probes.iter().any(|probe| probe.initial_delay_seconds.is_some_and(explains)) {
        "Lower the probes' initialDelaySeconds."
    } else if has_long_period && probes.iter().any(|probe| probe.exec.is_some()) {
        "Replace the exec probe with an HTTP, TCP or gRPC one, which Rouse can run itself."
    } else if has_long_period && (has_gates || !route.target.releases_early) {
        "Lower the probes' periodSeconds."
    } else {
        "Make the app itself start faster."
    }
}

/// Lists the parts in their order, and then gives the advice.
pub fn describe(parts: &WakeParts) -> String {
    let named = [
        ("KEDA", parts.keda_milliseconds),
        ("scheduling", parts.scheduling_milliseconds),
        ("pulling the image", parts.pulling_milliseconds),
        ("starting the container", parts.starting_milliseconds),
        ("getting ready", parts.readiness_milliseconds),
    ];
    let list = named.map(|(name, millis)| format!("{name} {:.1}s", millis as f64 / 1e3)).join(", ");
    match &parts.advice {
        Some(advice) => format!("{list}. To save most: {advice}"),
        None => format!("{list}."),
    }
}

/// Describes the route's last wake, if its parts are known.
pub fn of_last_wake(facts: &RouteFacts<'_>) -> Option<String> {
    let wake = Observed::from_object(facts.object?).last_wake?;
    let parts = describe(wake.parts.as_ref()?);
    Some(format!("The last wake, {} ago, took {}: {parts}", wake.age(), wake.took()))
}

#[cfg(test)]
mod tests;
