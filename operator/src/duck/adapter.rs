//! Mirrors a ScaleAdapter's count to its target, and the target's back.

use crate::duck_typing::{Listing, Mapping};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use rouse_api::{
    ObjectKey,
    crd::{ScaleAdapter, ScaleAdapterSpec},
    route::decode_spec,
};
use rouse_platform::cluster::status::{self, Status, Verdict};
use serde_json::{Value, json};

use super::{
    Store,
    store::{Listed, target_of},
};
use crate::{
    FIELD_MANAGER,
    controller::{Failure, unless_outdated},
    patch_params,
    targets::Target,
};

/// No pod has it. An HPA refuses an empty selector, and one that shares pods with another HPA's.
const SELECTOR_LABEL: &str = "duck.keda.sh/adapter";

pub(crate) struct Plan {
    adapter: DynamicObject,
    target: Target,
    link: Result<Link, Verdict>,
}

/// A target that the adapter may write.
struct Link {
    resource: ApiResource,
    object: DynamicObject,
    mapping: Mapping,
    replicas: Option<i32>,
}

impl Plan {
    /// Returns `None` if the adapter is gone, or its target's kind is still being read.
    pub(crate) fn new(store: &Store, key: &ObjectKey) -> Option<Self> {
        let adapter = store.adapters.get(key).filter(|it| it.metadata.deletion_timestamp.is_none())?;
        let target = target_of(adapter);
        Some(Self { link: link(store, adapter, &target).transpose()?, adapter: (**adapter).clone(), target })
    }

    pub(crate) async fn carry_out(self, client: &Client) -> Result<(), Failure> {
        let (resource, target) = (ApiResource::erase::<ScaleAdapter>(&()), &self.target);
        let mut fields =
            json!({"selector": format!("{SELECTOR_LABEL}={}", self.adapter.uid().unwrap_or_default())});
        let mut outcome = Ok(());
        let ready = match &self.link {
            Err(refusal) => refusal.clone(),
            Ok(Link { mapping, object, replicas: None, .. }) => {
                // Its /scale fails without a count. The event for this write starts the next round.
                let count = json!({"spec": {"replicas": mapping.desired(&object.data)}});
                return unless_outdated(
                    "set the count",
                    patch(client, &resource, &self.adapter, count).await,
                )
                .map(drop);
            }
            Ok(Link { resource, mapping, object, replicas: Some(replicas) }) => {
                fields["replicas"] = mapping.observed(&object.data).into();
                fields["selector"] =
                    mapping.selector(&target.key.name).map_or(fields["selector"].take(), Value::from);
                match mapping.patch(&object.data, *replicas) {
                    None => following(mapping, object, target),
                    Some(change) => match unless_outdated(
                        "write the target",
                        patch(client, resource, object, change).await,
                    ) {
                        // So does this one's.
                        Ok(_) => return Ok(()),
                        Err(failure) => {
                            let Some(refusal) = explain(&failure, resource, target) else {
                                return Err(failure);
                            };
                            outcome = Err(failure);
                            refusal
                        }
                    },
                }
            }
        };
        let status = Status { manager: FIELD_MANAGER, fields, verdicts: vec![("Ready", Some(ready))] };
        status.write(client, &resource, &self.adapter).await.map_err(Failure::status)?;
        outcome
    }
}

/// Every limit on a tenant's adapter is here.
fn permit<'a>(
    store: &'a Store,
    adapter: &DynamicObject,
) -> Result<(&'a Listed, &'a Listing, Mapping), Verdict> {
    let spec: ScaleAdapterSpec =
        decode_spec(adapter, drop).map_err(|it| Verdict::no("InvalidSpec", format!("{it}.")))?;
    let Target { group, kind, key } = target_of(adapter);
    let listed = store.listed(&group, &kind).filter(|(_, listing)| listing.applies_in(&key.namespace));
    let (listed, listing) = listed.ok_or_else(|| {
        let message = format!(
            "No valid ScalableKind lists {kind} of {group:?} for this namespace. Ask an admin for one."
        );
        Verdict::no("KindNotListed", message)
    })?;
    let mapping = listing.mapping_for(spec.fields.as_ref());
    Ok((listed, listing, mapping.map_err(|fault| Verdict::no("FieldNotAllowed", format!("{fault}.")))?))
}

