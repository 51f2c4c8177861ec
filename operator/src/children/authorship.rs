//! Whether someone else has written a child since the operator made it.
//!
//! Such an object is no longer ours to delete or to put back, so the operator lets go of it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::Value;

use crate::FIELD_MANAGER;

/// `kubectl apply` leaves this on an object. The operator never writes it.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Whoever writes one of these fields makes another ScaledObject, Service or route of the object.
const DEFINING_FIELDS: [&str; 4] = ["f:triggers", "f:selector", "f:externalName", "f:rules"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Authorship {
    Ours,
    /// Another has set a field of its spec. It is kept up to date while it is wanted, but never deleted.
    Amended,
    /// Another has applied a manifest of their own over it. It is theirs from then on.
    Applied,
    /// Another has changed what it is. It is theirs too.
    Redefined,
}

impl Authorship {
    pub(crate) fn of(metadata: &ObjectMeta) -> Self {
        let foreign = metadata.managed_fields.iter().flatten().filter(|entry| is_foreign(entry));
        let by_managers = foreign.map(|entry| {
            if DEFINING_FIELDS.iter().any(|field| fields(entry)["f:spec"][field].is_object()) {
                Self::Redefined
            } else if entry.operation.as_deref() == Some("Apply") {
                Self::Applied
            } else {
                Self::Amended
            }
        });
        let is_applied = metadata.annotations.as_ref().is_some_and(|it| it.contains_key(LAST_APPLIED));
        by_managers.chain(is_applied.then_some(Self::Applied)).max().unwrap_or(Self::Ours)
    }
}

/// Managed fields are large, and only these few are read.
pub(crate) fn keep_foreign_managers(mut object: DynamicObject) -> DynamicObject {
    object.metadata.managed_fields.iter_mut().for_each(|entries| entries.retain(is_foreign));
    object
}

/// Controllers such as KEDA write a whole object back, defaults included, when they add their finalizer.
/// The add-on's operator is known by the owner reference that it set.
fn is_foreign(entry: &ManagedFieldsEntry) -> bool {
    let metadata = &fields(entry)["f:metadata"];
    let is_controller = entry.operation.as_deref() == Some("Update")
        && (metadata["f:finalizers"].is_object() || metadata["f:ownerReferences"].is_object());
    entry.manager.as_deref() != Some(FIELD_MANAGER)
        && entry.subresource.is_none()
        && fields(entry)["f:spec"].is_object()
        && !is_controller
}

pub(crate) fn fields(entry: &ManagedFieldsEntry) -> &Value {
    entry.fields_v1.as_ref().map_or(&Value::Null, |fields| &fields.0)
}
