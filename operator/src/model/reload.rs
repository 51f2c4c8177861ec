//! Decides which write makes KEDA read its certificate again for one ScaledObject.
//!
//! KEDA takes an empty Secret as "no credentials". For a ScaledObject that has never worked, it keeps that
//! result until the object's generation changes. So one applied together with the chart would never scale.
//!
//! Only a change of the spec raises the generation. So one write sets an unset field to its default, and a
//! second removes it again. The managed fields show that the second is due, even after a restart.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{ResourceExt, api::DynamicObject};
use rouse_platform::cluster::status;
use serde_json::{Value, json};

use super::{
    authorship::{FIELD_MANAGER, fields},
    triggers::triggers,
};

/// A field of a ScaledObject that means the same whether it is unset or has its default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SpareField {
    InitialCooldownPeriod,
    EnvSourceContainerName,
}

impl SpareField {
    const ALL: [Self; 2] = [Self::InitialCooldownPeriod, Self::EnvSourceContainerName];

    pub(crate) fn path(self) -> &'static [&'static str] {
        match self {
            Self::InitialCooldownPeriod => &["spec", "initialCooldownPeriod"],
            Self::EnvSourceContainerName => &["spec", "scaleTargetRef", "envSourceContainerName"],
        }
    }

    pub(crate) fn default_value(self) -> Value {
        match self {
            Self::InitialCooldownPeriod => json!(0),
            Self::EnvSourceContainerName => json!(""),
        }
    }

    fn is_unset(self, object: &DynamicObject) -> bool {
        self.path().iter().fold(&object.data, |parent, name| &parent[name]).is_null()
    }

    /// The operator uses server-side apply for fields that should stay. So if its `Update` alone owns the
    /// field, the field is left from the first of the two writes.
    fn is_left_by_us(self, object: &DynamicObject) -> bool {
        let owns_it = |entry: &&ManagedFieldsEntry| {
            self.path().iter().fold(fields(entry), |parent, name| &parent[format!("f:{name}")]).is_object()
        };
        let owners = Vec::from_iter(object.managed_fields().iter().filter(owns_it));
        let [owner] = owners[..] else { return false };
        owner.manager.as_deref() == Some(FIELD_MANAGER) && owner.operation.as_deref() == Some("Update")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReloadStep {
    Set(SpareField),
    Remove(SpareField),
    /// Every spare field is in use, so only the object's owner can change its spec.
    Warn,
}

#[derive(Clone)]
pub(crate) struct Reload {
    pub(crate) step: ReloadStep,
    /// The step was chosen for this resource version of the ScaledObject.
    pub(crate) version: Option<String>,
}

impl Reload {
    /// Returns `None` if no spare field is left set, and the object is ready or lacks `authentication`.
    pub(crate) fn of(object: &DynamicObject, authentication: &str) -> Option<Self> {
        let is_ready = status::condition(object, "Ready").is_some_and(|ready| ready["status"] == "True");
        let uses_it = triggers(&object.data).any(|it| it["authenticationRef"]["name"] == authentication);
        let mut fields = SpareField::ALL.into_iter();
        let step = match fields.clone().find(|field| field.is_left_by_us(object)) {
            Some(field) => ReloadStep::Remove(field),
            None if is_ready || !uses_it => return None,
            None => fields.find(|field| field.is_unset(object)).map_or(ReloadStep::Warn, ReloadStep::Set),
        };
        Some(Self { step, version: object.resource_version() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_field_that_the_operator_alone_has_patched_is_removed() {
        let set_other = ReloadStep::Set(SpareField::EnvSourceContainerName);
        let cases: [(&[_], _); 4] = [
            (&[(FIELD_MANAGER, "Update")], ReloadStep::Remove(SpareField::InitialCooldownPeriod)),
            (&[(FIELD_MANAGER, "Apply")], set_other),
            (&[("kubectl-edit", "Update")], set_other),
            (&[(FIELD_MANAGER, "Update"), ("argocd", "Apply")], set_other),
        ];
        for (owners, expected) in cases {
            let managers = owners.iter().map(|(manager, operation)| {
                json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {"f:initialCooldownPeriod": {}}}})
            });
            let object = serde_json::from_value(json!({
                "metadata": {"managedFields": Vec::from_iter(managers)},
                "spec": {"initialCooldownPeriod": 0, "triggers": [{"authenticationRef": {"name": "mtls"}}]},
            }))
            .unwrap();
            assert_eq!(Reload::of(&object, "mtls").unwrap().step, expected, "{owners:?}");
        }
    }
}
