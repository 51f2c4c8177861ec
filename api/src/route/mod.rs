//! The one model that both route kinds fold into.

mod awake;
mod catalog;
mod do_not_wake;
mod findings;
mod fold_http_scaled_object;
mod fold_interceptor_route;
mod metric_names;
mod observed;
mod rule;

use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub use awake::{AWAKE_UNTIL, Awake, SLEEP_AT};
pub use catalog::Catalog;
pub use do_not_wake::DoNotWake;
pub use findings::{FieldFinding, Findings, InvalidRoute, decode_spec};
use http::{HeaderMap, StatusCode};
use kube::api::{ApiResource, DynamicObject};
pub use metric_names::sole_metric_name;
pub use observed::{MAX_LEARNED, Observed, typical_start};
pub use rule::{Fit, HeaderMatch, HostPattern, Rule};

use crate::{ObjectKey, crd, probes::EARLY_RELEASE, request::RequestTarget, service::PortRef};

/// With the value `false`, this annotation keeps a route from learning which routes to wake with it.
pub const LEARN_CHAINS: &str = "http.keda.sh/learn-chains";

/// A ConfigMap may supply response bodies only if it has this label, with the value `true`.
pub const RESPONSE_BODY_LABEL: &str = "http.keda.sh/response-body";

/// A watch sets this field to the quota in MiB on an object that it has emptied because its namespace is over quota.
pub const OVER_QUOTA_FIELD: &str = "overQuota";

/// A route's requests are also counted by host if the route has at most this many hosts.
pub const MAX_COUNTED_HOSTS: usize = 64;
/// A route without a `scalingMetric` asks for one replica for this many requests or connections at a time.
pub const DEFAULT_CONCURRENCY: i64 = 10;
const DEFAULT_RATE_WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub enum RouteKind {
    #[display("HTTPScaledObject")]
    HttpScaledObject,
    InterceptorRoute,
}

impl RouteKind {
    pub const ALL: [Self; 2] = [Self::HttpScaledObject, Self::InterceptorRoute];

    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|known| known.to_string() == kind && known.resource().api_version == api_version)
    }

    pub fn resource(self) -> ApiResource {
        match self {
            Self::HttpScaledObject => ApiResource::erase::<crd::HTTPScaledObject>(&()),
            Self::InterceptorRoute => ApiResource::erase::<crd::InterceptorRoute>(&()),
        }
    }

    /// Returns the key of a KEDA trigger's metadata that names a route of this kind.
    pub fn trigger_key(self) -> &'static str {
        match self {
            Self::HttpScaledObject => "httpScaledObject",
            Self::InterceptorRoute => "interceptorRoute",
        }
    }
}

/// A route that can be served.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub kind: RouteKind,
    pub key: ObjectKey,
    pub created: SystemTime,
    pub rules: Vec<Rule>,
    pub target: Destination,
    pub metrics: Metrics,
    pub timeouts: Timeouts,
    pub cold_start: ColdStart,
    pub static_routes: Vec<StaticRoute>,
    pub do_not_wake: Vec<DoNotWake>,
    pub awake: Awake,
    pub wake_with: Vec<ObjectKey>,
    pub burst: bool,
    /// The route takes all traffic of its target Service, besides what its rules match.
    pub attach: bool,
    /// The route is attached, and may wake other routes because it has been seen to call them.
    pub learns_chains: bool,
    /// The parts of the object that are ignored or replaced by a default. The rest of the route works.
    pub warnings: Vec<FieldFinding>,
}

impl Route {
    /// Returns a route that has no rules, and the default of every setting.
    fn new(kind: RouteKind, key: ObjectKey, created: SystemTime, target: Destination) -> Self {
        Self {
            kind,
            key,
            created,
            rules: Vec::new(),
            target,
            metrics: Metrics::default(),
            timeouts: Timeouts::default(),
            cold_start: ColdStart::default(),
            static_routes: Vec::new(),
            do_not_wake: Vec::new(),
            awake: Awake::default(),
            wake_with: Vec::new(),
            burst: false,
            attach: false,
            learns_chains: false,
            warnings: Vec::new(),
        }
    }

    /// Returns the route that serves an attached Service whose own route is gone or invalid, until it is detached.
    pub fn stand_in(key: ObjectKey, service: ObjectKey) -> Self {
        let target = Destination::new(service, PortRef::First);
        Self { attach: true, ..Self::new(RouteKind::InterceptorRoute, key, SystemTime::UNIX_EPOCH, target) }
    }

    pub fn attaches(&self, service: &ObjectKey) -> bool {
        self.attach && self.target.service == *service
    }

