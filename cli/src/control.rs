//! `rouse wake` and `rouse sleep`: annotate routes, and wait for what the scaler makes of that.

use std::{collections::HashMap, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use rouse_api::{ObjectKey, crd::Sleep};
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
/// An app that still has pods this long after its sleep has been woken again.
const STOP_TIME: SignedDuration = SignedDuration::from_secs(30);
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
    Reached(String),
    Failed(String),
    Waiting(String),
}

/// What has been asked of one route.
struct Request {
    annotations: Annotations,
    /// The route was to stay awake until this time already, which a shorter wake must not take away.
    earlier_until: Option<Timestamp>,
    /// The route has been seen with our annotation, so another value from now on is someone else's.
    has_arrived: bool,
    /// The user has been told of this cause for waiting.
    told: Option<String>,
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
    let mut is_done = true;
    let mut pending = HashMap::new();
    let ask = async |route: RouteState| (goal.ask(site, &route, patience).await, route);
    for (result, route) in stream::iter(routes).map(ask).buffered(AT_ONCE).collect::<Vec<_>>().await {
        match result {
            Ok(_) if patience.is_zero() => tell(&route.key(), &format!("has been asked to {}", goal.verb())),
            Ok(request) => _ = pending.insert((route.key(), route.kind), request),
            Err(error) => is_done = fail(&route.key(), goal, &describe(&*error)),
        }
    }
    while !pending.is_empty() {
        site.follow_for(POLL_INTERVAL).await;
        let mut left = std::mem::take(&mut pending);
        for route in site.states().await? {
            let key = route.key();
            let Some((id, mut request)) = left.remove_entry(&(key.clone(), route.kind.clone())) else {
                continue;
            };
            let progress = match goal {
                Goal::Awake(time) => request.follow_wake(site, &route, time).await,
                Goal::Asleep => Ok(request.follow_sleep(&route)),
            };
            match progress.unwrap_or_else(|error| Progress::Failed(describe(&*error))) {
                Progress::Reached(outcome) => tell(&key, &outcome),
                Progress::Failed(cause) => is_done = fail(&key, goal, &cause),
                Progress::Waiting(cause) if started.elapsed() >= patience => {
                    is_done = fail(
                        &key,
                        goal,
                        &format!("after {}, {cause}. The request still stands", roughly(patience)),
                    );
                }
                Progress::Waiting(cause) => {
                    if started.elapsed() >= NOTICE_AFTER
                        && request.told.replace(cause.clone()).as_ref() != Some(&cause)
                    {
                        tell(&key, &format!("is waiting to {}: {cause}", goal.verb()));
                    }
                    pending.insert(id, request);
                }
            }
        }
        for (key, _) in left.keys() {
            is_done = fail(key, goal, "its route is gone");
        }
    }
    Ok(is_done)
}

impl Goal {
    fn verb(self) -> &'static str {
        match self {
            Self::Awake(_) => "wake",
            Self::Asleep => "sleep",
        }
    }

    async fn ask(self, site: &Site, route: &RouteState, patience: Duration) -> Result<Request> {
        let annotations = match self {
            // A start that is slower than `--for` must not be given up while someone waits for it.
            Self::Awake(time) => awake_for(time.max(patience), route.awake_until)?,
            Self::Asleep => {
                // A request in the same second as the last would pass for that one.
                let last = route.last_sleep.as_ref().and_then(|sleep| sleep.requested.as_ref());
                let earliest = last.map(|last| last.0.checked_add(Duration::from_secs(1))).transpose()?;
                Annotations { awake_until: None, sleep_at: earliest.max(Some(whole_seconds_now()?)) }
            }
        };
        site.annotate(route, annotations).await?;
        Ok(Request { annotations, earlier_until: route.awake_until, has_arrived: false, told: None })
    }
}

impl Request {
    async fn follow_wake(&mut self, site: &Site, route: &RouteState, time: Duration) -> Result<Progress> {
        let is_ours = route.awake_until == self.annotations.awake_until;
        self.has_arrived |= is_ours || route.awake_until != self.earlier_until;
        Ok(match (route.state, route.problem.as_deref(), route.awake_until) {
            (None, ..) => Progress::Failed(explained("InvalidSpec")),
            _ if !self.has_arrived => Progress::Waiting("its annotation has not shown yet".into()),
            (.., None) => Progress::Failed("someone has asked it to sleep meanwhile".into()),
            (Some(Phase::Awake), _, Some(mut until)) => {
                // The time that was asked for counts from now, and replaces the allowance for the start.
                if is_ours {
                    let annotations = awake_for(time, self.earlier_until)?;
                    site.annotate(route, annotations).await?;
                    until = annotations.awake_until.unwrap_or(until);
                }
                Progress::Reached(format!("is awake, and stays so until {}", until.strftime("%F %R UTC")))
            }
            (_, Some(problem), _) if HOPELESS.contains(&problem) => Progress::Failed(explained(problem)),
            (_, Some(problem), _) => Progress::Waiting(explained(problem)),
            _ => Progress::Waiting("no pod is ready yet".into()),
        })
    }

    fn follow_sleep(&self, route: &RouteState) -> Progress {
        let is_answer =
            |sleep: &&Sleep| sleep.requested.as_ref().map(|time| time.0) >= self.annotations.sleep_at;
        match (route.state, route.last_sleep.as_ref().filter(is_answer)) {
            (None, _) => Progress::Failed(explained("InvalidSpec")),
            (_, None) => Progress::Waiting("it is still in use, or no scaler is running".into()),
            (Some(Phase::Asleep), _) => Progress::Reached("is asleep".into()),
            (_, Some(Sleep { refusal: Some(refusal), .. })) => Progress::Failed(refusal.clone()),
            (_, Some(sleep)) if Timestamp::now().duration_since(sleep.time.0) > STOP_TIME => {
                Progress::Reached("was sent to sleep, but something has woken it again".into())
            }
            _ => Progress::Waiting("its pods have yet to stop".into()),
        }
    }
}

fn awake_for(time: Duration, at_least_until: Option<Timestamp>) -> Result<Annotations> {
    Ok(Annotations {
        awake_until: at_least_until.max(Some(whole_seconds_now()?.checked_add(time)?)),
        sleep_at: None,
    })
}

fn explained(problem: &str) -> String {
    format!("it has the problem {problem}, which `rouse explain` describes")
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
