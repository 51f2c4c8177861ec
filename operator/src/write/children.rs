//! Turns a parent's stored children into the wanted ones, with as few writes as possible.

use std::sync::Arc;

use kube::{
    Client,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions, PropagationPolicy},
};
use rouse_api::{attach::CHILD_LABEL, quantity::thousandths, service::INGRESS_SERVICE_LABEL};
use serde_json::{Value, json};

use super::{api, outcome::ChildError, patch_params, preconditions};
use crate::model::{
    Authorship, Child, Children, FIELD_MANAGER, Key, Kind, ObjectId, PROJECTED, digest, has_label, parent_of,
};

/// This annotation holds a hash of what was last applied. Comparing fields alone would miss a field that is
/// no longer wanted.
const DIGEST: &str = "http.keda.sh/digest";

pub(crate) enum Write {
    /// Creates the object. Fails if one of that name exists and has another parent.
    Create { object: Value, parent: Key, admin_namespace: Arc<str> },
    /// Applies the object over the stored one.
    Update(Value),
    /// Deletes the object, unless it has changed since it was stored.
    Delete(Preconditions),
    /// Sends this merge patch, which removes our labels and owner from an object that is now a user's.
    Release(Value),
}

#[derive(Default)]
pub(crate) struct ChildWrites(pub(crate) Vec<(ObjectId, Write)>);

impl ChildWrites {
    /// Deletions come last, so that a replacement exists before the child that it replaces is deleted.
    pub(crate) fn new(parent: &Key, admin_namespace: &str, wanted: &Children, stored: &Children) -> Self {
        let mut writes = Vec::new();
        for (id, child) in wanted {
            let mut object = manifest(child);
            let write = match stored.get(id) {
                None => {
                    Write::Create { object, parent: parent.clone(), admin_namespace: admin_namespace.into() }
                }
                Some(stored) if stored.is_terminating() => continue,
                Some(stored) if is_taken_over(id.0, stored.metadata()) => release(stored.metadata()),
                Some(stored) if covers(&json!(stored), &object) => continue,
                Some(stored) => {
                    // With a version, a stale store cannot make us write over someone else's manifest.
                    if can_be_taken_over(id.0, stored.metadata()) {
                        object["metadata"]["resourceVersion"] = json!(stored.metadata().resource_version);
                    }
                    Write::Update(object)
                }
            };
            writes.push((id.clone(), write));
        }
        writes.extend(Self::delete(stored.iter().filter(|(id, _)| !wanted.contains_key(id))).0);
        Self(writes)
    }

