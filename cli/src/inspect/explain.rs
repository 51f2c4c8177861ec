//! What becomes of a request for one URL.

use std::{fmt, sync::Arc};

use anyhow::Result;
use http::{HeaderMap, Uri, header};
use rouse_api::{
    route::{Route, RouteKind},
    table::{AmbiguousPath, RequestTarget, Table},
};
use rouse_diagnosis::overview::Traffic;
use serde::Serialize;

use super::{
    chain::{Chain, Link, State},
    false_condition, matching,
    objects::Objects,
    owners::Owners,
    sleep,
};
use crate::{cluster::Cluster, input::Manifest, output::printable};

const MAX_NEAR: usize = 10;

pub(crate) struct Request {
    pub(crate) url: Uri,
    pub(crate) headers: HeaderMap,
}

/// How the request reaches the interceptors, which decides the routes that may have it.
#[derive(Clone, Copy)]
enum Way<'a> {
    /// With the rules of host ownership, if they could be read.
    Shared(Option<&'a Owners>),
    /// An ingress Service or the fleet of the one namespace that is searched.
    Own,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    winner: Option<Candidate>,
    /// What the client gets, if that is not the app's answer.
    answer: Option<String>,
    nearly_matched: Vec<Candidate>,
    chain: Vec<Link>,
    sleep: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Candidate {
    kind: String,
    route: String,
    reason: String,
}

impl Candidate {
    fn new(route: &Route, reason: String) -> Self {
        Self { kind: route.kind.to_string(), route: route.key.to_string(), reason }
    }
}

impl Request {
    pub(crate) fn in_files(&self, manifests: &[Manifest<'_>]) -> Explanation {
        self.explain(&Objects::of_files(manifests), Way::Shared(None), None)
    }

    pub(crate) async fn in_cluster(&self, cluster: &Cluster, namespace: Option<&str>) -> Result<Explanation> {
        let mut warnings = Vec::new();
        let mut objects = match Objects::routes_of(cluster, namespace).await {
            Err(error) if namespace.is_none() => {
                let own = cluster.client.default_namespace();
                warnings.push(format!("only namespace {own} was searched: {error}"));
                Objects::routes_of(cluster, Some(own)).await?
            }
            objects => objects?,
        };
        let owners = Owners::read(cluster, routes(&objects)).await.inspect_err(|error| {
            warnings.push(format!("host ownership was not checked: {}", rouse_platform::describe(&**error)));
        });
        let mut way = Way::Shared(owners.as_ref().ok());
        if let Some((namespace, owners)) = namespace.zip(owners.as_ref().ok()) {
            warnings.extend(self.caveat(&objects, namespace, owners));
            if owners.has_own_way_in(namespace) {
                way = Way::Own;
            }
        }
        let mut traffic = None;
        if let Ok(Some(route)) = self.winner(&objects, way) {
            objects.fetch_around(cluster, &route).await;
            match cluster.traffic(Some(&route.key.namespace)).await {
                Ok(mut all) => traffic = all.remove(&route.key.to_string()),
                Err(error) => {
                    warnings.push(format!("traffic is not shown: {}", rouse_platform::describe(&*error)))
                }
            }
        }
        Ok(Explanation { warnings, ..self.explain(&objects, way, traffic.as_ref()) })
    }

    /// What one namespace's routes alone do not show of the shared ports.
    fn caveat(&self, objects: &Objects, namespace: &str, owners: &Owners) -> Option<String> {
        let target = self.target();
        let route = self.winner(objects, Way::Own).ok()??;
        match owners.refusal(&route, &target) {
            Some(refusal) => owners.has_own_way_in(namespace).then(|| {
                format!("this holds only through the ingress Services or the fleet of namespace {namespace}. {refusal}")
            }),
            None => owners.has_rivals(namespace, &target).then(|| {
                let host = target.host();
                format!("other namespaces share host {host}, and may win on the shared ports. Ask again without -n")
            }),
        }
    }

    fn target(&self) -> RequestTarget<'_> {
        let host = self.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        RequestTarget::new(host.or(self.url.host()).unwrap_or_default(), self.url.path(), &self.headers)
    }

    fn winner(&self, objects: &Objects, way: Way<'_>) -> Result<Option<Arc<Route>>, AmbiguousPath> {
        let target = self.target();
        let mut table = Table::default();
        routes(objects)
            .filter(|route| way.refusal(objects, route, &target).is_none())
            .for_each(|route| drop(table.insert(route.clone())));
        Ok(table.find(&target, |_| true)?.cloned())
    }

    fn explain(&self, objects: &Objects, way: Way<'_>, traffic: Option<&Traffic>) -> Explanation {
        let target = self.target();
        let winner = self.winner(objects, way);
        let nearly_matched = near(objects, way, winner.as_ref().ok().and_then(Option::as_deref), &target);
        let route = match winner {
            Ok(Some(route)) => route,
            outcome => {
                let answer = outcome.map_or_else(
                    |error| format!("400, because {error}"),
                    |_| "404, because no route matches".into(),
                );
                return Explanation { answer: Some(answer), nearly_matched, ..Explanation::default() };
            }
        };
        let fixed =
            route.static_routes.iter().find(|fixed| fixed.rules.iter().any(|rule| target.satisfies(rule)));
        let answer = fixed.map(|fixed| {
            let when = if fixed.always { "" } else { " while no pod is ready" };
            format!(
                "{}{when}, from a static route. Such a request wakes nothing",
                fixed.response.status.as_u16()
            )
        });
        let chain = Chain::new(objects, &route, traffic);
        Explanation {
            winner: Some(Candidate::new(&route, matching::why_it_matches(&route, &target))),
            answer,
            nearly_matched,
            chain: chain.links(),
            sleep: sleep::reasons(&route, chain.scaling.as_ref(), traffic),
            warnings: Vec::new(),
        }
    }
}

fn routes(objects: &Objects) -> impl Iterator<Item = &Arc<Route>> {
    objects.catalog.keys().filter_map(|key| objects.catalog.serving(key))
}

impl Way<'_> {
    fn refusal(self, objects: &Objects, route: &Route, target: &RequestTarget<'_>) -> Option<String> {
        match self {
            Self::Own => None,
            Self::Shared(Some(owners)) => owners.refusal(route, target),
            // The route's status then tells a part of it.
            Self::Shared(None) => {
                let (reason, message) = false_condition(objects.source_of(route.kind, &route.key)?, "Ready")?;
                (reason == "HostNotAllowed").then(|| message.into())
            }
        }
    }
}

