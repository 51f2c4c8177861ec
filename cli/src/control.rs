//! `rouse wake` and `rouse sleep`: annotate routes, and wait for what the scaler makes of that.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use rouse_api::ObjectKey;
use rouse_diagnosis::{
    overview::{Phase, RouteState, roughly},
    text::hint,
};
use rouse_platform::describe;
use tokio::time::Instant;

use crate::{
    output::{printable, say},
    site::{Annotations, Site},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The user is told what is being waited for after this long.
const NOTICE_AFTER: Duration = Duration::from_secs(6);
const AT_ONCE: usize = 16;
/// With these problems no pod will ever come, so there is nothing to wait for.
const HOPELESS: [&str; 3] = ["InvalidSpec", "Paused", "Uninstalled"];

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// The app is to be ready, and to stay awake for this long from then.
    Awake(Duration),
    Asleep,
}

enum Progress {
    Reached,
    Failed(String),
    Waiting(String),
}

/// Returns the routes of these names, or that attach Services of these names. No names stand for every route.
pub(crate) async fn choose(site: &Site, names: &[String], selector: Option<&str>) -> Result<Vec<RouteState>> {
    let mut routes = site.states().await?;
    // An InterceptorRoute does the routing for an HTTPScaledObject of its name, and comes after it.
    routes.reverse();
    routes.dedup_by_key(|route| route.key());
    routes.reverse();
    let place = site.namespace.as_ref().map_or(String::new(), |name| format!(" in namespace {name}"));
    let has_name =
        |route: &RouteState, name: &str| *route.name == *name || route.attaches.as_deref() == Some(name);
    if let Some(name) = names.iter().find(|name| !routes.iter().any(|route| has_name(route, name))) {
        let hint = hint(name, routes.iter().map(|route| &*route.name));
        bail!("there is no route or attached Service {name}{place}{hint}");
    }
    routes.retain(|route| names.is_empty() || names.iter().any(|name| has_name(route, name)));
    if let Some(selector) = selector {
        site.select(&mut routes, selector).await?;
    }
    ensure!(!routes.is_empty(), "no route was found{place}");
    Ok(routes)
}

/// Returns whether every route got there within `patience`. With a zero, it only asks.
pub(crate) async fn pursue(
    site: &mut Site,
    routes: Vec<RouteState>,
    goal: Goal,
    patience: Duration,
) -> Result<bool> {
    let started = Instant::now();
    let asked_at = whole_seconds_now()?;
    // A start that is slower than `--for` must not be given up while someone waits for it.
    let annotations = goal.annotations(asked_at, patience)?;
    let mut is_done = true;
    let mut pending = HashMap::<(ObjectKey, String), Option<String>>::new();
    let ask = async |route: RouteState| (site.annotate(&route, annotations).await, route);
    for (result, route) in stream::iter(routes).map(ask).buffered(AT_ONCE).collect::<Vec<_>>().await {
        match result {
            Ok(()) if patience.is_zero() => tell(&route.key(), &format!("has been asked to {}", goal.verb())),
            Ok(()) => _ = pending.insert((route.key(), route.kind), None),
            Err(error) => is_done = fail(&route.key(), goal, &describe(&*error)),
        }
    }
    while !pending.is_empty() {
        site.follow_for(POLL_INTERVAL).await;
        let mut left = std::mem::take(&mut pending);
        for route in site.states().await? {
            let id = (route.key(), route.kind.clone());
            let Some(mut told) = left.remove(&id) else { continue };
            let progress = goal.progress(&route, asked_at);
            if let Progress::Waiting(cause) = &progress
                && started.elapsed() < patience
            {
                if started.elapsed() >= NOTICE_AFTER && told.replace(cause.clone()).as_ref() != Some(cause) {
                    tell(&id.0, &format!("is waiting to {}: {cause}", goal.verb()));
                }
                pending.insert(id, told);
            } else {
                is_done &= conclude(site, &route, goal, progress, patience).await?;
            }
        }
        for (key, _) in left.keys() {
            is_done = fail(key, goal, "its route is gone");
        }
    }
    Ok(is_done)
}

/// Tells the user how it ended for one route, and returns whether that was well.
async fn conclude(
    site: &Site,
    route: &RouteState,
    goal: Goal,
    progress: Progress,
    patience: Duration,
) -> Result<bool> {
    let key = route.key();
    let mut outcome = "is asleep".to_owned();
    // The time that was asked for counts from now, and replaces the allowance for the start.
    let annotations = goal.annotations(whole_seconds_now()?, Duration::ZERO)?;
    if let Some(until) = annotations.awake_until {
        site.annotate(route, annotations).await?;
        outcome = format!("is awake, and stays so until {}", until.strftime("%F %R UTC"));
    }
    Ok(match progress {
        Progress::Reached => {
            tell(&key, &outcome);
            true
        }
        Progress::Failed(cause) => fail(&key, goal, &cause),
        Progress::Waiting(cause) => {
            fail(&key, goal, &format!("after {}, {cause}. The request still stands", roughly(patience)))
        }
    })
}

impl Goal {
    fn verb(self) -> &'static str {
        match self {
            Self::Awake(_) => "wake",
            Self::Asleep => "sleep",
        }
    }

    fn annotations(self, now: Timestamp, at_least: Duration) -> Result<Annotations> {
        Ok(match self {
            Self::Awake(time) => {
                Annotations { awake_until: Some(now.checked_add(time.max(at_least))?), sleep_at: None }
            }
            Self::Asleep => Annotations { awake_until: None, sleep_at: Some(now) },
        })
    }

    fn progress(self, route: &RouteState, asked_at: Timestamp) -> Progress {
        let explained = |problem| format!("it has the problem {problem}, which `rouse explain` describes");
        let problem = route.problem.as_deref();
        let answer = route.last_sleep.as_ref().filter(|sleep| sleep.requested.0 >= asked_at);
        match (self, route.state, answer) {
            (_, None, _) => Progress::Failed(explained("InvalidSpec")),
            (Self::Awake(_), Some(Phase::Awake), _) => Progress::Reached,
            (Self::Awake(_), ..) => match problem {
                Some(problem) if HOPELESS.contains(&problem) => Progress::Failed(explained(problem)),
                Some(problem) => Progress::Waiting(explained(problem)),
                None => Progress::Waiting("no pod is ready yet".into()),
            },
            (Self::Asleep, Some(Phase::Asleep), Some(_)) => Progress::Reached,
            (Self::Asleep, _, Some(answer)) => match &answer.refusal {
                Some(refusal) => Progress::Failed(refusal.clone()),
                None => Progress::Waiting("it still has pods, or has been woken again".into()),
            },
            (Self::Asleep, _, None) => {
                Progress::Waiting("it is still in use, or no scaler is running".into())
            }
        }
    }
}

/// A route's status keeps whole seconds, and the time of a request has to compare equal to its copy there.
fn whole_seconds_now() -> Result<Timestamp> {
    Ok(Timestamp::from_second(Timestamp::now().as_second())?)
}

fn tell(route: &ObjectKey, text: &str) {
    say(printable(&format!("{route} {text}")));
}

/// Returns false, for the exit code.
fn fail(route: &ObjectKey, goal: Goal, cause: &str) -> bool {
    eprintln!("{}", printable(&format!("rouse: {route} did not {}: {cause}", goal.verb())));
    false
}
