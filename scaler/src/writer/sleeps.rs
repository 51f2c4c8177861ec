//! Takes a workload to zero when its route's annotation asks for that, without waiting for KEDA's cooldown period.
//!
//! The sleep's time goes into the route's status first. Every scaler replica reads it there and calls the route
//! inactive, so that KEDA's next poll leaves the workload at zero whichever of them it asks. The request is marked as
//! done last, so one that is cut short is still due.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Client, Resource, api::ApiResource};
use rouse_api::{
    ObjectKey,
    route::{AWAKE_UNTIL, RouteKind},
};
use rouse_demand::{KeptAwake, Store};
use rouse_platform::{
    cluster::events::{self, Severity},
    describe,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    api::{Error, MANAGER, Scale, params, patch_status, routes, with_timeout},
    clock::Clock,
    scaled_objects::{ScaledObject, ScaledObjects},
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The other replicas get this long to read the status, and a poll that KEDA has begun gets this long to end.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// A route is left alone for this long after an attempt, so that its status can arrive and a failure is not hammered.
const REST: Duration = Duration::from_secs(3);
/// These limits keep one tenant's requests from holding up the others, or the rest of the scaler's work.
const ROUTES_PER_NAMESPACE: usize = 32;
const MAX_APP_SIZE: usize = 32;
const MAX_ATTEMPTS: usize = 256;

pub(super) struct Sleeps<'a> {
    pub(super) client: &'a Client,
    pub(super) store: &'a Store,
    pub(super) scaled_objects: &'a ScaledObjects,
    pub(super) may_scale: bool,
}

/// The workloads behind one route, and all the routes that lead to them.
#[derive(Default)]
struct App {
    workloads: Vec<(Arc<ApiResource>, ObjectKey)>,
    routes: BTreeSet<ObjectKey>,
}

