//! `rouse explain`: finds the route that gets a request, and the routes that nearly got it.

use std::sync::Arc;

use anyhow::Result;
use http::{HeaderMap, Method, Uri, header};
use rouse_api::{
    route::{DoNotWake, Route, RouteKind},
    service::named_by_host,
    table::{AmbiguousPath, MODELS_PATH, Model, RequestTarget, Table},
};
use rouse_diagnosis::{
    attach,
    chain::{self, RouteFacts},
    overview::Traffic,
    sleep,
    snapshot::Snapshot,
    status::false_condition,
    text::hint,
    wake_parts,
};
use rouse_platform::describe;

use super::{
    explanation::{Candidate, Explanation},
    gather, matching,
    owners::Owners,
};
use crate::{cluster::Cluster, input::Manifest};

const MAX_NEARLY_MATCHED: usize = 10;

pub(crate) struct Request {
    pub(crate) url: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) model: Option<String>,
    pub(crate) method: Method,
}

/// Where the request arrives, which decides the routes that may have it.
#[derive(Clone, Copy)]
enum Entry<'a> {
    /// It arrives on the ports that all namespaces share. The owners are `None` if they are not known.
    Shared(Option<&'a Owners>),
    /// It arrives through an ingress Service or the fleet of the one namespace that is searched.
    Namespace,
}

impl Request {
    pub(crate) fn in_files(&self, manifests: &[Manifest<'_>], namespace: &str) -> Explanation {
        let mut snapshot = gather::files(manifests);
        attach::files::add_generated_routes(&mut snapshot);
        match self.attached_route(&snapshot, Entry::Shared(None), namespace) {
            Some(route) => self.explain_attached(&snapshot, &route, None),
            None => self.explain(&snapshot, Entry::Shared(None), None),
        }
    }

    /// Returns the route that attaches the Service which the host names, as a caller in namespace `home` would write
    /// it. A route that has this very host in its rules wins.
    fn attached_route(&self, snapshot: &Snapshot, entry: Entry<'_>, home: &str) -> Option<Arc<Route>> {
        let target = self.target();
        let winner = self.winner(snapshot, entry).ok().flatten();
        if winner.is_some_and(|route| route.hosts().iter().any(|host| host.to_string() == target.host())) {
            return None;
        }
        let service = named_by_host(target.host(), home)?;
        snapshot
            .catalog
            .serving_routes()
            .filter(|route| route.attaches(&service))
            .min_by_key(|route| route.created)
            .cloned()
    }

    pub(crate) async fn in_cluster(&self, cluster: &Cluster, namespace: Option<&str>) -> Result<Explanation> {
        let mut warnings = Vec::new();
        let mut snapshot = match gather::routes(cluster, namespace).await {
            Err(error) if namespace.is_none() => {
                let own = cluster.client.default_namespace();
                warnings.push(format!("only namespace {own} was searched: {error}"));
                gather::routes(cluster, Some(own)).await?
            }
            snapshot => snapshot?,
        };
        let owners = Owners::read(cluster, snapshot.catalog.serving_routes()).await;
        if let Err(error) = &owners {
            warnings.push(format!("host ownership was not checked: {}", describe(&**error)));
        }
        let mut entry = Entry::Shared(owners.as_ref().ok());
        if let (Ok(owners), Some(namespace)) = (&owners, namespace) {
            warnings.extend(self.shared_port_warning(&snapshot, namespace, owners));
            if owners.has_own_entry(namespace) {
                entry = Entry::Namespace;
            }
        }
        let attached =
            self.attached_route(&snapshot, entry, namespace.unwrap_or(cluster.client.default_namespace()));
        let mut traffic = None;
        if let Some(route) = attached.clone().or_else(|| self.winner(&snapshot, entry).ok()?) {
            gather::dependencies(&mut snapshot, cluster, &route).await;
            match cluster.traffic(Some(&route.key.namespace)).await {
                Ok(mut by_route) => traffic = by_route.remove(&route.key.to_string()),
                Err(error) => warnings.push(format!("traffic is not shown: {}", describe(&*error))),
            }
        }
        let explanation = match attached {
            Some(route) => self.explain_attached(&snapshot, &route, traffic.as_ref()),
            None => self.explain(&snapshot, entry, traffic.as_ref()),
        };
        Ok(Explanation { warnings, ..explanation })
    }

    /// Returns a warning if the answer for one namespace's routes may not hold on the shared ports.
    fn shared_port_warning(&self, snapshot: &Snapshot, namespace: &str, owners: &Owners) -> Option<String> {
        let target = self.target();
        let route = self.winner(snapshot, Entry::Namespace).ok()??;
        match owners.refusal(&route, &target) {
            Some(refusal) => owners.has_own_entry(namespace).then(|| {
                format!("this holds only through the ingress Services or the fleet of namespace {namespace}. {refusal}")
            }),
            None => owners.is_host_shared(namespace, &target).then(|| {
                let host = target.host();
                format!("other namespaces share host {host}, and may win on the shared ports. Ask again without -n")
            }),
        }
    }

    fn target(&self) -> RequestTarget<'_> {
        let host = self.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        RequestTarget::new(host.or(self.url.host()).unwrap_or_default(), self.url.path(), &self.headers)
            .with_model(self.model.as_deref().into())
    }

