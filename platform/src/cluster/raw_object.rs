//! The parts of an object that a watch reads itself, whatever the state of the rest.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use rouse_api::{ObjectKey, route::OVER_QUOTA_FIELD};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::Quota;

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
    /// Empty for a cluster-scoped object.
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
        self.metadata
            .creation_timestamp
            .as_ref()
            .and_then(|time| time.0.as_second().try_into().ok())
            .unwrap_or(0)
    }

    pub(super) fn weight(&self, quota: &Quota) -> usize {
        quota.weigh(self.spec.map_or("", RawValue::get))
            + self.metadata.annotations.map_or(0, |json| json.get().len())
    }
}

/// The object without its content. It keeps enough for the operator to say so in its status, and to leave its children alone.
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
    let is_short = |_: &String, value: &mut String| value.len() <= MAX_STUB_ANNOTATION;
    metadata.annotations.iter_mut().for_each(|annotations: &mut BTreeMap<_, _>| annotations.retain(is_short));
    metadata.managed_fields = None;
    let mut stub = json!({"metadata": metadata, "status": status, OVER_QUOTA_FIELD: quota_mib});
    // The items of a list of a built-in kind have neither field.
    if !kind.is_empty() {
        stub["apiVersion"] = api_version.into();
        stub["kind"] = kind.into();
    }
    stub.to_string()
}
