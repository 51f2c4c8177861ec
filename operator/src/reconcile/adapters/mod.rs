//! Writes a ScaleAdapter's count to its target, and reports the target's count in the adapter's status.

use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use rouse_api::{ObjectKey, workload::WorkloadId};
use rouse_diagnosis::rules::workload;
use rouse_platform::cluster::status::{self, Verdict};
use serde_json::{Value, json};

use crate::{
    model::{Change, Key, Kind, verdict_of},
    store::{Duck, Store},
    write::{self, Failure, Outcome, unless_outdated},
};

/// An adapter's default selector uses this label, which no pod has. An HPA refuses an empty selector, and one
/// that shares pods with another HPA's.
const SELECTOR_LABEL: &str = "duck.keda.sh/adapter";

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    let Duck { adapters, adapters_by_target, .. } = &store.duck;
    match change {
        Change::AllowedKinds | Change::Resync => adapters.keys().cloned().map(Key::Adapter).collect(),
        Change::Adapter(target) | Change::ListedObject { object: target, .. } => {
            adapters_by_target.get(target).cloned().map(Key::Adapter).collect()
        }
        _ => Vec::new(),
    }
}

pub(crate) struct Plan {
    adapter: DynamicObject,
    /// The adapter's status gets these fields beside its condition.
    fields: Value,
    step: Step,
}

enum Step {
    /// Sends this merge patch to an adapter that has no count, without which its `/scale` fails.
    InitializeCount(Value),
    /// Sends this merge patch to the target.
    WriteTarget { resource: ApiResource, target: WorkloadId, patch: Value },
    /// Writes only the adapter's status.
    Report(Verdict),
}

/// Returns `None` if the adapter is gone, or its status is current and its target is still being listed.
pub(crate) fn plan(store: &Store, key: &ObjectKey) -> Option<Plan> {
    let adapter = store.duck.adapters.get(key).filter(|it| it.metadata.deletion_timestamp.is_none())?;
    let mut fields = json!({"selector": format!("{SELECTOR_LABEL}={}", adapter.uid().unwrap_or_default())});
    let step = step(&store.duck, adapter, &mut fields)?;
    Some(Plan { adapter: (**adapter).clone(), fields, step })
}

fn step(duck: &Duck, adapter: &DynamicObject, fields: &mut Value) -> Option<Step> {
    let permission = match duck.permit(adapter) {
        Ok(permission) => permission,
        Err(refusal) => return Some(Step::Report(refusal)),
    };
    let target = WorkloadId::behind_adapter(adapter);
    let rivals = duck.permitted_adapters(&target).filter_map(|key| duck.adapters.get_key_value(key));
    let (other, oldest) = rivals.min_by_key(|(key, rival)| (rival.creation_timestamp(), *key))?;
    if oldest.uid() != adapter.uid() {
        let message = format!("ScaleAdapter {} scales {target} already. Keep only one.", other.name);
        return Some(Step::Report(Verdict::no("AdapterConflict", message)));
    }
    let Some(object) = permission.kind.objects.get(&target.key) else {
        if permission.kind.is_synced {
            return Some(Step::Report(verdict_of(&workload::not_found(&target.kind, &target.key.name))));
        }
        // After a restart, the stored status is kept until the kind has been listed.
        let message =
            format!("The operator has not read {} yet. See its ScalableKind's status.", target.kind);
        return status::is_outdated(adapter).then(|| Step::Report(Verdict::in_progress("Pending", message)));
    };
    let mapping = &permission.mapping;
    let Some(replicas) = permission.replicas else {
        let patch = json!({"spec": {"replicas": mapping.desired(&object.data)}});
        return Some(Step::InitializeCount(at_version_of(adapter, patch)));
    };
    fields["replicas"] = mapping.observed(&object.data).into();
    if let Some(selector) = mapping.selector(&target.key.name) {
        fields["selector"] = selector.into();
    }
    if let Some(patch) = mapping.patch(&object.data, replicas) {
        let resource = permission.listing.resource.clone();
        return Some(Step::WriteTarget { resource, target, patch: at_version_of(object, patch) });
    }
    // The reason `Held` means that the owner has paused the target. It has nothing to do with held requests.
    if let Some((path, value)) = mapping.paused_by(&object.data) {
        let message = format!("{target} has {path}: {value}, so it is neither started nor stopped.");
        return Some(Step::Report(Verdict::in_progress("Held", message)));
    }
    Some(Step::Report(Verdict::yes("Mirrored", format!("{target} follows the count."))))
}

fn at_version_of(object: &DynamicObject, mut patch: Value) -> Value {
    patch["metadata"] = json!({"resourceVersion": object.metadata.resource_version});
    patch
}

impl Plan {
    /// A successful patch causes a watch event, which reconciles the adapter again and writes its status.
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        let adapters = Kind::ScaleAdapter.resource();
        let mut outcome = Outcome::default();
        let ready = match self.step {
            Step::Report(verdict) => verdict,
            Step::InitializeCount(patch) => {
                let key = ObjectKey::of(&self.adapter.metadata);
                unless_outdated("set the count", patch_strictly(client, &adapters, &key, patch).await)?;
                return Ok(outcome);
            }
            Step::WriteTarget { resource, target, patch } => {
                let written = patch_strictly(client, &resource, &target.key, patch).await;
                let Err(failure) = unless_outdated("write the target", written) else { return Ok(outcome) };
                let Some(refusal) = explain(&failure, &resource, &target) else { return Err(failure) };
                outcome.failure = Some(failure);
                refusal
            }
        };
        write::set_ready(client, &adapters, &self.adapter, self.fields, ready).await?;
        Ok(outcome)
    }
}

/// Without strict validation, the API server would silently drop a field that the schema lacks.
async fn patch_strictly(
    client: &Client,
    resource: &ApiResource,
    key: &ObjectKey,
    patch: Value,
) -> kube::Result<()> {
    let api = write::api(client, resource, &key.namespace);
    api.patch(&key.name, &write::patch_params().validation_strict(), &Patch::Merge(patch)).await.map(drop)
}

/// Returns a condition only for a refusal that the user can act on.
fn explain(failure: &Failure, resource: &ApiResource, target: &WorkloadId) -> Option<Verdict> {
    let Failure::Api(_, kube::Error::Api(status)) = failure else { return None };
    match status.code {
        403 if status.message.contains("cannot patch") => {
            let ApiResource { plural, group, .. } = resource;
            let fix = format!("Give {plural}.{group} the value `write` in the chart's scalableKinds");
            Some(Verdict::no("Forbidden", format!("The operator may not patch {target}. {fix}.")))
        }
        // A strict refusal starts with the whole object, which the adapter's readers may not see.
        400 | 403 | 422 => {
            let cause = status.message.rsplit("strict decoding error: ").next()?;
            Some(Verdict::no("Refused", format!("{target} does not take the count: {cause}")))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