    pub fn hosts(&self) -> BTreeSet<&HostPattern> {
        self.rules.iter().flat_map(|rule| &rule.hosts).collect()
    }

    pub fn model_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|rule| !rule.models.is_empty())
    }

    pub fn static_route_for(&self, target: &RequestTarget<'_>) -> Option<&StaticRoute> {
        self.static_routes.iter().find(|fixed| fixed.rules.iter().any(|rule| target.satisfies(rule)))
    }

    /// Returns each ConfigMap that a response takes its body from, with the key if the response names one.
    pub fn config_map_bodies(&self) -> impl Iterator<Item = (&ObjectKey, Option<&str>)> {
        let static_responses = self.static_routes.iter().map(|fixed| &fixed.response);
        let responses = self.cold_start.placeholder.as_deref().into_iter().chain(static_responses);
        responses.filter_map(|response| match &response.body {
            ReplyBody::ConfigMap { name, key } => Some((name, key.as_deref())),
            ReplyBody::Inline(_) => None,
        })
    }

    /// Validates an object of either kind and folds it into the model.
    pub fn from_object(kind: RouteKind, object: &DynamicObject) -> Result<Self, InvalidRoute> {
        if let Some(quota) = object.data.get(OVER_QUOTA_FIELD) {
            let message = format!(
                "this namespace's older routes fill its quota of {quota} MiB of memory. Delete some, or give them \
                 fewer hosts and paths"
            );
            return Err(FieldFinding::new("spec", message).into());
        }
        let key = ObjectKey::of(&object.metadata);
        let created = object.metadata.creation_timestamp.as_ref();
        let created = created.map_or(SystemTime::UNIX_EPOCH, |time| time.0.into());
        let mut findings = Findings::default();
        let mut route = match kind {
            RouteKind::HttpScaledObject => {
                fold_http_scaled_object::fold(key, created, findings.decode(object)?, &mut findings)
            }
            RouteKind::InterceptorRoute => {
                fold_interceptor_route::fold(key, created, findings.decode(object)?, &mut findings)
            }
        };
        route.awake = Awake::read(object, &mut findings);
        let Findings { errors, warnings } = findings;
        let is_on = |name| {
            let choice = object.metadata.annotations.as_ref().and_then(|it| it.get(name));
            choice.is_none_or(|it| it.trim().eq_ignore_ascii_case("true"))
        };
        let learns_chains = route.attach && is_on(LEARN_CHAINS);
        route.target.releases_early = is_on(EARLY_RELEASE);
        if errors.is_empty() {
            Ok(Self { warnings, learns_chains, ..route })
        } else {
            Err(InvalidRoute(errors))
        }
    }
}

/// One port of a Service, and how to use it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub service: ObjectKey,
    pub port: PortRef,
    pub tls: Option<bool>,
    pub max_requests_per_pod: Option<NonZeroUsize>,
    /// Held callers go to a starting pod as soon as it passes its probes, before the kubelet has run them.
    pub releases_early: bool,
}

impl Destination {
    fn new(service: ObjectKey, port: PortRef) -> Self {
        Self { service, port, tls: None, max_requests_per_pod: None, releases_early: false }
    }
}

/// A route's targets for one replica. At least one target is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    pub concurrency: Option<i64>,
    pub rate: Option<RateMetric>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateMetric {
    pub target: i64,
    pub window: Duration,
    pub granularity: Duration,
}

/// A route's timeouts. For each, `None` takes the interceptor's setting, and zero switches the limit off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    pub readiness: Option<Duration>,
    pub request: Option<Duration>,
    pub response_header: Option<Duration>,
}

/// The large settings are boxed, because most routes have none of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColdStart {
    pub fallback: Option<Box<Destination>>,
    pub placeholder: Option<Box<LocalReply>>,
    /// If true, only requests that find the hold full get the placeholder.
    pub placeholder_on_overflow: bool,
    /// The most requests to hold. `None` takes the interceptor's setting, and zero switches the limit off.
    pub max_pending: Option<usize>,
    pub waiting_page: Option<Box<WaitingPage>>,
    pub stream_keep_alive: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WaitingPage {
    pub after: Duration,
    pub title: Option<String>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StaticRoute {
    pub rules: Vec<Rule>,
    pub response: LocalReply,
    /// If true, the interceptor answers even while a pod is ready.
    pub always: bool,
}

/// A response that the interceptor gives by itself.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: ReplyBody,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReplyBody {
    Inline(Arc<[u8]>),
    /// The body is a value of a ConfigMap. Without a `key`, the request's path chooses the value.
    ConfigMap {
        name: ObjectKey,
        key: Option<String>,
    },
}

#[cfg(test)]
pub(crate) mod tests;
