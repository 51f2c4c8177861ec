//! Objects that the operator keeps for a parent: applied when they differ, deleted when unwanted.

pub(crate) mod authorship;
mod comparison;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use authorship::Authorship;
pub(crate) use comparison::covers;
use k8s_openapi::api::{apps, core, discovery, policy, rbac};
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams,
        Preconditions,
    },
};
use rouse_api::{
    ObjectKey,
    crd::ScaleAdapter,
    owner_references::owner_of_kind,
    route::RouteKind,
    scaled_object,
    service::{INGRESS_SERVICE_LABEL, SERVICE_NAME_LABEL},
};
use serde::Deserialize;
use serde_json::{Value, json};

use rouse_platform::cluster::status::Verdict;

use crate::{
    FIELD_MANAGER,
    controller::Key,
    duck::projection::{self, PROJECTED},
    fleets::{FLEET_LABEL, TENANT_ROLE_PREFIX},
    patch_params,
};

/// Of what was last applied. Comparing fields alone would miss one that is no longer wanted.
const DIGEST: &str = "http.keda.sh/digest";

/// In the order of creation: rights come before the pods that need them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Role,
    RoleBinding,
    ServiceAccount,
    Service,
    EndpointSlice,
    PodDisruptionBudget,
    Deployment,
    ScaleAdapter,
    InterceptorRoute,
    ScaledObject,
    ScaledJob,
}

impl Kind {
    pub(crate) const PROJECTED: [Self; 4] =
        [Self::ScaleAdapter, Self::InterceptorRoute, Self::ScaledObject, Self::ScaledJob];

    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Role => ApiResource::erase::<rbac::v1::Role>(&()),
            Self::RoleBinding => ApiResource::erase::<rbac::v1::RoleBinding>(&()),
            Self::ServiceAccount => ApiResource::erase::<core::v1::ServiceAccount>(&()),
            Self::Service => ApiResource::erase::<core::v1::Service>(&()),
            Self::EndpointSlice => ApiResource::erase::<discovery::v1::EndpointSlice>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<policy::v1::PodDisruptionBudget>(&()),
            Self::Deployment => ApiResource::erase::<apps::v1::Deployment>(&()),
            Self::ScaleAdapter => ApiResource::erase::<ScaleAdapter>(&()),
            Self::InterceptorRoute => RouteKind::InterceptorRoute.resource(),
            Self::ScaledObject => scaled_object::resource(),
            Self::ScaledJob => {
                ApiResource::from_gvk(&GroupVersionKind::gvk("keda.sh", "v1alpha1", "ScaledJob"))
            }
        }
    }
}

pub(crate) type Id = (Kind, ObjectKey);
/// Objects as JSON. A wanted one needs no type, name or namespace of its own.
pub(crate) type Family = BTreeMap<Id, Value>;

/// Whose child an object is, by its labels and its owner.
pub(crate) fn parent_of(kind: Kind, object: &DynamicObject, admin_namespace: &str) -> Option<Key> {
    if Kind::PROJECTED.contains(&kind) {
        return projection::parent_of(object);
    }
    let (key, labels) = (ObjectKey::of(&object.metadata), object.labels());
    if !labels.contains_key(INGRESS_SERVICE_LABEL) {
        let fleet = labels.get(FLEET_LABEL)?;
        let could_be_ours = *key.namespace == *admin_namespace || key.name.starts_with(TENANT_ROLE_PREFIX);
        return could_be_ours.then(|| Key::Fleet(ObjectKey::new(admin_namespace, fleet)));
    }
    if kind == Kind::EndpointSlice {
        return Some(Key::Mirror(key.sibling(labels.get(SERVICE_NAME_LABEL)?)));
    }
    RouteKind::ALL.into_iter().find_map(|kind| {
        let owner = owner_of_kind(&object.metadata, &kind.resource())?;
        Some(Key::Route(kind, key.sibling(&owner.name)))
    })
}

pub(crate) fn digest(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text)
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{:?} {} exists and is not ours", .0.0, .0.1)]
    Stranger(Id),
    #[error("cannot write {:?} {}", .0.0, .0.1)]
    Api(Id, #[source] Box<kube::Error>),
}

impl Error {
    pub(crate) fn verdict(&self) -> Verdict {
        self.explain().unwrap_or_else(|| Verdict::no("CreateError", self.to_string()))
    }

    /// Only refusals that the user can act on belong in a status.
    pub(crate) fn explain(&self) -> Option<Verdict> {
        match self {
            Self::Stranger((kind, key)) => {
                let message = format!(
                    "{kind:?} {key} exists and belongs to something else. Delete it, or choose another name."
                );
                Some(Verdict::no("NameConflict", message))
            }
            Self::Api((kind, key), error) => match &**error {
                kube::Error::Api(status) if status.code == 404 && Kind::PROJECTED.contains(kind) => Some(
                    Verdict::no("CreateError", format!("The CRD of {kind:?} is not installed. Install it.")),
                ),
                kube::Error::Api(status) if status.code == 404 => {
                    let message = format!("Namespace {} does not exist. Create it.", key.namespace);
                    Some(Verdict::no("NamespaceNotFound", message))
                }
                // An apply that does not fit the schema gets 500.
                kube::Error::Api(status)
                    if matches!(status.code, 400 | 403 | 422) || status.message.contains("typed patch") =>
                {
                    Some(Verdict::no(
                        "CreateError",
                        format!("{kind:?} {key} was refused: {}", status.message),
                    ))
                }
                _ => None,
            },
        }
    }
}

enum Write {
    /// Unless the name turns out to be taken by what is not this parent's, in this admin namespace.
    Create(Value, Key, Arc<str>),
    Update(Value),
    /// Fails if the object has changed since it was seen.
    Delete(Preconditions),
    /// Takes our marks off an object that someone else has written. It holds the merge patch for that.
    Release(Value),
}

