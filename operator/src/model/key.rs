//! Identifies what the operator reconciles and what it writes.

use std::sync::Arc;

use k8s_openapi::api::{apps, core, discovery, networking, policy, rbac};
use kube::{api::ApiResource, core::GroupVersion};
use rouse_api::{ObjectKey, crd::ScaleAdapter, route::RouteKind, scaled_object};

pub(crate) type RouteId = (RouteKind, ObjectKey);
pub(crate) type ObjectId = (Kind, ObjectKey);

/// One unit of work in the queue. No key is reconciled twice at the same time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Route(RouteKind, ObjectKey),
    /// Mirrors the interceptors' EndpointSlices to this ingress Service, since it has no selector.
    Endpoints(ObjectKey),
    /// Attaches this Service, or gives it back.
    Attachment(ObjectKey),
    /// Gives ports to attached Services. One key covers all of them, so that no port is given twice.
    AttachedPorts,
    /// Asks the interceptors which of those ports they listen on.
    Listeners,
    Fleet(ObjectKey),
    Registration(ObjectKey),
    /// Sends this ScaledObject or ScaledJob through the webhook, which it missed when it was stored.
    RewriteTriggers(ObjectId),
    /// Makes KEDA update this ScaledObject's HPA, since a trigger now resolves to another registration.
    RefreshHpa(ObjectKey),
    Webhook,
    /// Examines the workload of this ScaledObject.
    Workload(ObjectKey),
    ScalableKind(Arc<str>),
    Adapter(ObjectKey),
    /// Projects this object's scaling block into children. The first field names its ScalableKind.
    LabelledObject(Arc<str>, ObjectKey),
    /// Grants hosts to namespaces. One key covers all of them, so that no two grants can race.
    Claims,
    /// Gives ports to namespaces. One key covers all of them, so that no port is given twice.
    Ports,
    /// Admits KEDA's pods in the chart's NetworkPolicies.
    KedaPolicies,
    /// Fills the Secrets for mutual TLS, which share one authority.
    Certificates,
    /// Gives this ScaledObject a new generation, since only that makes KEDA read its certificate again.
    ReloadCertificate(ObjectKey),
}

impl Key {
    /// Returns the `controller` label of the key's metrics, and the object to name in the log.
    pub(crate) fn controller(&self) -> (&'static str, Option<&ObjectKey>) {
        match self {
            Self::Route(RouteKind::HttpScaledObject, key) => ("httpscaledobject", Some(key)),
            Self::Route(RouteKind::InterceptorRoute, key) => ("interceptorroute", Some(key)),
            Self::Endpoints(key) => ("endpointslice", Some(key)),
            Self::Attachment(key) => ("attachment", Some(key)),
            Self::AttachedPorts => ("attachedports", None),
            Self::Listeners => ("listeners", None),
            Self::Fleet(key) => ("httpscalingcomponents", Some(key)),
            Self::Registration(key) => ("externalscalerregistration", Some(key)),
            Self::RewriteTriggers((_, key)) | Self::RefreshHpa(key) => ("trigger", Some(key)),
            Self::Webhook => ("webhook", None),
            Self::Workload(key) => ("workload", Some(key)),
            Self::ScalableKind(_) => ("scalablekind", None),
            Self::Adapter(key) => ("scaleadapter", Some(key)),
            Self::LabelledObject(_, key) => ("projection", Some(key)),
            Self::Claims => ("hostclaims", None),
            Self::Ports => ("namespaceports", None),
            Self::KedaPolicies => ("networkpolicy", None),
            Self::Certificates => ("certificate", None),
            Self::ReloadCertificate(key) => ("certificate", Some(key)),
        }
    }
}

/// The operator creates these kinds, in this order, so that rights come before the pods that need them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Role,
    RoleBinding,
    ServiceAccount,
    Service,
    NetworkPolicy,
    EndpointSlice,
    PodDisruptionBudget,
    Deployment,
    ScaleAdapter,
    InterceptorRoute,
    ScaledObject,
    ScaledJob,
}

impl Kind {
    /// Returns whether children of this kind are made from a labelled object's scaling block.
    pub(crate) fn is_projected(self) -> bool {
        matches!(self, Self::ScaleAdapter | Self::InterceptorRoute | Self::ScaledObject | Self::ScaledJob)
    }

    pub(crate) fn resource(self) -> ApiResource {
        let keda = GroupVersion::gv("keda.sh", "v1alpha1");
        match self {
            Self::Role => ApiResource::erase::<rbac::v1::Role>(&()),
            Self::RoleBinding => ApiResource::erase::<rbac::v1::RoleBinding>(&()),
            Self::ServiceAccount => ApiResource::erase::<core::v1::ServiceAccount>(&()),
            Self::Service => ApiResource::erase::<core::v1::Service>(&()),
            Self::NetworkPolicy => ApiResource::erase::<networking::v1::NetworkPolicy>(&()),
            Self::EndpointSlice => ApiResource::erase::<discovery::v1::EndpointSlice>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<policy::v1::PodDisruptionBudget>(&()),
            Self::Deployment => ApiResource::erase::<apps::v1::Deployment>(&()),
            Self::ScaleAdapter => ApiResource::erase::<ScaleAdapter>(&()),
            Self::InterceptorRoute => RouteKind::InterceptorRoute.resource(),
            Self::ScaledObject => scaled_object::resource(),
            Self::ScaledJob => ApiResource::from_gvk(&keda.with_kind("ScaledJob")),
        }
    }
}
