//! What keeps an app from sleeping.

use rouse_api::{
    owner_references::owner_of_kind,
    route::Route,
    scaled_object::{DEFAULT_COOLDOWN_SECONDS, is_annotated, paused_by},
};
use rouse_diagnosis::overview::DescribeWake;
use rouse_diagnosis::overview::Traffic;

use super::chain::Scaling;
use crate::{input::bounds, output::count};

const HOLDING_ANNOTATIONS: [&str; 2] =
    ["autoscaling.keda.sh/paused-scale-in", "autoscaling.keda.sh/force-activation"];

/// The last sentence is about when it would sleep.
pub(super) fn reasons(
    route: &Route,
    scaling: Option<&Scaling<'_>>,
    traffic: Option<&Traffic>,
) -> Vec<String> {
    let Some(Scaling { object, generated_from, spec }) = scaling else {
        return vec!["No ScaledObject takes its workload to zero.".into()];
    };
    let is_generated = owner_of_kind(&object.metadata, &route.kind.resource()).is_some();
    let [minimum, _, cooldown, _] = bounds::fields(generated_from.or(is_generated.then_some(route.kind)));
    let mut reasons = Vec::from_iter(
        paused_by(&object.metadata)
            .map(|annotation| format!("The annotation {annotation} pauses its scaling.")),
    );
    let holding = HOLDING_ANNOTATIONS.into_iter().filter(|annotation| is_annotated(object, annotation));
    let mut holding: Vec<_> = holding
        .map(|annotation| {
            format!("It does not sleep while its ScaledObject has the annotation {annotation}.")
        })
        .collect();
    if !holding.is_empty() {
        reasons.append(&mut holding);
        return reasons;
    }
    for trigger in spec
        .triggers
        .iter()
        .filter(|trigger| trigger.route().is_none_or(|(_, name)| *name != *route.key.name))
    {
        let other = trigger
            .route()
            .map_or(format!("{} trigger", trigger.kind), |(_, name)| format!("trigger for route {name}"));
        reasons
            .push(format!("Its ScaledObject also has a {other}, which keeps it awake while that is active."));
    }
    if let Some(traffic) = traffic {
        let open = traffic.in_flight;
        reasons.extend((open > 0).then(|| {
            format!(
                "It has {} in flight. A WebSocket or a stream counts until it closes.",
                count(open as usize, "request")
            )
        }));
        reasons.extend(traffic.waking.iter().map(|wake| {
            format!("It has been waking for {}, and stays up until a pod is ready or timeouts.readiness has passed.", wake.age())
        }));
        reasons.extend(traffic.last_request.iter().map(|request| {
            let advice = if traffic.requests_per_second > 0.0 {
                " If that is an uptime check, answer it with a static route."
            } else {
                ""
            };
            format!("The last request came {} ago: {}.{advice}", request.age(), request.cause())
        }));
    }
    let linger =
        spec.triggers.iter().find_map(|trigger| trigger.metadata.get("linger")).map_or("30s", String::as_str);
    let window = route
        .metrics
        .rate
        .map_or(String::new(), |rate| format!(" or the rate window of {}s", rate.window.as_secs()));
    reasons.push(match spec.min_replica_count.filter(|least| *least > 0 && object.data["spec"]["idleReplicaCount"] != 0) {
        Some(least) => format!("It never sleeps, because {minimum} is {least}."),
        None => format!(
            "It sleeps once it has had no request for the linger time of {linger}{window}, and then for {}s ({cooldown}).",
            spec.cooldown_period.unwrap_or(DEFAULT_COOLDOWN_SECONDS)
        ),
    });
    reasons
}
