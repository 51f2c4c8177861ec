//! Events are the store's input. Most come from watches, and the rest from reconcilers.
//!
//! An event whose object is `None` reports a deletion.

use std::sync::Arc;

use k8s_openapi::{
    api::{
        admissionregistration::v1::MutatingWebhookConfiguration,
        core::v1::{Secret, Service},
        networking::v1::{NetworkPolicy, NetworkPolicySpec},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::api::{DynamicObject, ObjectMeta};
use rouse_api::{
    ObjectKey,
    attach::{IngressBackend, Workload, WorkloadKind},
    crd::HTTPScalingComponents,
    ownership::HostOwnership,
    records::Record,
    registration,
    service::Endpoints,
};
use rouse_platform::cluster::status::Verdict;

use super::{
    Child, Examination, Hpa, Key, Listeners, ObjectId, PodId, PodSummary, Progress, Reload, RouteEntry,
    RouteId, ServiceEntry, StoredScaledObject, TriggerType,
};

pub(crate) enum Event {
    /// Every watch has delivered its first list.
    Synced,
    /// One watched object feeds several parts of the store.
    Several(Vec<Event>),
    Route(RouteId, Option<Box<RouteEntry>>),
    Service(ObjectKey, Option<ServiceEntry>),
    Pod(ObjectKey, Option<Box<PodSummary>>),
    ScaledObject(ObjectKey, Option<Box<StoredScaledObject>>),
    Hpa(ObjectKey, Option<Hpa>),
    /// The operator has annotated these HPAs, so that KEDA refreshes their targets.
    HpasRefreshed(Vec<ObjectKey>),
    /// The operator has examined the workload of this ScaledObject.
    Examined(ObjectKey, Box<Examination>),
    HostOwnership(Option<HostOwnership>),
    /// The record comes with the name and the version of its ConfigMap. A deleted ConfigMap has no version.
    Record(Option<Record>, Arc<str>, Option<String>),
    /// The operator has tried to write this ingress Service's endpoints. `None` means no result yet.
    Mirrored(ObjectKey, Option<Result<(), Verdict>>),
    Attach(AttachEvent),
    Fleet(ObjectKey, Option<Box<HTTPScalingComponents>>),
    /// The object has one of the labels that the operator puts on children.
    Child(ObjectId, Option<Child>),
    /// The role is in this namespace. An empty namespace stands for a ClusterRole.
    IngressRole(Arc<str>, Option<OwnerReference>),
    FleetRole(Option<OwnerReference>),
    /// The Service of the external metrics API, which is KEDA's, is in this namespace.
    KedaNamespace(Option<String>),
    KedaPolicy(ObjectKey, Option<Box<NetworkPolicy>>),
    /// The object is a Service, an EndpointSlice or a Deployment of the admin namespace, whoever wrote it.
    Admin(ObjectId, Option<Child>),
    /// The Secret keeps the certificate authority for mutual TLS.
    AuthoritySecret(Option<Box<Secret>>),
    CertificateSecret(ObjectKey, Option<Box<Secret>>),
    ApiService(ObjectKey, Option<Box<APIService>>),
    /// The key is a ScaledObject's. `None` also stands for one whose certificate KEDA need not read again.
    ReloadNeeded(ObjectKey, Option<Reload>),
    /// KEDA can now read the certificates that have this digest.
    CertificatesIssued(String),
    /// This ScaledObject has had a new generation since the certificates were issued.
    Reloaded(ObjectKey),
    Registration(registration::Change),
    /// This ScaledObject or ScaledJob has these triggers. A deleted one has none.
    Triggers(ObjectId, Vec<TriggerType>),
    /// The webhook cannot rewrite a trigger of this object, and an Event has told its author why.
    TriggersRefused(ObjectId),
    WebhookSecret(Option<Box<Secret>>),
    WebhookConfiguration(Option<Box<MutatingWebhookConfiguration>>),
    /// A ScalableKind is cluster-scoped, and so is known by its name.
    ScalableKind(Arc<str>, Option<Box<DynamicObject>>),
    /// `is_synced` is true once the first list of the ScalableKind's objects is complete.
    ListedObjects {
        kind: Arc<str>,
        objects: ListedObjects,
        is_synced: bool,
    },
    Adapter(ObjectKey, Option<Box<DynamicObject>>),
    /// The last Event that the operator recorded on this labelled object said this.
    Reported(Key, Option<Verdict>),
}

pub(crate) type ListedObjects = Vec<(ObjectKey, Option<Box<DynamicObject>>)>;

/// These events come only to an operator that attaches Services.
pub(crate) enum AttachEvent {
    Namespace(Arc<str>, Option<Box<ObjectMeta>>),
    Service(ObjectKey, Option<Box<Service>>),
    Workload(WorkloadKind, ObjectKey, Option<Box<Workload>>),
    Ingress(ObjectKey, Option<Vec<IngressBackend>>),
    Policy(ObjectKey, Option<Box<NetworkPolicySpec>>),
    /// A network plugin's own policy exists, or has been deleted.
    OtherPolicy(ObjectKey, bool),
    /// Kubernetes has written this EndpointSlice of a private Service.
    PrivateSlice(ObjectKey, Option<Endpoints>),
    Role(Option<OwnerReference>),
    /// The operator has reconciled this Service. `None` means that it has nothing to do with it.
    Progress(ObjectKey, Option<Box<Progress>>),
    /// The operator has asked these interceptors for their listeners.
    Listeners(Vec<(PodId, Listeners)>),
}