/// The adapters that may write this object.
pub(crate) fn writers<'a>(
    store: &'a Store,
    target: &Target,
) -> impl Iterator<Item = (&'a ObjectKey, &'a DynamicObject)> + use<'a> {
    store.adapters_on(target).filter(|(_, adapter)| permit(store, adapter).is_ok())
}

/// If this workload is an adapter: the object behind it, and why that does not follow it.
pub(crate) fn behind(store: &Store, workload: &Target) -> Option<(Target, Option<Verdict>)> {
    let adapter = store.adapters.get(&workload.key).filter(|_| *workload == as_target(&workload.key))?;
    let fault = status::condition(adapter, "Ready").filter(|ready| ready["status"] == "False").map(|ready| {
        let cause = ready["message"].as_str().unwrap_or_default();
        Verdict::no("AdapterNotReady", format!("{workload} is not ready: {cause}"))
    });
    Some((target_of(adapter), fault))
}

pub(crate) fn as_target(adapter: &ObjectKey) -> Target {
    let ApiResource { group, kind, .. } = ApiResource::erase::<ScaleAdapter>(&());
    Target { group, kind, key: adapter.clone() }
}

fn link(store: &Store, adapter: &DynamicObject, target: &Target) -> Result<Option<Link>, Verdict> {
    let ((listed, listing, mapping), Target { kind, key, .. }) = (permit(store, adapter)?, target);
    let oldest = writers(store, target).min_by_key(|(key, it)| (it.creation_timestamp(), *key));
    if let Some((other, _)) = oldest.filter(|(_, other)| other.uid() != adapter.uid()) {
        let message = format!("ScaleAdapter {} scales {target} already. Keep only one.", other.name);
        return Err(Verdict::no("AdapterConflict", message));
    }
    match listed.objects.get(key) {
        // After a restart, what was reported stands until the kind has been read.
        None if !listed.synced && !status::is_outdated(adapter) => Ok(None),
        None if !listed.synced => Err(Verdict::in_progress(
            "Pending",
            format!("The operator has not read {kind} yet. See its ScalableKind's status."),
        )),
        None => Err(Verdict::no(
            "TargetNotFound",
            format!("{target} does not exist. Create it, or name another."),
        )),
        Some(object) => Ok(Some(Link {
            resource: listing.resource.clone(),
            object: (**object).clone(),
            mapping,
            replicas: adapter.data["spec"]["replicas"].as_i64().and_then(|count| count.try_into().ok()),
        })),
    }
}

fn following(mapping: &Mapping, object: &DynamicObject, target: &Target) -> Verdict {
    match mapping.held_by(&object.data) {
        Some((path, value)) => Verdict::in_progress(
            "Held",
            format!("{target} has {path}: {value}, so it is neither started nor stopped."),
        ),
        None => Verdict::yes("Mirrored", format!("{target} follows the count.")),
    }
}

/// Strictly, or a field that the schema lacks would be dropped without a word.
async fn patch(
    client: &Client,
    resource: &ApiResource,
    object: &DynamicObject,
    mut change: Value,
) -> kube::Result<()> {
    let key = ObjectKey::of(&object.metadata);
    let params = patch_params();
    change["metadata"]["resourceVersion"] = json!(object.metadata.resource_version);
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &key.namespace, resource);
    api.patch(&key.name, &params.validation_strict(), &Patch::Merge(change)).await.map(drop)
}

fn explain(
    failure: &Failure,
    ApiResource { plural, group, .. }: &ApiResource,
    target: &Target,
) -> Option<Verdict> {
    let Failure::Api(_, kube::Error::Api(status)) = failure else { return None };
    match status.code {
        403 if status.message.contains("cannot patch") => {
            let fix = format!("Give {plural}.{group} the value `write` in the chart's scalableKinds");
            Some(Verdict::no("Forbidden", format!("The operator may not patch {target}. {fix}.")))
        }
        // A refusal in strict mode starts with the whole object, which the adapter's readers may not see.
        400 | 403 | 422 => {
            let cause = status.message.rsplit("strict decoding error: ").next()?;
            Some(Verdict::no("Refused", format!("{target} does not take the count: {cause}")))
        }
        _ => None,
    }
}
