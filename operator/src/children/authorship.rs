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
    pub(crate) fn of(kind: &str, metadata: &ObjectMeta) -> Self {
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
        // The add-on copies a route's annotations to its ScaledObject, so this one may describe the route.
        let manifest = metadata.annotations.as_ref().and_then(|annotations| annotations.get(LAST_APPLIED));
        let manifest = manifest.and_then(|text| serde_json::from_str::<Value>(text).ok());
        let is_applied = manifest.is_some_and(|manifest| manifest["kind"] == kind);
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_last_applied_manifest_counts_only_if_it_is_the_objects_own() {
        let authorship = |kind: &str| {
            let annotations = [(LAST_APPLIED.into(), json!({ "kind": kind }).to_string())].into();
            Authorship::of(
                "ScaledObject",
                &ObjectMeta { annotations: Some(annotations), ..ObjectMeta::default() },
            )
        };
        assert_eq!(
            ["ScaledObject", "HTTPScaledObject"].map(authorship),
            [Authorship::Applied, Authorship::Ours]
        );
    }
}
