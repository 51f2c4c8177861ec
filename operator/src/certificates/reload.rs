//! Has KEDA read its certificate again, once that has been issued.
//!
//! KEDA takes an empty Secret as "no credentials". It keeps those for a ScaledObject that has never worked until that
//! object's generation changes, so one that is applied together with the chart would never scale.
//!
//! Only a change of the spec raises the generation. So one write sets an unset field to its default, and a second
//! removes it again. The managed fields show that the second is due, so any operator can finish what another began.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch},
};
use rouse_api::{ObjectKey, scaled_object};
use rouse_platform::cluster::status;
use serde_json::{Value, json};

use crate::{
    FIELD_MANAGER,
    children::authorship::fields,
    controller::{Failure, unless_outdated},
    patch_params,
};

/// A field of a ScaledObject that means the same whether it is unset or has its default.
#[derive(Clone, Copy, Debug, PartialEq)]
enum SpareField {
    InitialCooldownPeriod,
    EnvSourceContainerName,
}

impl SpareField {
    const ALL: [Self; 2] = [Self::InitialCooldownPeriod, Self::EnvSourceContainerName];

    fn path(self) -> &'static [&'static str] {
        match self {
            Self::InitialCooldownPeriod => &["spec", "initialCooldownPeriod"],
            Self::EnvSourceContainerName => &["spec", "scaleTargetRef", "envSourceContainerName"],
        }
    }

    fn default_value(self) -> Value {
        match self {
            Self::InitialCooldownPeriod => json!(0),
            Self::EnvSourceContainerName => json!(""),
        }
    }

    fn is_unset(self, object: &DynamicObject) -> bool {
        self.path().iter().fold(&object.data, |parent, name| &parent[name]).is_null()
    }

    /// The operator applies every field that it means to stay, so one that it alone has patched is the first write's.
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
enum Step {
    Set(SpareField),
    Remove(SpareField),
    /// Every spare field is in use, so only the object's owner can change its spec.
    Warn,
}

/// The next write for one ScaledObject, at the version that it was planned for.
#[derive(Clone)]
pub(crate) struct Reload {
    step: Step,
    version: Option<String>,
}

impl Reload {
    /// Returns `None` for an object that has no field of ours, and does not wait for the `authentication`.
    pub(super) fn of(object: &DynamicObject, authentication: &str) -> Option<Self> {
        let is_ready = status::condition(object, "Ready").is_some_and(|ready| ready["status"] == "True");
        let mut triggers = object.data["spec"]["triggers"].as_array().into_iter().flatten();
        let is_waiting =
            !is_ready && triggers.any(|trigger| trigger["authenticationRef"]["name"] == authentication);
        let left = SpareField::ALL.into_iter().find(|field| field.is_left_by_us(object));
        let unset = SpareField::ALL.into_iter().find(|field| field.is_unset(object));
        let step = left.map(Step::Remove).or(is_waiting.then(|| unset.map_or(Step::Warn, Step::Set)))?;
        Some(Self { step, version: object.resource_version() })
    }

    /// Returns whether the object needs no further generation.
    pub(super) async fn carry_out(self, client: &Client, key: &ObjectKey) -> Result<bool, Failure> {
        match self.step {
            Step::Remove(field) => {
                let written = self.patch(client, key, field, Value::Null).await;
                unless_outdated("restore a ScaledObject's spec", written).map(|_| false)
            }
            Step::Set(field) => match self.patch(client, key, field, field.default_value()).await {
                // An object that a webhook refuses would fare no better the next time.
                Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => Ok(true),
                written => Ok(unless_outdated("have KEDA read its certificate", written)?.is_some()),
            },
            Step::Warn => {
                tracing::warn!(object = %key, "edit this ScaledObject, so that KEDA reads its certificate");
                Ok(true)
            }
        }
    }

    /// The patch names a version, so that it never undoes what the object's owner has written since.
    async fn patch(
        &self,
        client: &Client,
        key: &ObjectKey,
        field: SpareField,
        value: Value,
    ) -> kube::Result<DynamicObject> {
        let mut patch = json!({"metadata": {"resourceVersion": self.version}});
        *field.path().iter().fold(&mut patch, |parent, name| &mut parent[name]) = value;
        let api = Api::namespaced_with(client.clone(), &key.namespace, &scaled_object::resource());
        api.patch(&key.name, &patch_params(), &Patch::Merge(patch)).await
    }
}

#[derive(Default)]
pub(super) struct Reloads {
    objects: HashMap<ObjectKey, Reload>,
    /// The digest of the certificates that KEDA is being made to read.
    pub(super) digest: Option<String>,
    /// The objects that were waiting when those had been issued, and have had no new generation since.
    pending: BTreeSet<ObjectKey>,
}

impl Reloads {
    pub(super) fn set(&mut self, key: ObjectKey, reload: Option<Reload>) {
        match reload {
            Some(reload) => drop(self.objects.insert(key, reload)),
            None => {
                self.objects.remove(&key);
                self.pending.remove(&key);
            }
        }
    }

    /// Returns the objects that now need a new generation.
    pub(super) fn begin(&mut self, digest: String) -> impl Iterator<Item = &ObjectKey> {
        self.digest = Some(digest);
        self.pending = self.objects.keys().cloned().collect();
        self.pending.iter()
    }

    pub(super) fn finish(&mut self, key: &ObjectKey) {
        self.pending.remove(key);
    }

    pub(super) fn is_pending(&self, key: &ObjectKey) -> bool {
        self.pending.contains(key)
    }

    pub(super) fn are_finished(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn due(&self, key: &ObjectKey) -> Option<&Reload> {
        self.objects.get(key).filter(|reload| matches!(reload.step, Step::Remove(_)) || self.is_pending(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_field_that_the_operator_alone_has_patched_is_removed() {
        let set_other = Step::Set(SpareField::EnvSourceContainerName);
        let cases: [(&[_], _); 4] = [
            (&[(FIELD_MANAGER, "Update")], Step::Remove(SpareField::InitialCooldownPeriod)),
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
