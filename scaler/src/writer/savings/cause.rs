//! Names what keeps an app awake. Each text completes "kept awake by".

use rouse_api::ObjectKey;
use rouse_demand::{KeptAwake, View};
use rouse_diagnosis::{overview::DescribeWake, text::count};

use crate::writer::scaled_objects::ScaledObject;

/// Thousands of causes share one ConfigMap, and a client or a tenant writes part of each.
const MAX_CHARACTERS: usize = 160;
/// A request that is older than this does not explain why an app with another trigger is awake.
const RECENT_SECONDS: i64 = 3_600;

pub(super) fn of_scaled_app(view: &View, object: &ScaledObject) -> String {
    let routes = || object.routes.iter().map(|(_, route)| route);
    let requests = || {
        let last =
            routes().filter_map(|route| view.last_request_of(route)).max_by_key(|request| request.time.0)?;
        let is_recent = view.wall_clock.duration_since(last.time.0).as_secs() < RECENT_SECONDS;
        (is_recent || object.other_trigger.is_none()).then(|| format!("requests, last {}", last.cause()))
    };
    let cause = (object.held_up_by.clone())
        .or_else(|| routes().find_map(|route| lasting_cause(view, route)))
        .or_else(requests)
        .or_else(|| object.other_trigger.as_ref().map(|kind| format!("its {kind} trigger")))
        .or_else(|| routes().find_map(|route| view.problem(route)).map(problem));
    cause.as_deref().unwrap_or("its cooldown period").chars().take(MAX_CHARACTERS).collect()
}

pub(super) fn of_unscaled_route(view: &View, route: &ObjectKey) -> String {
    let cause = view.problem(route).map(problem);
    cause.as_deref().unwrap_or("having no ScaledObject yet").chars().take(MAX_CHARACTERS).collect()
}

fn problem(reason: &str) -> String {
    format!("the problem {reason}, which `rouse explain` describes")
}

fn lasting_cause(view: &View, key: &ObjectKey) -> Option<String> {
    let Ok(demand) = view.demand(view.catalog.serving(key)?) else {
        return Some("interceptors that do not report".into());
    };
    let (held, in_flight) = demand.reported_requests();
    match view.kept_awake(key) {
        Some(KeptAwake::Until(until)) => Some(format!("`rouse wake`, until {until}")),
        Some(KeptAwake::OfficeHours) => Some("its office hours".into()),
        None if view.is_bypassed(key) => Some("callers that do not pass through Rouse".into()),
        None if view.activity(key).woken_by_group => Some("a route that names it in wakeWith".into()),
        None if held + in_flight > 0 => {
            let last = view.last_request_of(key).map(|request| format!(", last {}", request.cause()));
            Some(format!("{}{}", count(held + in_flight, "open connection"), last.unwrap_or_default()))
        }
        None => None,
    }
}