    fn winner(&self, snapshot: &Snapshot, entry: Entry<'_>) -> Result<Option<Arc<Route>>, AmbiguousPath> {
        let target = self.target();
        Ok(table(snapshot).find(&target, |route| entry.refusal(snapshot, route, &target).is_none())?.cloned())
    }

    /// Returns Rouse's own answer, if the host has models and the request lists them or names none of them.
    fn answer_about_models(&self, snapshot: &Snapshot, entry: Entry<'_>, has_route: bool) -> Option<String> {
        let target = self.target().with_model(Model::Unread);
        let table = table(snapshot);
        let models = table.models(&target, |route| entry.refusal(snapshot, route, &target).is_none());
        let names = Vec::from_iter(models.into_keys()).join(", ");
        match &self.model {
            _ if names.is_empty() => None,
            None if self.url.path() == MODELS_PATH => {
                Some(format!("200 from Rouse, which lists {names} and wakes nothing"))
            }
            _ if has_route => None,
            Some(model) => Some(format!("404, because the host has no model {model}, only {names}")),
            None => {
                Some(format!("404, or 400 for a POST, unless it names a model. Give --model one of {names}"))
            }
        }
    }

    fn explain(&self, snapshot: &Snapshot, entry: Entry<'_>, traffic: Option<&Traffic>) -> Explanation {
        let target = self.target();
        let winner = self.winner(snapshot, entry);
        if let Ok(route) = &winner
            && let Some(answer) = self.answer_about_models(snapshot, entry, route.is_some())
        {
            return Explanation { answer: Some(answer), ..Explanation::default() };
        }
        let nearly_matched =
            nearly_matched(snapshot, entry, winner.as_ref().ok().and_then(Option::as_deref), &target);
        let mut explanation = Explanation { nearly_matched, ..Explanation::default() };
        match winner {
            Err(error) => explanation.answer = Some(format!("400, because {error}")),
            Ok(None) if !target.host().contains('.') => {
                let attached = snapshot.catalog.serving_routes().filter(|route| route.attach);
                let hint = hint(target.host(), attached.map(|route| &*route.target.service.name));
                let answer = format!(
                    "nothing from Rouse, which has no route or attached Service {}{hint}",
                    target.host()
                );
                explanation.answer = Some(answer);
            }
            Ok(None) => explanation.answer = Some("404, because no route matches".into()),
            Ok(Some(route)) => {
                let facts = RouteFacts::new(snapshot, &route, traffic);
                let reason = matching::why_it_matches(&route, &target);
                explanation.winner = Some(Candidate::new(route.kind, &route.key, reason));
                explanation.chain = chain::links(&facts);
                explanation.last_wake = wake_parts::of_last_wake(&facts);
                explanation.sleep = sleep::reasons(&facts);
                explanation.answer = self.answer_without_waking(&route);
            }
        }
        explanation
    }

