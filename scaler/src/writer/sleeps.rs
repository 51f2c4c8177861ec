//! Takes a workload to zero when its route's annotation asks for that, without waiting for KEDA's cooldown period.
//!
//! The sleep goes into the route's status first. Every scaler replica reads it there and calls the route inactive, so
//! that KEDA's next poll leaves the workload at zero whichever of them it asks.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Client, Resource, api::ApiResource};
use rouse_api::{
    ObjectKey,
    crd::Sleep,
    route::{AWAKE_UNTIL, RouteKind},
};
use rouse_demand::{KeptAwake, Store, View};
use rouse_platform::{
    cluster::events::{self, Severity},
    describe,
};
use serde_json::json;
use tokio::time::sleep;

use super::{
    api::{Error, MANAGER, Scale, params, patch_status, routes, with_timeout},
    scaled_objects::ScaledObjects,
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The other replicas get this long to read the status, and a poll that KEDA has begun gets this long to end.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// A round takes only this many of one namespace's routes, so that no tenant can hold up the others.
const ROUTES_PER_NAMESPACE: usize = 16;
const CONCURRENCY: usize = 64;
const TRIES: usize = 4;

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
    routes: Vec<ObjectKey>,
}

impl Sleeps<'_> {
    pub(super) async fn run(&self) -> ! {
        if self.may_scale {
            self.scaled_objects.until_synced().await;
        }
        loop {
            sleep(CHECK_INTERVAL).await;
            let due: Vec<_> =
                self.store.read(|view| view.due_sleeps().map(|(key, at)| (key.clone(), at)).collect());
            let scaling = self.scaled_objects_by_route(&due);
            let mut taken = HashMap::<Arc<str>, usize>::new();
            let mut attempts = Vec::new();
            for (route, requested) in due {
                let count = taken.entry(route.namespace.clone()).or_default();
                if *count == ROUTES_PER_NAMESPACE {
                    continue;
                }
                // A route that is in use waits for its requests to end, unless it would be refused anyway.
                let app = self.app_of(scaling.get(&route).map_or(&[], Vec::as_slice));
                if app.as_ref().is_ok_and(|app| !self.store.read(|view| is_quiet(view, app))) {
                    continue;
                }
                *count += 1;
                attempts.push(self.attempt(route, requested, app));
            }
            stream::iter(attempts).buffer_unordered(CONCURRENCY).collect::<()>().await;
        }
    }

    /// Returns the ScaledObjects that name each due route, in one pass over all of them.
    fn scaled_objects_by_route(&self, due: &[(ObjectKey, Timestamp)]) -> HashMap<ObjectKey, Vec<ObjectKey>> {
        let mut found = HashMap::from_iter(due.iter().map(|(route, _)| (route.clone(), Vec::new())));
        for (key, object) in self.scaled_objects.lock().iter().take_while(|_| !due.is_empty()) {
            for (_, route) in &object.routes {
                if let Some(keys) = found.get_mut(route) {
                    keys.push(key.clone());
                }
            }
        }
        found
    }

    /// An error says what keeps the app awake.
    fn app_of(&self, scaled_objects: &[ObjectKey]) -> Result<App, String> {
        if !self.may_scale {
            return Err(
                "the scalers may not scale workloads, since scaler.bursts and scaler.directWake are off"
                    .into(),
            );
        }
        let mut app = App::default();
        let objects = self.scaled_objects.lock();
        for object in scaled_objects.iter().filter_map(|key| objects.get(key)) {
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

    async fn attempt(&self, route: ObjectKey, requested: Timestamp, app: Result<App, String>) {
        let outcome = match app {
            Ok(app) => self.send_to_sleep(&app, requested).await,
            Err(refusal) => Err(refusal),
        };
        if let Err(error) = with_timeout(self.report(&route, requested, outcome.err())).await {
            tracing::warn!(%route, cause = describe(&error), "cannot record a sleep");
        }
    }

    async fn send_to_sleep(&self, app: &App, requested: Timestamp) -> Result<(), String> {
        let failed = |error: Error| format!("the scaler's write failed: {}", describe(&error));
        // Two of the app's routes may both be due, and each must end up with the later request.
        let requested = self.store.read(|view| {
            let due = view.due_sleeps().filter(|(key, _)| app.routes.contains(key)).map(|(_, at)| at);
            let past = app.routes.iter().filter_map(|key| Some(view.last_sleep(key)?.requested.0));
            due.chain(past).fold(requested, Timestamp::max)
        });
        for route in &app.routes {
            with_timeout(self.record(route, requested, None)).await.map_err(failed)?;
        }
        sleep(SETTLING_TIME).await;
        if !self.store.read(|view| is_quiet(view, app)) {
            return Err("a request or `rouse wake` came just as it was about to sleep".into());
        }
        for (resource, workload) in &app.workloads {
            with_timeout(self.scale_to_zero(resource, workload)).await.map_err(failed)?;
        }
        Ok(())
    }

    async fn scale_to_zero(&self, resource: &ApiResource, workload: &ObjectKey) -> Result<(), Error> {
        let write = async || {
            let scale = Scale::read(self.client, workload, resource, &workload.name).await?;
            if scale.replicas > 0 {
                scale.write(0, params()).await?;
            }
            Ok::<_, Error>(())
        };
        for _ in 1..TRIES {
            match write().await {
                Err(error) if error.is_conflict() => {}
                result => return result,
            }
        }
        write().await
    }

    async fn record(
        &self,
        route: &ObjectKey,
        requested: Timestamp,
        refusal: Option<String>,
    ) -> Result<(), Error> {
        let Some(kind) = self.kind_of(route) else { return Ok(()) };
        let sleep = Sleep { requested: Time(requested), time: Time(Timestamp::now()), refusal };
        let mut status = json!({ "lastSleep": sleep });
        // A burst's floor would keep the route active, and so have KEDA wake it again.
        if kind == RouteKind::InterceptorRoute && sleep.refusal.is_none() {
            status["lastBurst"] = json!(null);
        }
        patch_status(&routes(self.client, kind, route), &route.name, status).await?;
        Ok(())
    }

    /// Records a refusal in the route's status, and either outcome in an Event.
    async fn report(
        &self,
        route: &ObjectKey,
        requested: Timestamp,
        refusal: Option<String>,
    ) -> Result<(), Error> {
        let Some(kind) = self.kind_of(route) else { return Ok(()) };
        let (severity, reason, message) = match &refusal {
            None => (Severity::Normal, "SentToSleep", "The workload was sent to sleep, as was asked.".into()),
            Some(refusal) => {
                (Severity::Warning, "NotSentToSleep", format!("The workload stays awake: {refusal}."))
            }
        };
        if refusal.is_some() {
            self.record(route, requested, refusal).await?;
        }
        let stored = routes(self.client, kind, route).get_status(&route.name).await?;
        events::record(self.client, MANAGER, stored.object_ref(&kind.resource()), severity, reason, &message)
            .await;
        Ok(())
    }

    fn kind_of(&self, route: &ObjectKey) -> Option<RouteKind> {
        self.store.read(|view| Some(view.catalog.serving(route)?.kind))
    }
}

fn is_quiet(view: &View, app: &App) -> bool {
    app.routes
        .iter()
        .all(|key| view.is_quiet(key) && !matches!(view.kept_awake(key), Some(KeptAwake::Until(_))))
}
