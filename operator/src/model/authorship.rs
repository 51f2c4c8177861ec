//! Tells from an object's managed fields whether someone else has written it since the operator created it.
//!
//! The operator must not delete or restore such an object, so it gives up its ownership.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::ObjectMeta;
use serde_json::Value;

/// The operator writes under this name, in managed fields and as the source of Events.
pub(crate) const FIELD_MANAGER: &str = "rouse-operator";
/// `kubectl apply` leaves this annotation on an object. The operator never writes it.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// These fields of the spec define what a ScaledObject, a Service or a route does.
const DEFINING_FIELDS: [&str; 4] = ["f:triggers", "f:selector", "f:externalName", "f:rules"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Authorship {
    Ours,
    /// Someone else has set a field of the spec. The operator still updates the object, but never deletes it.
    Amended,
    /// Someone else has applied their own manifest over the object, which is theirs from then on.
    Applied,
    /// Someone else has set one of the `DEFINING_FIELDS`, which also makes the object theirs.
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
        // The add-on copies a route's annotations to its ScaledObject, so the manifest may be the route's.
        let manifest = metadata.annotations.as_ref().and_then(|annotations| annotations.get(LAST_APPLIED));
        let manifest = manifest.and_then(|text| serde_json::from_str::<Value>(text).ok());
        let is_applied = manifest.is_some_and(|manifest| manifest["kind"] == kind);
        by_managers.chain(is_applied.then_some(Self::Applied)).max().unwrap_or(Self::Ours)
    }
}

/// Returns whether the entry is a user's write to the spec. Controllers do not count. KEDA writes the whole
/// object back with its finalizer, and the add-on's operator is recognised by its owner reference.
pub(crate) fn is_foreign(entry: &ManagedFieldsEntry) -> bool {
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