/// Those that match come first.
fn near(
    objects: &Objects,
    way: Way<'_>,
    winner: Option<&Route>,
    target: &RequestTarget<'_>,
) -> Vec<Candidate> {
    let others = routes(objects).filter(|route| winner.is_none_or(|winner| winner.key != route.key));
    let valid = others.filter_map(|route| {
        let matches = route.rules.iter().any(|rule| target.satisfies(rule));
        let refused = way
            .refusal(objects, route, target)
            .filter(|_| matches)
            .map(|message| format!("it matches, but is not served: {message}"));
        Some((
            !matches,
            Candidate::new(route, refused.or_else(|| matching::why_it_lost(route, winner, target))?),
        ))
    });
    let invalid = objects.invalid.iter().filter_map(|(kind, key, invalid)| {
        let names_host = objects.source_of(*kind, key)?.data["spec"]
            .to_string()
            .contains(&format!("\"{}\"", target.host()));
        let reason = format!("it is invalid, and so not served: {invalid}");
        (names_host || winner.is_none())
            .then(|| (!names_host, Candidate { kind: kind.to_string(), route: key.to_string(), reason }))
    });
    let superseded = objects.catalog.keys().filter_map(|key| {
        let route = objects
            .catalog
            .get(RouteKind::HttpScaledObject, key)
            .filter(|route| objects.catalog.serving(key) != Some(route))?;
        let reason = "it matches, but the InterceptorRoute of the same name does the routing";
        route
            .rules
            .iter()
            .any(|rule| target.satisfies(rule))
            .then(|| (false, Candidate::new(route, reason.into())))
    });
    let mut near: Vec<_> = valid.chain(invalid).chain(superseded).collect();
    near.sort_by(|one, other| (one.0, &one.1.route).cmp(&(other.0, &other.1.route)));
    near.into_iter().take(MAX_NEAR).map(|(_, candidate)| candidate).collect()
}

impl Explanation {
    fn first_broken(&self) -> Option<&Link> {
        self.chain.iter().find(|link| link.fix.is_some())
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.winner.is_some() && self.first_broken().is_none()
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let winner = self
            .winner
            .iter()
            .map(|Candidate { kind, route, reason }| format!("{kind} {route} wins: {reason}."));
        let near = self
            .nearly_matched
            .iter()
            .map(|Candidate { kind, route, reason }| format!("{kind} {route}: {reason}"));
        let links = self.chain.iter().map(|Link { name, state, finding, .. }| {
            let mark = match state {
                State::Ok => "ok",
                State::Unknown => "unknown",
                State::Doubtful => "doubtful",
                State::Missing => "MISSING",
                State::Paused => "PAUSED",
                State::Broken => "BROKEN",
            };
            format!("{mark:9}{name:14}{finding}")
        });
        let fix = self
            .first_broken()
            .map(|link| format!("{}: {}", link.name, link.fix.as_deref().unwrap_or_default()));
        for line in winner.chain(self.answer.iter().map(|answer| format!("The client gets {answer}."))) {
            writeln!(f, "{}", printable(&line))?;
        }
        let sections = [
            ("Nearly matched", near.collect()),
            ("Waking", links.collect()),
            ("Fix this first", Vec::from_iter(fix)),
            ("Sleeping", self.sleep.clone()),
            ("Warnings", self.warnings.clone()),
        ];
        for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(f, "\n{title}")?;
            lines.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
        }
        Ok(())
    }
}