/// What turns a parent's stored children into the wanted ones.
pub(crate) struct Writes(Vec<(Id, Write)>);

impl Writes {
    /// Deletions come last, so that a replacement is in place before what it replaces goes.
    pub(crate) fn new(parent: &Key, admin_namespace: &Arc<str>, wanted: Family, stored: &Family) -> Self {
        let deletions = Self::delete(stored.iter().filter(|(id, _)| !wanted.contains_key(id)));
        let applies = wanted.into_iter().filter_map(|(id, mut object)| {
            drop_nulls(&mut object);
            object["metadata"]["annotations"][DIGEST] =
                format!("{:016x}", digest(&object.to_string())).into();
            match stored.get(&id) {
                Some(stored) if is_going(stored) => None,
                Some(stored) if is_taken_over(id.0, stored) => Some((id, Write::release(stored))),
                Some(stored) if covers(stored, &object) => None,
                Some(stored) => {
                    // With a version, a cache that is behind cannot make us write over someone's manifest.
                    if can_be_taken_over(id.0, stored) {
                        object["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
                    }
                    Some((id, Write::Update(object)))
                }
                None => Some((id, Write::Create(object, parent.clone(), admin_namespace.clone()))),
            }
        });
        Self(applies.chain(deletions.0).collect())
    }

    pub(crate) fn delete<'a>(children: impl IntoIterator<Item = (&'a Id, &'a Value)>) -> Self {
        let live = children.into_iter().filter(|(_, object)| !is_going(object));
        let writes = live.map(|(id, object)| {
            let text = |field: &str| object["metadata"][field].as_str().map(String::from);
            let write = match authorship(id.0, object) {
                Authorship::Ours => Write::Delete(Preconditions {
                    uid: text("uid"),
                    resource_version: text("resourceVersion"),
                }),
                _ => Write::release(object),
            };
            (id.clone(), write)
        });
        Self(writes.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn carry_out(self, client: &Client) -> Result<(), Error> {
        for (id, write) in &self.0 {
            write.send(client, id, false).await?;
        }
        Ok(())
    }

    /// Writes nothing unless the API server would take it all.
    pub(crate) async fn carry_out_all_or_none(self, client: &Client) -> Result<(), Error> {
        for (id, write) in &self.0 {
            write.send(client, id, true).await?;
        }
        self.carry_out(client).await
    }
}

/// A fleet's objects and the copied endpoints are nobody's manifests, and must go when they are unwanted.
fn can_be_taken_over(kind: Kind, stored: &Value) -> bool {
    Kind::PROJECTED.contains(&kind)
        || kind == Kind::Service && stored["metadata"]["labels"][INGRESS_SERVICE_LABEL].is_string()
}

fn authorship(kind: Kind, stored: &Value) -> Authorship {
    let metadata = can_be_taken_over(kind, stored).then(|| ObjectMeta::deserialize(&stored["metadata"]));
    metadata
        .and_then(Result::ok)
        .map_or(Authorship::Ours, |metadata| Authorship::of(&kind.resource().kind, &metadata))
}

/// A manifest that only adds to an ingress Service, as for a load balancer, still counts on our endpoints.
fn is_taken_over(kind: Kind, stored: &Value) -> bool {
    authorship(kind, stored)
        >= if kind == Kind::Service { Authorship::Redefined } else { Authorship::Applied }
}

impl Write {
    fn release(stored: &Value) -> Self {
        let metadata = &stored["metadata"];
        let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        Self::Release(json!({"metadata": {
            "resourceVersion": metadata["resourceVersion"],
            "ownerReferences": Vec::from_iter(owners.filter(|owner| owner["controller"] != true)),
            "labels": {INGRESS_SERVICE_LABEL: null, PROJECTED: null},
            "annotations": {DIGEST: null, PROJECTED: null},
        }}))
    }

    async fn send(&self, client: &Client, id: &Id, dry_run: bool) -> Result<(), Error> {
        let (resource, ObjectKey { namespace, name }) = (id.0.resource(), &id.1);
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        let failed = |error| Error::Api(id.clone(), Box::new(error));
        if let Self::Create(_, parent, admin_namespace) = self
            && let Some(found) = api.get_opt(name).await.map_err(failed)?
            && parent_of(id.0, &found, admin_namespace).as_ref() != Some(parent)
        {
            return Err(Error::Stranger(id.clone()));
        }
        match self {
            Self::Create(object, ..) | Self::Update(object) => {
                let mut object = object.clone();
                (object["apiVersion"], object["kind"]) = (resource.api_version.into(), resource.kind.into());
                object["metadata"]["name"] = (**name).into();
                let params = PatchParams { dry_run, ..PatchParams::apply(FIELD_MANAGER).force() };
                match api.patch(name, &params, &Patch::Apply(object)).await {
                    // The newer version has a watch event, which causes another plan.
                    Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
                    result => result.map(drop).map_err(failed),
                }
            }
            Self::Release(patch) => {
                match api.patch(name, &PatchParams { dry_run, ..patch_params() }, &Patch::Merge(patch)).await
                {
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
                    result => result.map(drop).map_err(failed),
                }
            }
            Self::Delete(preconditions) => {
                // A Deployment then stays in sight until its last pod has drained.
                let params = if id.0 == Kind::Deployment {
                    DeleteParams::foreground()
                } else {
                    DeleteParams::default()
                };
                let preconditions = Some(preconditions.clone());
                match api.delete(name, &DeleteParams { dry_run, preconditions, ..params }).await {
                    Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
                    result => result.map(drop).map_err(failed),
                }
            }
        }
    }
}

pub(crate) fn is_going(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Applying a null would claim the field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
