//! One row for each route. Kubernetes' objects give most of it, and a scaler the traffic.

mod table;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::api::{ApiResource, DynamicObject, ListParams};
use rouse_api::{
    ObjectKey,
    crd::Wake,
    route::{Observed, Route, RouteKind},
};
use rouse_diagnosis::{
    overview::{Census, Phase, Pods, Traffic},
    rules::failed_wake,
    status::first_problem,
};
use rouse_platform::{
    cluster::{Scope, Watch, watch_endpoints, watch_services},
    source::{Change, Feed},
};
use serde::Serialize;
use table::Table;

use crate::{
    cluster::Cluster,
    output::{Format, print, printable},
};

const INTERVAL: Duration = Duration::from_secs(1);
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: Arc<str>,
    name: Arc<str>,
    kind: String,
    /// `None` for an invalid route, and once it has been deleted.
    state: Option<Phase>,
    replicas: Pods,
    traffic: Option<Traffic>,
    last_wake: Option<Wake>,
    problem: Option<String>,
}

/// What a row needs of a route.
struct Summary {
    service: Option<ObjectKey>,
    last_wake: Option<Wake>,
    problem: Option<String>,
}

type Id = (ObjectKey, RouteKind);

struct Routes {
    feeds: (Feed<(Id, Option<Summary>)>, Feed<Change>),
    summaries: BTreeMap<Id, Summary>,
    census: Census,
}

/// With `watch`, rows are printed again as they change.
pub(crate) async fn show(
    cluster: &Cluster,
    namespace: Option<&str>,
    watch: bool,
    format: Format,
) -> Result<()> {
    let mut routes = Routes::load(cluster, namespace).await?;
    if routes.summaries.is_empty() && format == Format::Text {
        eprintln!(
            "No routes found{}.",
            namespace.map_or(String::new(), |name| format!(" in namespace {name}"))
        );
    }
    let (mut table, mut shown, mut warned) = (Table::new(namespace.is_none()), BTreeMap::new(), None);
    loop {
        let traffic =
            if routes.summaries.is_empty() { Ok(HashMap::new()) } else { cluster.traffic(namespace).await };
        let warning = traffic.as_ref().err().map(|error| rouse_platform::describe(&**error));
        if let Some(cause) = warning.as_ref().filter(|_| warning != warned) {
            eprintln!("warning: traffic is not shown: {}", printable(cause));
        }
        let rows = routes.rows(traffic.unwrap_or_default());
        let gone = shown.iter().filter(|(id, _)| !rows.contains_key(id));
        let gone = gone.map(|(_, row): (_, &Row)| Row {
            state: None,
            problem: Some("Deleted".into()),
            ..row.clone()
        });
        let changed = rows.iter().filter(|(id, row)| shown.get(id) != Some(row)).map(|(_, row)| row.clone());
        let news: Vec<_> = changed.chain(gone).collect();
        let text = match format {
            Format::Text => table.lines(&news),
            Format::Json if watch => news.iter().map(|row| format!("{}\n", serde_json::json!(row))).collect(),
            Format::Json => format!("{:#}\n", serde_json::json!({ "routes": news })),
        };
        if !print(&text)? || !watch {
            return Ok(());
        }
        (shown, warned) = (rows, warning);
        let _ = tokio::time::timeout(INTERVAL, routes.follow_until(|_| false)).await;
    }
}

impl Routes {
    async fn load(cluster: &Cluster, namespace: Option<&str>) -> Result<Self> {
        // A watch would retry a refusal for ever.
        let others = [ApiResource::erase::<Service>(&()), ApiResource::erase::<EndpointSlice>(&())];
        for resource in RouteKind::ALL.map(RouteKind::resource).iter().chain(&others) {
            cluster.list(resource, namespace, ListParams::default().fields("metadata.name=-")).await?;
        }
        let (scope, mut feeds) =
            (namespace.map_or_else(Scope::default, Scope::namespace), (Feed::default(), Feed::default()));
        for kind in RouteKind::ALL {
            Watch::new(&cluster.client, kind.resource()).feed(
                &mut feeds.0,
                &scope,
                move |key, object: Option<DynamicObject>| {
                    ((key, kind), object.map(|object| Summary::of(kind, &object)))
                },
            );
        }
        watch_services(&mut feeds.1, &cluster.client, &scope);
        watch_endpoints(&mut feeds.1, &cluster.client, &scope);
        let mut routes = Self { feeds, summaries: BTreeMap::new(), census: Census::default() };
        let loaded = routes.follow_until(|routes| routes.feeds.0.is_synced() && routes.feeds.1.is_synced());
        tokio::time::timeout(LOAD_TIMEOUT, loaded)
            .await
            .ok()
            .context("the API server did not list the routes in time")?;
        Ok(routes)
    }

    async fn follow_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            tokio::select! {
                changes = self.feeds.0.next() => for (id, summary) in changes {
                    self.summaries.remove(&id);
                    self.summaries.extend(summary.map(|summary| (id, summary)));
                },
                changes = self.feeds.1.next() => self.count_pods(changes),
            }
        }
    }

    fn count_pods(&mut self, changes: Vec<Change>) {
        for change in changes {
            match change {
                Change::Service(key, service) => self.census.set_service(key, service),
                Change::Endpoints(key, endpoints) => self.census.set_endpoints(key, endpoints),
                _ => {}
            }
        }
    }

    fn rows(&self, traffic: HashMap<String, Traffic>) -> BTreeMap<Id, Row> {
        let rows = self.summaries.iter().map(|(id @ (key, kind), summary)| {
            let (pods, mut traffic) = (
                summary.service.as_ref().map(|it| self.census.behind(it)),
                traffic.get(&key.to_string()).cloned(),
            );
            traffic
                .iter_mut()
                .for_each(|it| it.requests_per_second = (it.requests_per_second * 100.0).round() / 100.0);
            let is_superseded = *kind == RouteKind::HttpScaledObject
                && self
                    .summaries
                    .get(&(key.clone(), RouteKind::InterceptorRoute))
                    .is_some_and(|it| it.service.is_some());
            let is_refusing = traffic.as_ref().is_some_and(|traffic| traffic.refusing);
            let row = Row {
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                kind: kind.to_string(),
                state: pods.map(|pods| pods.phase(traffic.as_ref())),
                replicas: pods.unwrap_or_default(),
                traffic,
                last_wake: summary.last_wake.clone(),
                problem: summary
                    .problem
                    .clone()
                    .or(is_superseded.then(|| "Superseded".into()))
                    .or(is_refusing.then(|| "PodsRefuse".into())),
            };
            (id.clone(), row)
        });
        rows.collect()
    }
}

impl Summary {
    fn of(kind: RouteKind, object: &DynamicObject) -> Self {
        let service = Route::from_object(kind, object).ok().map(|route| route.target.service);
        // The last two are for a route on which no operator has reported.
        let problem = first_problem(object)
            .map(|condition| condition.reason)
            .or(service.is_none().then_some("InvalidSpec"))
            .or(failed_wake::from_status(object).map(|finding| finding.reason))
            .map(String::from);
        Self { service, last_wake: Observed::from_object(object).last_wake.map(|wake| *wake), problem }
    }
}
