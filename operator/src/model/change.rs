//! What the store reports after it has applied an event.

use std::{collections::BTreeSet, sync::Arc};

use rouse_api::{ObjectKey, workload::WorkloadId};

use super::{Key, Kind, ObjectId};

/// Says what is now different in the store, but not who cares. Each reconciler's `concerns` decides that.
pub(crate) enum Change {
    /// Every watch has delivered its first list.
    Synced,
    /// Nothing has changed, but every reconciler should name all of its keys, so that they are checked again.
    Resync,
    /// A route of either kind was written, perhaps only in its status, or deleted.
    Route { key: ObjectKey, is_deleted: bool },
    /// The valid spec of a route is different. `wake_with` has the routes that it names now or named before.
    RouteSpec { key: ObjectKey, wake_with: Vec<ObjectKey> },
    /// These routes may have won or lost hosts or paths.
    Routing(BTreeSet<ObjectKey>),
    /// This Service was written or deleted.
    Service(ObjectKey),
    /// A pod behind this Service has turned ready, or its fault has begun, changed or ended.
    ServicePods(ObjectKey),
    /// The fault of a pod in this namespace has begun, changed or ended.
    PodFault(Arc<str>),
    /// One of the ConfigMaps that record claims and ports was written or deleted.
    Record,
    /// These namespaces have got, changed or lost their ports on the interceptors.
    Ports(BTreeSet<Arc<str>>),
    /// Writing the endpoints of this ingress Service had a different result than before.
    Mirrored(ObjectKey),
    /// Something has changed that bears on whether or how these Services are attached.
    Attachable(Vec<ObjectKey>),
    /// The reconciliation of this Service had a different result than before. `ports` is true if it wants other ports.
    Progress { service: ObjectKey, ports: bool },
    /// The triggers of this ScaledObject named `former_routes` before. `affects_diagnosis` is true if its
    /// requirements, its routes, its owner or KEDA's report on it are different.
    ScaledObject { key: ObjectKey, former_routes: Vec<ObjectKey>, affects_diagnosis: bool },
    /// This workload was examined, or a ScaledObject that scales it, or used to, has changed.
    Workload(WorkloadId),
    /// An HPA that scales this workload, or used to, has changed.
    Hpa(WorkloadId),
    /// A ScaleAdapter has changed, and this workload is the adapter itself or its old or new target.
    Adapter(WorkloadId),
    /// `parents` has the child's parent before the change and its parent now.
    Child { id: ObjectId, parents: Vec<Key>, is_deleted: bool },
    /// An object of this kind has changed in the admin namespace.
    Admin(Kind),
    /// The role that owns mirrored EndpointSlices, or the one that owns fleets' objects, has changed.
    OwnerRole,
    /// `tenants` has the namespace that the fleet asks for now, and the one that it asked for before.
    Fleet { key: ObjectKey, tenants: BTreeSet<Arc<str>> },
    /// These namespaces must now use the proxy Service and the scaler of a different fleet.
    HandOver(BTreeSet<Arc<str>>),
    /// KEDA's namespace, or a NetworkPolicy that must admit KEDA, has changed.
    Keda,
    /// A Secret or an APIService for mutual TLS has changed, or KEDA's reloading has made progress.
    Certificates,
    /// This ScaledObject needs a write that makes KEDA read its certificate again.
    Reload(ObjectKey),
    /// A registration of this name has changed. `None` stands for a change that can affect all of them.
    Registrations(Option<Arc<str>>),
    /// The triggers of this object have different types. `names` has the old types and the new ones.
    Triggers { user: ObjectId, names: Vec<String> },
    /// A trigger of this ScaledObject now resolves to another registration.
    TriggerResolution(ObjectKey),
    /// This ScalableKind was written or deleted, or its objects have been listed.
    ScalableKind(Arc<str>),
    /// Some ScalableKind allows something else now, or the first list of its objects has arrived.
    AllowedKinds,
    /// An object of the ScalableKind `kind` has changed.
    ListedObject { kind: Arc<str>, object: WorkloadId },
    /// Objects of the ScalableKind `kind` in these namespaces have gained or lost their scaling label.
    Relabelled { kind: Arc<str>, namespaces: BTreeSet<Arc<str>> },
}
