//! Turns triggers of registered types into ones that KEDA knows. The result depends only on the
//! trigger and the installation, so applying a manifest again changes nothing.

use std::{collections::BTreeMap, sync::Arc};

use rouse_api::{
    registration::{CONNECTION_KEYS, Directory, NAME_KEY, OWN_SCALER, Registration, scalar_text},
    scaled_object::ScalerRef,
};
use serde_json::{Value, json};

use crate::cache::Cache;

#[derive(Clone, Default)]
pub(crate) struct Rewriter {
    directory: Arc<Directory>,
    relay: ScalerRef,
    /// Rouse's own scalers by the namespace that they serve, or under an empty name for all.
    own_scalers: BTreeMap<String, ScalerRef>,
}

impl Rewriter {
    /// Returns `None` if there is no webhook.
    pub(super) fn new(cache: &Cache) -> Option<Self> {
        Some(Self {
            relay: cache.installation.registrations.webhook.as_ref()?.relay.clone(),
            directory: cache.registrations.directory.clone(),
            own_scalers: cache.own_scalers(),
        })
    }

    /// Returns each changed trigger with its index. An error is for the user.
    pub(super) fn rewrite(
        &self,
        kind: &str,
        namespace: &str,
        object: &Value,
    ) -> Result<Vec<(usize, Value)>, String> {
        let mut changed = Vec::new();
        for (index, trigger) in object["spec"]["triggers"].as_array().into_iter().flatten().enumerate() {
            let rewritten = self
                .trigger(kind, namespace, trigger)
                .map_err(|fault| format!("spec.triggers[{index}].{fault}"))?;
            changed.extend(rewritten.map(|trigger| (index, trigger)));
        }
        Ok(changed)
    }

    fn trigger(&self, kind: &str, namespace: &str, trigger: &Value) -> Result<Option<Value>, String> {
        let name = trigger["type"].as_str().unwrap_or_default();
        let (scaler, mut metadata) = if name == OWN_SCALER {
            let scaler = self.own_scalers.get(namespace).or(self.own_scalers.get(""));
            (
                scaler.ok_or(format!("type: no installation of Rouse serves namespace {namespace}"))?,
                checked(trigger, None)?,
            )
        } else {
            let entry = self.directory.resolve(namespace, name).filter(|_| !self.directory.is_reserved(name));
            let Some(entry) = entry else { return Ok(None) };
            let mut metadata = checked(trigger, entry.registration.as_deref().ok())?;
            metadata.insert(NAME_KEY.into(), name.into());
            (&self.relay, metadata)
        };
        let mut rewritten = trigger.clone();
        metadata.insert("scalerAddress".into(), scaler.address.clone());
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

/// The trigger's own metadata, as text.
fn checked(trigger: &Value, registration: Option<&Registration>) -> Result<BTreeMap<String, String>, String> {
    if !trigger["authenticationRef"].is_null() {
        return Err("authenticationRef: credentials come from the registration. Remove it".into());
    }
    if !trigger["metadata"].is_null() && !trigger["metadata"].is_object() {
        return Err("metadata: must be a map".into());
    }
    let entries =
        trigger["metadata"].as_object().into_iter().flatten().map(|(key, value)| match scalar_text(value) {
            _ if CONNECTION_KEYS.contains(&key.as_str()) => {
                Err(format!("metadata.{key}: comes from the registration. Remove it"))
            }
            Some(text) if registration.is_some_and(|registration| registration.overrules(key, &text)) => {
                Err(format!("metadata.{key}: is locked by the registration. Remove it"))
            }
            Some(text) => Ok((key.clone(), text)),
            None => Err(format!("metadata.{key}: must be a string, a number or a boolean")),
        });
    entries.collect()
}
