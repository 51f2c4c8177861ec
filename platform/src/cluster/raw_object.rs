//! The fields of an object that a watch reads itself, even if the rest of the object cannot be decoded.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use rouse_api::{ObjectKey, route::OVER_QUOTA_FIELD, service::SERVICE_NAME_LABEL};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::quota::{Group, Inventory, Quota};

/// A stub keeps only annotations that are short, such as switches.
const MAX_STUB_ANNOTATION: usize = 256;
const MAX_STUB_ENTRIES: usize = 32;
const MAX_STUB_STATUS: usize = 16 * 1024;
/// A quota's cost for each object covers a status of up to this size, and a list in the metadata of up to the next.
const ORDINARY_STATUS: usize = 8 * 1024;
const ORDINARY_LIST: usize = 512;
/// An entry of a map or a list takes this much memory besides its text.
const BYTES_PER_ENTRY: usize = 100;

#[derive(Deserialize)]
pub(super) struct RawObject<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow, alias = "data", alias = "endpoints")]
    spec: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    /// The namespace is empty for a cluster-scoped object.
    #[serde(default)]
    namespace: String,
    name: String,
    resource_version: String,
    creation_timestamp: Option<Time>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    #[serde(borrow)]
    finalizers: Option<&'a RawValue>,
    #[serde(borrow)]
    owner_references: Option<&'a RawValue>,
}

impl<'a> RawObject<'a> {
    pub(super) fn read(json: &'a RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok()
    }

    pub(super) fn key(&self, inventory: &Inventory) -> ObjectKey {
        inventory.key(&self.metadata.namespace, &self.metadata.name)
    }

    pub(super) fn version(&self) -> &str {
        &self.metadata.resource_version
    }

    pub(super) fn created(&self) -> u32 {
        let created = self.metadata.creation_timestamp.as_ref();
        created.and_then(|time| time.0.as_second().try_into().ok()).unwrap_or(0)
    }

    pub(super) fn weight(&self, quota: &Quota) -> usize {
        let Metadata { annotations, labels, finalizers, owner_references, .. } = self.metadata;
        let [spec, status, annotations] =
            [self.spec, self.status, annotations].map(|it| it.map_or("", RawValue::get));
        let weigh = |json: &str| json.len() + json.matches(',').count() * BYTES_PER_ENTRY;
        let lists = [labels, finalizers, owner_references].into_iter().flatten().map(RawValue::get);
        let large_lists: usize = lists.filter(|json| json.len() > ORDINARY_LIST).map(weigh).sum();
        if quota.group == Group::Pods {
            // A ReplicaSet's labels are kept from its spec, and only while its pods are refused.
            let kept = if status.contains("FailedCreate") { weigh(spec) } else { 0 };
            let has_problem = kept > 0 || status.contains(r#""status":"False""#);
            return large_lists + kept + if has_problem { quota.weigh(status) } else { 0 };
        }
        // Quotes in an annotation's text are escaped, so this finds only the commas between entries.
        let entries =
            if annotations.len() > ORDINARY_LIST { annotations.matches("\",\"").count() } else { 0 };
        let large_status = if status.len() > ORDINARY_STATUS { weigh(status) } else { 0 };
        quota.weigh(spec) + annotations.len() + entries * BYTES_PER_ENTRY + large_lists + large_status
    }
}

/// Returns the object's JSON without its content. Enough stays for the operator to report that and keep its children.
pub(super) fn stub(json: &RawValue, quota_mib: usize) -> String {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Kept {
        api_version: String,
        kind: String,
        metadata: ObjectMeta,
        status: Option<Box<RawValue>>,
    }
    let Kept { api_version, kind, mut metadata, status } =
        serde_json::from_str(json.get()).unwrap_or_default();
    if let Some(annotations) = &mut metadata.annotations {
        annotations.retain(|_, value| value.len() <= MAX_STUB_ANNOTATION);
    }
    for map in [&mut metadata.annotations, &mut metadata.labels].into_iter().flatten() {
        if map.len() > MAX_STUB_ENTRIES {
            let is_ours = |(key, _): &(String, String)| key.contains("keda.sh/") || key == SERVICE_NAME_LABEL;
            *map = std::mem::take(map).into_iter().filter(is_ours).take(MAX_STUB_ENTRIES).collect();
        }
    }
    metadata.finalizers.take_if(|list| list.len() > MAX_STUB_ENTRIES);
    metadata.owner_references.take_if(|list| list.len() > MAX_STUB_ENTRIES);
    metadata.managed_fields = None;
    let status = status.filter(|json| json.get().len() <= MAX_STUB_STATUS);
    let mut stub = json!({"metadata": metadata, "status": status, OVER_QUOTA_FIELD: quota_mib});
    // The items of a list of a built-in kind have neither field.
    if !kind.is_empty() {
        stub["apiVersion"] = api_version.into();
        stub["kind"] = kind.into();
    }
    stub.to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, value::to_raw_value};

    use super::*;

    #[test]
    fn every_part_that_a_tenant_can_inflate_is_weighed_and_left_out_of_a_stub() -> serde_json::Result<()> {
        let names = || (0..10_000).map(|number| format!("n{number}"));
        let map = Value::from_iter(names().map(|name| (name, "")));
        let owners =
            names().map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name}));
        for (field, value) in [
            ("labels", map.clone()),
            ("annotations", map.clone()),
            ("finalizers", names().collect()),
            ("ownerReferences", owners.collect()),
            ("status", map),
        ] {
            let mut object = json!({"metadata": {"name": "web", "resourceVersion": "1"}});
            let parent = if field == "status" { &mut object } else { &mut object["metadata"] };
            parent[field] = value;
            object["metadata"]["labels"][SERVICE_NAME_LABEL] = "kept".into();
            let json = to_raw_value(&object)?;
            let weight = RawObject::read(&json).map(|object| object.weight(&Quota::services()));
            assert!(weight > Some(1_000_000), "{field} weigh {weight:?}");
            let stub = stub(&json, 1);
            assert!(stub.len() < 1_000 && stub.contains("kept"), "{field} leave {} bytes", stub.len());
        }
        Ok(())
    }
}
