//! Explains what keeps an app from sleeping, and when it would sleep.

use jiff::Timestamp;
use kube::ResourceExt;
use rouse_api::{
    attach::{CHILD_LABEL, SLEEP_AFTER},
    owner_references::owner_of_kind,
    polling::DEFAULT_LINGER,
    route::{AWAKE_UNTIL, Observed},
    scaled_object::{DEFAULT_COOLDOWN_SECONDS, KEEP_AWAKE_ANNOTATIONS, LINGER_KEY, is_annotated, paused_by},
};

use crate::{
    chain::{RouteFacts, Scaling},
    fields,
    overview::{DescribeWake, Traffic},
    text::count,
};

/// Returns a sentence for each reason to stay awake. The last sentence says when the app would sleep.
pub fn reasons(
    RouteFacts { route, object: stored, scaling, traffic, snapshot, .. }: &RouteFacts<'_>,
) -> Vec<String> {
    let Some(Scaling { object, generated_from, spec }) = scaling else {
        return vec!["No ScaledObject takes its workload to zero.".into()];
    };
    let mut reasons = Vec::new();
    if let Some(annotation) = paused_by(&object.metadata) {
        reasons.push(format!("The annotation {annotation} pauses its scaling."));
    }
    let mut annotations = KEEP_AWAKE_ANNOTATIONS.into_iter().filter(|it| is_annotated(object, it)).peekable();
    if annotations.peek().is_some() {
        let reason = |name| format!("It does not sleep while its ScaledObject has the annotation {name}.");
        reasons.extend(annotations.map(reason));
        return reasons;
    }
    let now = Timestamp::now();
    if let Some(until) = route.awake.until.filter(|until| *until > now) {
        reasons.push(format!(
            "The annotation {AWAKE_UNTIL} keeps it awake until {until}. `rouse sleep` ends that."
        ));
    }
    if let Some(hours) = &route.awake.hours {
        let when = if hours.open_since(now).is_some() { "include" } else { "do not include" };
        reasons.push(format!("It stays awake in its office hours, {hours}, which {when} this moment."));
        let observed = stored.map(Observed::from_object).unwrap_or_default();
        let woken = observed.last_wake.map(|wake| wake.time.0).max(route.awake.until);
        let slept = observed.last_sleep.filter(|sleep| sleep.refusal.is_none()).map(|sleep| sleep.time.0);
        if let Some(slept) = slept
            .filter(|slept| Some(*slept) >= woken && hours.open_since(now).is_some_and(|at| at <= *slept))
        {
            reasons.push(format!("It was sent to sleep at {slept}, which suspends them until a request, `rouse wake` or their next range."));
        }
    }
    for trigger in &spec.triggers {
        let other = match trigger.route() {
            Some((_, name)) if *name == *route.key.name => continue,
            Some((_, name)) => format!("trigger for route {name}"),
            None => format!("{} trigger", trigger.kind),
        };
        reasons
            .push(format!("Its ScaledObject also has a {other}, which keeps it awake while that is active."));
    }
    let others = snapshot.catalog.serving_routes().filter(|other| other.key != route.key);
    for leader in others.filter(|other| !route.attach && other.wake_with.contains(&route.key)) {
        let name = &leader.key.name;
        reasons.push(format!("It stays awake for as long as route {name} does, which names it in wakeWith."));
    }
    if let Some(traffic) = traffic {
        describe_traffic(traffic, &mut reasons);
    }

    let is_generated = owner_of_kind(&object.metadata, &route.kind.resource()).is_some();
    let fields = fields::scaling(generated_from.or(is_generated.then_some(route.kind)));
    let min = spec.min_replica_count.unwrap_or(0);
    if min > 0 && object.data["spec"]["idleReplicaCount"] != 0 {
        reasons.push(format!("It never sleeps, because {} is {min}.", fields.min));
        return reasons;
    }
    let cooldown = spec.cooldown_period.unwrap_or(DEFAULT_COOLDOWN_SECONDS);
    if stored.is_some_and(|route| route.labels().contains_key(CHILD_LABEL))
        && generated_from.or(is_generated.then_some(route.kind)).is_some()
    {
        let idle = DEFAULT_LINGER.as_secs() + u64::from(cooldown.unsigned_abs());
        reasons.push(format!(
            "It sleeps once it has had no request for at least {idle}s (the annotation {SLEEP_AFTER})."
        ));
        return reasons;
    }
    let linger = spec.triggers.iter().find_map(|trigger| trigger.metadata.get(LINGER_KEY));
    let window = route.metrics.rate.map(|rate| format!(" or the rate window of {}s", rate.window.as_secs()));
    reasons.push(format!(
        "It sleeps once it has had no request for the linger time of {}{}, and then for {}s ({}).",
        linger.map_or("30s", String::as_str),
        window.unwrap_or_default(),
        cooldown,
        fields.cooldown
    ));
    reasons
}

fn describe_traffic(traffic: &Traffic, reasons: &mut Vec<String>) {
    if traffic.in_flight > 0 {
        let requests = count(traffic.in_flight, "request");
        reasons.push(format!(
            "It has {requests} in flight. A WebSocket, a stream or a TCP connection counts until it closes."
        ));
    }
    if let Some(wake) = &traffic.waking {
        reasons.push(format!(
            "It has been waking for {}, and stays up until a pod is ready or timeouts.readiness has passed.",
            wake.age()
        ));
    }
    if let Some(request) = &traffic.last_request {
        let mut reason = format!("The last request came {} ago: {}.", request.age(), request.cause());
        if traffic.requests_per_second > 0.0 {
            reason += " If that is an uptime check, answer it with a static route. If it is a crawler, name it in doNotWake.";
        }
        reasons.push(reason);
    }
}