    fn explain_attached(&self, snapshot: &Snapshot, route: &Route, traffic: Option<&Traffic>) -> Explanation {
        let facts = RouteFacts::new(snapshot, route, traffic);
        Explanation {
            winner: Some(Candidate::new(
                route.kind,
                &route.key,
                format!("it attaches Service {}", route.target.service),
            )),
            answer: self.answer_without_waking(route).filter(|_| facts.no_http_port().is_none()),
            chain: chain::links(&facts),
            last_wake: wake_parts::of_last_wake(&facts),
            sleep: sleep::reasons(&facts),
            ..Explanation::default()
        }
    }

    fn answer_without_waking(&self, route: &Route) -> Option<String> {
        let target = self.target();
        if let Some(static_route) = route.static_route_for(&target) {
            let status = static_route.response.status.as_u16();
            let when = if static_route.always { "" } else { " while no pod is ready" };
            return Some(format!("{status}{when}, from a static route. Such a request wakes nothing"));
        }
        // A request without a user agent is rare, and would be a surprising thing to assume.
        let user_agent =
            self.headers.get(header::USER_AGENT).map_or(&b"Mozilla/5.0"[..], |value| value.as_bytes());
        DoNotWake::any_matches(&route.do_not_wake, &target, self.method.as_str(), user_agent).then(|| {
            "503 while no pod is ready, because it matches doNotWake. Such a request wakes nothing".into()
        })
    }
}

fn table(snapshot: &Snapshot) -> Table<Route> {
    let mut table = Table::default();
    for route in snapshot.catalog.serving_routes() {
        table.insert(route.clone());
    }
    table
}

impl Entry<'_> {
    /// Returns why a request that arrives here cannot go to the route.
    fn refusal(self, snapshot: &Snapshot, route: &Route, target: &RequestTarget<'_>) -> Option<String> {
        match self {
            Self::Namespace => None,
            Self::Shared(Some(owners)) => owners.refusal(route, target),
            // Without the rules of ownership, the route's status still shows a refusal by the admin's lists.
            Self::Shared(None) => {
                let ready = false_condition(snapshot.route_object(route.kind, &route.key)?, "Ready")?;
                (ready.reason == "HostNotAllowed").then(|| ready.message.into())
            }
        }
    }
}

/// Returns the routes that came close to getting the request. Routes that match it are listed first.
fn nearly_matched(
    snapshot: &Snapshot,
    entry: Entry<'_>,
    winner: Option<&Route>,
    target: &RequestTarget<'_>,
) -> Vec<Candidate> {
    let matches = |route: &Route| route.rules.iter().any(|rule| target.satisfies(rule));
    let mut found = Vec::new();
    for route in snapshot.catalog.serving_routes() {
        let reason = match entry.refusal(snapshot, route, target) {
            _ if winner.is_some_and(|winner| winner.key == route.key) => None,
            Some(refusal) if matches(route) => Some(format!("it matches, but is not served: {refusal}")),
            _ => matching::why_it_lost(route, winner, target),
        };
        if let Some(reason) = reason {
            found.push((matches(route), Candidate::new(route.kind, &route.key, reason)));
        }
        if let Some(superseded) = snapshot.catalog.get(RouteKind::HttpScaledObject, &route.key)
            && superseded.kind != route.kind
            && matches(superseded)
        {
            let reason = "it matches, but the InterceptorRoute of the same name does the routing";
            found.push((true, Candidate::new(superseded.kind, &route.key, reason)));
        }
    }
    let quoted_host = format!("\"{}\"", target.host());
    for (kind, key, error) in &snapshot.invalid_routes {
        let object = snapshot.route_object(*kind, key);
        let names_host = object.is_some_and(|object| object.data["spec"].to_string().contains(&quoted_host));
        if names_host || winner.is_none() {
            let reason = format!("it is invalid, and so not served: {error}");
            found.push((names_host, Candidate::new(*kind, key, reason)));
        }
    }
    found.sort_by_cached_key(|(matches, candidate)| (!matches, candidate.route.clone()));
    found.into_iter().take(MAX_NEARLY_MATCHED).map(|(_, candidate)| candidate).collect()
}
