//! The fields of an object that a watch reads itself, even if the rest of the object cannot be decoded.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use rouse_api::{ObjectKey, route::OVER_QUOTA_FIELD};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::quota::Quota;

/// A stub keeps only annotations that are short, such as switches.
const MAX_STUB_ANNOTATION: usize = 256;

#[derive(Deserialize)]
pub(super) struct RawObject<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow, alias = "data", alias = "endpoints")]
    spec: Option<&'a RawValue>,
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
}

impl<'a> RawObject<'a> {
    pub(super) fn read(json: &'a RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok()
    }

    pub(super) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.metadata.namespace, &self.metadata.name)
    }

    pub(super) fn version(&self) -> &str {
        &self.metadata.resource_version
    }

    pub(super) fn created(&self) -> u32 {
        let created = self.metadata.creation_timestamp.as_ref();
        created.and_then(|time| time.0.as_second().try_into().ok()).unwrap_or(0)
    }

    pub(super) fn weight(&self, quota: &Quota) -> usize {
        quota.weigh(self.spec.map_or("", RawValue::get))
            + self.metadata.annotations.map_or(0, |json| json.get().len())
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
    metadata.managed_fields = None;
    let mut stub = json!({"metadata": metadata, "status": status, OVER_QUOTA_FIELD: quota_mib});
    // The items of a list of a built-in kind have neither field.
    if !kind.is_empty() {
        stub["apiVersion"] = api_version.into();
        stub["kind"] = kind.into();
    }
    stub.to_string()
}
