//! Finds the triggers of registered types, and rewrites them into triggers that KEDA knows.
//!
//! The result depends only on the trigger and the installation, so applying a manifest again changes nothing.
//! Triggers stay JSON, because the webhook sees them unvalidated and must keep their unknown fields.

use std::{collections::BTreeMap, sync::Arc};

use kube::api::DynamicObject;
use rouse_api::{
    registration::{CONNECTION_KEYS, Directory, NAME_KEY, OWN_SCALER, Registration, scalar_text},
    scaled_object::ScalerRef,
};
use serde_json::{Map, Value, json};

/// A trigger of a ScaledObject or a ScaledJob that may name a registration.
#[derive(PartialEq)]
pub(crate) struct TriggerType {
    pub(crate) name: String,
    /// The webhook has already pointed the trigger at the relay.
    pub(crate) is_rewritten: bool,
}

impl TriggerType {
    /// An object that is being deleted counts as having no triggers.
    pub(crate) fn all_of(object: &DynamicObject) -> Vec<Self> {
        let is_live = object.metadata.deletion_timestamp.is_none();
        let read = |trigger: &Value| match trigger["type"].as_str()? {
            "external" | "external-push" => {
                Some(Self { name: trigger["metadata"][NAME_KEY].as_str()?.into(), is_rewritten: true })
            }
            name => Some(Self { name: name.into(), is_rewritten: false }),
        };
        triggers(&object.data).filter(|_| is_live).filter_map(read).collect()
    }
}

pub(super) fn triggers(object: &Value) -> impl Iterator<Item = &Value> {
    object["spec"]["triggers"].as_array().into_iter().flatten()
}

/// Pairs each changed trigger with its index.
type Rewritten = Vec<(usize, Value)>;

#[derive(Clone, Default)]
pub(crate) struct Rewriter {
    pub(crate) directory: Arc<Directory>,
    pub(crate) relay: ScalerRef,
    /// Rouse's own scalers are keyed by the namespace that they serve. An empty key stands for all.
    pub(crate) own_scalers: BTreeMap<String, ScalerRef>,
}

impl Rewriter {
    /// The message of an error is meant for the object's author.
    pub(crate) fn rewrite(&self, kind: &str, namespace: &str, object: &Value) -> Result<Rewritten, String> {
        let mut changed = Vec::new();
        for (index, trigger) in triggers(object).enumerate() {
            let locate = |fault| format!("spec.triggers[{index}].{fault}");
            if let Some(trigger) = self.trigger(kind, namespace, trigger).map_err(locate)? {
                changed.push((index, trigger));
            }
        }
        Ok(changed)
    }

    fn trigger(&self, kind: &str, namespace: &str, trigger: &Value) -> Result<Option<Value>, String> {
        let name = trigger["type"].as_str().unwrap_or_default();
        let (scaler, mut metadata) = if name == OWN_SCALER {
            let scaler = self.own_scalers.get(namespace).or(self.own_scalers.get(""));
            let scaler =
                scaler.ok_or(format!("type: no installation of Rouse serves namespace {namespace}"))?;
            (scaler, metadata_of(trigger, None)?)
        } else {
            let entry = self.directory.resolve(namespace, name).filter(|_| !self.directory.is_reserved(name));
            let Some(entry) = entry else { return Ok(None) };
            let mut metadata = metadata_of(trigger, entry.registration.as_deref().ok())?;
            metadata.insert(NAME_KEY.into(), name.into());
            (&self.relay, metadata)
        };
        let mut rewritten = trigger.clone();
        metadata.insert("scalerAddress".into(), scaler.address.clone().into());
        if let Some(authentication) = &scaler.authentication {
            metadata.insert("enableTLS".into(), "true".into());
            rewritten["authenticationRef"] =
                json!({"kind": "ClusterTriggerAuthentication", "name": authentication});
        }
        rewritten["metadata"] = json!(metadata);
        // KEDA ignores pushes to a ScaledJob, with a warning.
        rewritten["type"] = if kind == "ScaledJob" { "external" } else { "external-push" }.into();
        Ok(Some(rewritten))
    }
}

/// Returns the trigger's metadata as strings. Fails if the trigger sets what only the registration may.
fn metadata_of(trigger: &Value, registration: Option<&Registration>) -> Result<Map<String, Value>, String> {
    if !trigger["authenticationRef"].is_null() {
        return Err("authenticationRef: credentials come from the registration. Remove it".into());
    }
    if !trigger["metadata"].is_null() && !trigger["metadata"].is_object() {
        return Err("metadata: must be a map".into());
    }
    let mut metadata = trigger["metadata"].as_object().cloned().unwrap_or_default();
    for (key, value) in &mut metadata {
        if CONNECTION_KEYS.contains(&key.as_str()) {
            return Err(format!("metadata.{key}: comes from the registration. Remove it"));
        }
        let text =
            scalar_text(value).ok_or(format!("metadata.{key}: must be a string, a number or a boolean"))?;
        if registration.is_some_and(|registration| registration.overrules(key, &text)) {
            return Err(format!("metadata.{key}: is locked by the registration. Remove it"));
        }
        *value = text.into();
    }
    Ok(metadata)
}
