//! Watches routes and the pods behind their Services, and gives the state of each route.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::api::{ApiResource, DynamicObject, ListParams};
use rouse_api::{
    ObjectKey,
    route::{Observed, Route, RouteKind},
};
use rouse_diagnosis::{
    overview::{Census, RouteState, Traffic},
    rules::failed_wake,
    status::first_problem,
};
use rouse_platform::{
    cluster::{Scope, Watch, watch_endpoints, watch_services},
    source::{Change, Feed},
};

use crate::cluster::Cluster;

const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

type RouteId = (ObjectKey, RouteKind);

/// The part of a stored route that its row needs.
struct Summary {
    /// This is `None` for an invalid route.
    service: Option<ObjectKey>,
    attaches: Option<Arc<str>>,
    observed: Observed,
    awake_until: Option<Timestamp>,
    problem: Option<String>,
}

#[derive(Default)]
pub(super) struct Watched {
    route_feed: Feed<(RouteId, Option<Summary>)>,
    service_feed: Feed<Change>,
    summaries: BTreeMap<RouteId, Summary>,
    census: Census,
}

impl Watched {
    pub(super) async fn load(cluster: &Cluster, namespace: Option<&str>) -> Result<Self> {
        // A watch would retry a refusal for ever, so an empty list of each kind first checks the rights.
        let others = [ApiResource::erase::<Service>(&()), ApiResource::erase::<EndpointSlice>(&())];
        for resource in RouteKind::ALL.map(RouteKind::resource).iter().chain(&others) {
            cluster.list(resource, namespace, ListParams::default().fields("metadata.name=-")).await?;
        }
        let scope = namespace.map_or_else(Scope::default, Scope::namespace);
        let mut routes = Self::default();
        for kind in RouteKind::ALL {
            let summarize = move |key, object: Option<DynamicObject>| {
                ((key, kind), object.map(|it| Summary::of(kind, &it)))
            };
            Watch::new(&cluster.client, kind.resource()).feed(&mut routes.route_feed, &scope, summarize);
        }
        watch_services(&mut routes.service_feed, &cluster.client, &scope);
        watch_endpoints(&mut routes.service_feed, &cluster.client, &scope);
        let loaded =
            routes.follow_until(|routes| routes.route_feed.is_synced() && routes.service_feed.is_synced());
        let loaded = tokio::time::timeout(LOAD_TIMEOUT, loaded).await;
        loaded.ok().context("the API server did not list the routes in time")?;
        Ok(routes)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.summaries.is_empty()
    }

    /// Applies the watches' changes until `is_done` holds.
    pub(super) async fn follow_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            tokio::select! {
                changes = self.route_feed.next() => for (id, summary) in changes {
                    match summary {
                        Some(summary) => self.summaries.insert(id, summary),
                        None => self.summaries.remove(&id),
                    };
                },
                changes = self.service_feed.next() => for change in changes {
                    match change {
                        Change::Service(key, service) => self.census.set_service(key, service),
                        Change::Endpoints(key, endpoints) => self.census.set_endpoints(key, endpoints),
                        _ => {}
                    }
                },
            }
        }
    }

    /// The keys of `traffic` have the form `NAMESPACE/NAME`.
    pub(super) fn states(&self, traffic: &HashMap<String, Traffic>) -> Vec<RouteState> {
        let states = self.summaries.iter().map(|((key, kind), summary)| {
            let pods = summary.service.as_ref().map(|service| self.census.behind(service));
            let traffic = traffic.get(&key.to_string()).cloned();
            let namesake = self.summaries.get(&(key.clone(), RouteKind::InterceptorRoute));
            let is_superseded =
                *kind == RouteKind::HttpScaledObject && namesake.is_some_and(|it| it.service.is_some());
            let is_refusing = traffic.as_ref().is_some_and(|traffic| traffic.refusing);
            let problem = summary.problem.as_deref().or(is_superseded.then_some("Superseded"));
            RouteState {
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                kind: kind.to_string(),
                attaches: summary.attaches.clone(),
                state: pods.map(|pods| pods.phase(traffic.as_ref())),
                replicas: pods.unwrap_or_default(),
                traffic,
                last_wake: summary.observed.last_wake.as_deref().cloned(),
                last_sleep: summary.observed.last_sleep.as_deref().cloned(),
                awake_until: summary.awake_until,
                problem: problem.or(is_refusing.then_some("PodsRefuse")).map(String::from),
            }
        });
        states.collect()
    }
}

impl Summary {
    fn of(kind: RouteKind, object: &DynamicObject) -> Self {
        let route = Route::from_object(kind, object).ok();
        let awake_until = route.as_ref().and_then(|route| route.awake.until);
        let service = route.map(|route| route.target.service);
        // The two fallbacks are for a route on which no operator has reported.
        let problem = first_problem(object)
            .map(|condition| condition.reason)
            .or(service.is_none().then_some("InvalidSpec"))
            .or(failed_wake::from_status(object).map(|finding| finding.reason))
            .map(String::from);
        let has_attach = object.data["spec"]["attach"].is_object();
        let attaches = service.as_ref().filter(|_| has_attach).map(|service| service.name.clone());
        Self { service, attaches, observed: Observed::from_object(object), awake_until, problem }
    }
}