impl Sleeps<'_> {
    pub(super) async fn run(&self, clock: Clock) -> ! {
        if self.may_scale {
            self.scaled_objects.until_synced().await;
        }
        let mut attempts = FuturesUnordered::new();
        let mut busy = HashSet::new();
        let mut checks = clock.every(CHECK_INTERVAL);
        loop {
            tokio::select! {
                Some(route) = attempts.next() => { busy.remove(&route); }
                _ = checks.tick() => for (route, requested, app) in self.due(&busy) {
                    // A route that is in use waits for its requests to end, unless it would be refused anyway.
                    if attempts.len() < MAX_ATTEMPTS && app.as_ref().map_or(true, |app| self.is_quiet(app)) {
                        busy.insert(route.clone());
                        attempts.push(self.attempt(route, requested, app));
                    }
                },
            }
        }
    }

    /// Returns some of each namespace's due routes. A new map has a new order, so each of them gets its turn.
    fn due(&self, busy: &HashSet<ObjectKey>) -> Vec<(ObjectKey, Timestamp, Result<App, String>)> {
        let mut due: HashMap<_, _> =
            self.store.read(|view| view.due_sleeps().map(|(key, at)| (key.clone(), at)).collect());
        let mut taken = HashMap::<Arc<str>, usize>::new();
        let mut take = |route: &ObjectKey| {
            let count = taken.entry(route.namespace.clone()).or_default();
            *count += 1;
            *count <= ROUTES_PER_NAMESPACE
        };
        busy.iter().for_each(|route| _ = take(route));
        due.retain(|route, _| !busy.contains(route) && take(route));
        if due.is_empty() {
            return Vec::new();
        }
        let objects = self.scaled_objects.lock();
        let mut scaling = HashMap::<_, Vec<_>>::new();
        for object in objects.values() {
            for (_, route) in object.routes.iter().filter(|(_, route)| due.contains_key(route)) {
                scaling.entry(route).or_default().push(object);
            }
        }
        let with_app = |(route, at)| {
            let app = self.app_of(scaling.get(&route).map_or(&[], Vec::as_slice));
            (route, at, app)
        };
        due.into_iter().map(with_app).collect()
    }

    /// An error says what keeps the app awake.
    fn app_of(&self, objects: &[&ScaledObject]) -> Result<App, String> {
        if !self.may_scale {
            return Err(
                "the scalers may not scale workloads, since scaler.bursts and scaler.directWake are off"
                    .into(),
            );
        } else if objects.len() > MAX_APP_SIZE
            || objects.iter().map(|it| it.routes.len()).sum::<usize>() > MAX_APP_SIZE
        {
            return Err(format!("its ScaledObjects have more than {MAX_APP_SIZE} triggers on routes"));
        }
        let mut app = App::default();
        for object in objects {
            if let Some(setting) = &object.held_up_by {
                return Err(format!("it is kept awake by {setting}"));
            }
            app.workloads
                .extend(object.resource.clone().map(|resource| (resource, object.workload.key.clone())));
            app.routes.extend(object.routes.iter().map(|(_, key)| key.clone()));
        }
        self.store.read(|view| {
            app.routes.retain(|key| view.catalog.serving(key).is_some());
            for key in &app.routes {
                if let Some(KeptAwake::Until(until)) = view.kept_awake(key) {
                    return Err(format!(
                        "route {} has the annotation {AWAKE_UNTIL} with the time {until}",
                        key.name
                    ));
                } else if view.is_bypassed(key) {
                    return Err(format!(
                        "the Service of route {} is not attached, so nothing would wake it",
                        key.name
                    ));
                }
            }
            if app.workloads.is_empty() {
                Err("no working ScaledObject would wake it again".into())
            } else {
                Ok(app)
            }
        })
    }

    fn is_quiet(&self, app: &App) -> bool {
        self.store.read(|view| {
            app.routes
                .iter()
                .all(|key| view.is_quiet(key) && !matches!(view.kept_awake(key), Some(KeptAwake::Until(_))))
        })
    }

    /// Returns `route`, once it may be tried again.
    async fn attempt(&self, route: ObjectKey, requested: Timestamp, app: Result<App, String>) -> ObjectKey {
        let work = async {
            let refusal = match app {
                Err(refusal) => Some(refusal),
                Ok(app) => match self.send_to_sleep(&app).await {
                    Ok(true) => None,
                    Ok(false) => return Ok(()),
                    Err(error) if error.is_refusal() => {
                        Some(format!("the API server refused: {}", describe(&error)))
                    }
                    Err(error) => return Err(error),
                },
            };
            with_timeout(self.finish(&route, requested, refusal)).await
        };
        if let Err(error) = work.await {
            tracing::warn!(%route, cause = describe(&error), "cannot send a workload to sleep");
        }
        sleep(REST).await;
        route
    }

    /// Returns false if the app has come into use meanwhile, or someone else has just written its workload.
    async fn send_to_sleep(&self, app: &App) -> Result<bool, Error> {
        for route in &app.routes {
            let mut status = json!({"lastSleep": {"time": Time(Timestamp::now()), "refusal": null}});
            // A burst's floor would keep the route active, and so have KEDA wake it again.
            if self.kind_of(route) == Some(RouteKind::InterceptorRoute) {
                status["lastBurst"] = Value::Null;
            }
            with_timeout(self.patch(route, status)).await?;
        }
        sleep(SETTLING_TIME).await;
        let outcome = self.scale_to_zero(app).await;
        if !matches!(outcome, Ok(true)) {
            // The other routes' office hours must not stay suspended for a sleep that has not happened.
            for route in &app.routes {
                with_timeout(self.patch(route, json!({"lastSleep": {"refusal": "it was interrupted"}})))
                    .await?;
            }
        }
        outcome
    }

    async fn scale_to_zero(&self, app: &App) -> Result<bool, Error> {
        for (resource, workload) in &app.workloads {
            let scale = with_timeout(async {
                Ok(Scale::read(self.client, workload, resource, &workload.name).await?)
            })
            .await?;
            if !self.is_quiet(app) {
                return Ok(false);
            }
            match with_timeout(async { Ok(scale.write(0, params()).await?) }).await {
                Err(error) if error.is_conflict() => return Ok(false),
                written => written?,
            }
        }
        Ok(true)
    }

    /// Marks the request as dealt with, and records its outcome in an Event.
    async fn finish(
        &self,
        route: &ObjectKey,
        requested: Timestamp,
        refusal: Option<String>,
    ) -> Result<(), Error> {
        let mut status = json!({"lastSleep": {"requested": Time(requested), "refusal": refusal}});
        let (severity, reason, message) = match refusal {
            None => (Severity::Normal, "SentToSleep", "The workload was sent to sleep, as was asked.".into()),
            Some(refusal) => {
                status["lastSleep"]["time"] = json!(Time(Timestamp::now()));
                (Severity::Warning, "NotSentToSleep", format!("The workload stays awake: {refusal}."))
            }
        };
        let Some(kind) = self.kind_of(route) else { return Ok(()) };
        let stored = patch_status(&routes(self.client, kind, route), &route.name, status).await?;
        events::record(self.client, MANAGER, stored.object_ref(&kind.resource()), severity, reason, &message)
            .await;
        Ok(())
    }

    async fn patch(&self, route: &ObjectKey, status: Value) -> Result<(), Error> {
        if let Some(kind) = self.kind_of(route) {
            patch_status(&routes(self.client, kind, route), &route.name, status).await?;
        }
        Ok(())
    }

    fn kind_of(&self, route: &ObjectKey) -> Option<RouteKind> {
        self.store.read(|view| Some(view.catalog.serving(route)?.kind))
    }
}
