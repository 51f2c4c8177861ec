//! The names of what is reconciled, in the queue, the log and the metrics.

use std::{fmt, sync::Arc};

use rouse_api::{ObjectKey, route::RouteKind};

pub(super) const CONTROLLERS: [&str; 15] = [
    "httpscaledobject",
    "interceptorroute",
    "endpointslice",
    "httpscalingcomponents",
    "externalscalerregistration",
    "trigger",
    "webhook",
    "workload",
    "scalablekind",
    "scaleadapter",
    "projection",
    "hostclaims",
    "namespaceports",
    "networkpolicy",
    "certificate",
];

/// Something to reconcile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Route(RouteKind, ObjectKey),
    /// The EndpointSlices of this ingress Service.
    Mirror(ObjectKey),
    Fleet(ObjectKey),
    Registration(ObjectKey),
    /// An object of this kind with a trigger that the webhook has not seen.
    Repair(&'static str, ObjectKey),
    /// The HPA of a ScaledObject whose trigger now means another registration.
    Retarget(ObjectKey),
    Webhook,
    /// The workload of this ScaledObject.
    Workload(ObjectKey),
    ScalableKind(Arc<str>),
    Adapter(ObjectKey),
    /// The children of an object of this ScalableKind.
    Projection(Arc<str>, ObjectKey),
    /// All namespaces' claims to hosts. They are granted in one place, so that no two grants can race.
    Claims,
    /// All namespaces' ports, for the same reason.
    Ports,
    /// The NetworkPolicies that admit KEDA.
    KedaPolicies,
    /// The Secrets for mutual TLS, which share one authority.
    Certificates,
    /// A ScaledObject for which KEDA has to read its certificate again.
    Reload(ObjectKey),
}

impl Key {
    pub(super) fn parts(&self) -> (&'static str, Option<&ObjectKey>) {
        match self {
            Self::Route(kind, key) => (CONTROLLERS[*kind as usize], Some(key)),
            Self::Mirror(key) => (CONTROLLERS[2], Some(key)),
            Self::Fleet(key) => (CONTROLLERS[3], Some(key)),
            Self::Registration(key) => (CONTROLLERS[4], Some(key)),
            Self::Repair(_, key) | Self::Retarget(key) => (CONTROLLERS[5], Some(key)),
            Self::Webhook => (CONTROLLERS[6], None),
            Self::Workload(key) => (CONTROLLERS[7], Some(key)),
            Self::ScalableKind(_) => (CONTROLLERS[8], None),
            Self::Adapter(key) => (CONTROLLERS[9], Some(key)),
            Self::Projection(_, key) => (CONTROLLERS[10], Some(key)),
            Self::Claims => (CONTROLLERS[11], None),
            Self::Ports => (CONTROLLERS[12], None),
            Self::KedaPolicies => (CONTROLLERS[13], None),
            Self::Certificates => (CONTROLLERS[14], None),
            Self::Reload(key) => (CONTROLLERS[14], Some(key)),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (controller, Some(key)) => write!(f, "{controller} {key}"),
            (controller, None) => f.write_str(controller),
        }
    }
}