    /// A child that someone else has written is released instead of deleted.
    pub(crate) fn delete<'a>(children: impl IntoIterator<Item = (&'a ObjectId, &'a Child)>) -> Self {
        let live = children.into_iter().filter(|(_, child)| !child.is_terminating());
        let writes = live.map(|(id, child)| match authorship(id.0, child.metadata()) {
            Authorship::Ours => (id.clone(), Write::Delete(preconditions(child.metadata()))),
            _ => (id.clone(), release(child.metadata())),
        });
        Self(writes.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn apply(&self, client: &Client) -> Result<(), ChildError> {
        for (id, write) in &self.0 {
            write.send(client, id, false).await?;
        }
        Ok(())
    }

    /// Goes on past a write that is refused, so that one child cannot hold up the others. Returns the first error.
    pub(crate) async fn apply_each(&self, client: &Client) -> Result<(), ChildError> {
        let mut result = Ok(());
        for (id, write) in &self.0 {
            result = result.and(write.send(client, id, false).await);
        }
        result
    }

    /// Writes nothing unless a dry run shows that the API server would accept every write.
    pub(crate) async fn apply_all_or_none(&self, client: &Client) -> Result<(), ChildError> {
        for (id, write) in &self.0 {
            write.send(client, id, true).await?;
        }
        self.apply(client).await
    }
}

impl Write {
    async fn send(&self, client: &Client, id: &ObjectId, dry_run: bool) -> Result<(), ChildError> {
        let (kind, key) = id;
        let resource = kind.resource();
        let api = api(client, &resource, &key.namespace);
        let failed = |error| ChildError::Api(id.clone(), Box::new(error));
        if let Self::Create { object, parent, admin_namespace } = self
            && let Some(found) = api.get_opt(&key.name).await.map_err(failed)?
        {
            if parent_of(*kind, &found.metadata, admin_namespace).as_ref() != Some(parent) {
                return Err(ChildError::NameTaken(id.clone()));
            }
            // An earlier reconciliation may have created the child, and its watch event has yet to arrive.
            if covers(&json!(found), object) {
                return Ok(());
            }
        }
        let result = match self {
            Self::Create { object, .. } | Self::Update(object) => {
                let mut object = object.clone();
                object["apiVersion"] = resource.api_version.into();
                object["kind"] = resource.kind.into();
                object["metadata"]["name"] = (*key.name).into();
                let params = PatchParams { dry_run, ..PatchParams::apply(FIELD_MANAGER).force() };
                api.patch(&key.name, &params, &Patch::Apply(object)).await.map(drop)
            }
            Self::Release(patch) => {
                let params = PatchParams { dry_run, ..patch_params() };
                api.patch(&key.name, &params, &Patch::Merge(patch)).await.map(drop)
            }
            Self::Delete(preconditions) => {
                // Deleted in the foreground, a Deployment stays in the store until its last pod has drained.
                let propagation_policy = (*kind == Kind::Deployment).then_some(PropagationPolicy::Foreground);
                let params = DeleteParams { dry_run, propagation_policy, ..DeleteParams::default() };
                api.delete(&key.name, &params.preconditions(preconditions.clone())).await.map(drop)
            }
        };
        let is_removal = matches!(self, Self::Release(_) | Self::Delete(_));
        match result {
            // The object was changed or deleted meanwhile, and the watch event for that causes another plan.
            Err(kube::Error::Api(status)) if status.code == 409 || status.code == 404 && is_removal => Ok(()),
            result => result.map_err(failed),
        }
    }
}

/// Returns the JSON to compare and to apply, with its digest. Any change to what is hashed here makes an
/// upgraded operator rewrite every child.
fn manifest(child: &Child) -> Value {
    let mut object = json!(child);
    object["apiVersion"].take();
    object["kind"].take();
    drop_nulls(&mut object);
    let digest = format!("{:016x}", digest(object.to_string()));
    object["metadata"]["annotations"][DIGEST] = digest.into();
    object
}

/// Applying a null would make the operator an owner of the field.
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

fn release(metadata: &ObjectMeta) -> Write {
    let owners = metadata.owner_references.iter().flatten();
    Write::Release(json!({"metadata": {
        "resourceVersion": metadata.resource_version,
        "ownerReferences": Vec::from_iter(owners.filter(|owner| owner.controller != Some(true))),
        "labels": {INGRESS_SERVICE_LABEL: null, PROJECTED: null, CHILD_LABEL: null},
        "annotations": {DIGEST: null, PROJECTED: null},
    }}))
}

/// No user writes a manifest for a fleet's objects or for mirrored endpoints, so those always stay ours.
fn can_be_taken_over(kind: Kind, metadata: &ObjectMeta) -> bool {
    kind.is_projected() || kind == Kind::Service && has_label(metadata, INGRESS_SERVICE_LABEL)
}

fn authorship(kind: Kind, metadata: &ObjectMeta) -> Authorship {
    if can_be_taken_over(kind, metadata) {
        Authorship::of(&kind.resource().kind, metadata)
    } else {
        Authorship::Ours
    }
}

/// A manifest that only adds to an ingress Service, as for a load balancer, still needs our endpoints.
fn is_taken_over(kind: Kind, metadata: &ObjectMeta) -> bool {
    let threshold = if kind == Kind::Service { Authorship::Redefined } else { Authorship::Applied };
    authorship(kind, metadata) >= threshold
}

/// Returns whether `stored` has all that `wanted` sets. The API server adds defaults and drops empty values.
pub(crate) fn covers(stored: &Value, wanted: &Value) -> bool {
    let quantity = |amount: &Value| amount.as_str().and_then(thousandths);
    let is_rewritten = |trigger: &Value| trigger["metadata"]["scalerAddress"].is_string();
    match wanted {
        // The webhook has rewritten this trigger. A change to the wanted one still shows in the digest.
        _ if wanted["type"].is_string() && wanted["type"] != stored["type"] && is_rewritten(stored) => true,
        Value::Object(fields) => fields.iter().all(|(name, field)| match (name.as_str(), field) {
            ("requests" | "limits", Value::Object(amounts)) => {
                amounts.iter().all(|(resource, amount)| quantity(&stored[name][resource]) == quantity(amount))
            }
            _ => covers(&stored[name], field),
        }),
        Value::Array(items) => {
            stored.as_array().map_or(0, Vec::len) == items.len()
                && items.iter().enumerate().all(|(index, item)| covers(&stored[index], item))
        }
        _ => stored == wanted || stored.is_null() && wanted == "",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{self, fake_api, ingress_service, key};

    #[tokio::test]
    async fn a_child_that_the_store_has_yet_to_see_is_applied_only_if_it_differs() {
        let service = Child::Service(fixtures::decode(&ingress_service("shop/front")));
        let wanted = Children::from([((Kind::Service, key("shop/front")), service)]);
        let parent = Key::Route(rouse_api::route::RouteKind::InterceptorRoute, key("shop/web"));
        let writes = ChildWrites::new(&parent, "rouse", &wanted, &Children::new());
        for (port, expected) in [(8080, &["GET"][..]), (81, &["GET", "PATCH"])] {
            let mut found = fixtures::manifests(&writes).remove(0);
            found["spec"]["ports"][0]["port"] = port.into();
            let (client, calls) = fake_api(move |_| Some((200, found.clone())));
            writes.apply(&client).await.unwrap();
            assert_eq!(Vec::from_iter(calls.lock().unwrap().iter().map(|call| &*call.method)), expected);
        }
    }

    #[test]
    fn defaults_need_no_write_but_an_edit_or_an_added_item_does() {
        let wanted = json!({"ports": [{"port": 80}], "env": [], "note": ""});
        assert!(covers(&json!({"ports": [{"port": 80, "protocol": "TCP"}], "type": "ClusterIP"}), &wanted));
        assert!(!covers(&json!({"ports": [{"port": 81}]}), &wanted));
        assert!(!covers(&json!({"ports": [{"port": 80}, {"port": 81}]}), &wanted));
    }
}
