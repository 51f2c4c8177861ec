//! Keeps the webhook's Secret and its MutatingWebhookConfiguration.

use std::{collections::BTreeMap, time::SystemTime};

use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Secret},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use rouse_api::{
    ObjectKey,
    registration::{Directory, OWN_SCALER},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Store,
    certificate::{self, Period},
    config::Webhook,
};
use crate::{
    FIELD_MANAGER,
    cache::Cache,
    children::covers,
    controller::{Failure, unless_outdated},
};

/// The API server takes an expression of 100,000 characters, and no tenant may use them up.
const MAX_NAMES_PER_TENANT: usize = 32;
const MAX_NAME_CHARS: usize = 60_000;

pub(crate) struct Plan {
    pub(crate) recheck_at: Instant,
    name: String,
    namespace: String,
    write: Result<Option<Write>, rcgen::Error>,
}

enum Write {
    Secret(Box<Secret>),
    Configuration(Value),
}

impl Plan {
    /// Neither object is ever created here, so that the operator's rights can name them.
    pub(crate) fn new(cache: &Cache) -> Option<Self> {
        let (webhook, store) = (cache.installation.registrations.webhook.as_ref()?, &cache.registrations);
        let (namespace, mut secret) = (cache.installation.namespace.to_string(), store.secret.clone()?);
        let (now, data) = (SystemTime::now(), secret.data.take().unwrap_or_default());
        let period = Period::at(now, webhook.rotation);
        let write = certificate::renewed(&data, period, &format!("{}.{namespace}.svc", webhook.name)).map(
            |renewed| {
                if renewed.is_some() {
                    secret.data = renewed;
                    return Some(Write::Secret(secret));
                }
                let wanted = wanted(webhook, &namespace, certificate::bundle(&data), &store.directory);
                store.configuration.as_ref().filter(|stored| !covers(stored, &wanted)).map(|stored| {
                    let mut wanted = wanted;
                    wanted["metadata"] = json!({"name": webhook.name, "uid": stored["metadata"]["uid"]});
                    (wanted["apiVersion"], wanted["kind"]) =
                        ("admissionregistration.k8s.io/v1".into(), "MutatingWebhookConfiguration".into());
                    Write::Configuration(wanted)
                })
            },
        );
        let recheck_at = Instant::now() + period.end().duration_since(now).unwrap_or_default();
        Some(Self { recheck_at, name: webhook.name.clone(), namespace, write })
    }

    pub(crate) async fn carry_out(self, client: &Client) -> Result<(), Failure> {
        match self.write? {
            None => Ok(()),
            Some(Write::Secret(secret)) => {
                let params =
                    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
                let written = Api::namespaced(client.clone(), &self.namespace)
                    .replace(&self.name, &params, &*secret)
                    .await;
                unless_outdated("write the webhook's Secret", written).map(drop)
            }
            Some(Write::Configuration(wanted)) => configure(client, &self.name, wanted).await,
        }
    }
}

/// An API server whose feature gate is off drops `matchConditions` without an error. The webhook would then
/// stand before every ScaledObject in the cluster, so a dry run comes first and such a server gets none.
async fn configure(client: &Client, name: &str, mut wanted: Value) -> Result<(), Failure> {
    let api = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let trial = api.patch(name, &params.clone().dry_run(), &Patch::Apply(&wanted)).await;
    let Some(trial) = unless_outdated("configure the webhook", trial)? else { return Ok(()) };
    let keeps_conditions = trial.webhooks.iter().flatten().any(|webhook| webhook.match_conditions.is_some());
    if !keeps_conditions {
        wanted["webhooks"] = json!([]);
    }
    unless_outdated("configure the webhook", api.patch(name, &params, &Patch::Apply(wanted)).await)?;
    if keeps_conditions { Ok(()) } else { Err(Failure::NoMatchConditions) }
}

/// It fails closed, or a re-apply during an outage would store a type that KEDA does not know over a
/// trigger that works. So it must see nothing else: no built-in type, and no object being deleted.
fn wanted(webhook: &Webhook, namespace: &str, authorities: Vec<u8>, directory: &Directory) -> Value {
    let expression = format!(
        "!has(object.metadata.deletionTimestamp) && has(object.spec) && has(object.spec.triggers) && \
         object.spec.triggers.exists(t, has(t.type) && [string(t.type), request.namespace + '/' + string(t.type)].exists(n, n in {}))",
        json!(names(directory))
    );
    json!({"webhooks": [{
        "name": "registrations.scalers.keda.sh",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {
            "service": {"namespace": namespace, "name": webhook.name, "path": "/", "port": 443},
            "caBundle": ByteString(authorities),
        },
        "rules": [{
            "apiGroups": ["keda.sh"],
            "apiVersions": ["v1alpha1"],
            "resources": ["scaledobjects", "scaledjobs"],
            "operations": ["CREATE", "UPDATE"],
        }],
        "matchConditions": [{"name": "names-a-registration", "expression": expression}],
        "failurePolicy": "Fail",
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "timeoutSeconds": 5,
    }]})
}

/// A tenant's name counts only in its namespace.
fn listed_as(directory: &Directory, key: &ObjectKey) -> String {
    if directory.is_tenants(key) { key.to_string() } else { key.name.to_string() }
}

/// Where there is no room for all, admins' come first and then the oldest.
fn names(directory: &Directory) -> Vec<String> {
    let mut entries: Vec<_> =
        directory.entries().filter(|entry| !directory.is_reserved(&entry.key.name)).collect();
    entries
        .sort_by_key(|entry| (directory.is_tenants(&entry.key), &entry.object.metadata.creation_timestamp));
    let (mut names, mut counts, mut chars) = (vec![OWN_SCALER.to_owned()], BTreeMap::<_, usize>::new(), 0);
    for entry in entries {
        let (name, count) =
            (listed_as(directory, &entry.key), counts.entry(&entry.key.namespace).or_default());
        *count += usize::from(directory.is_tenants(&entry.key));
        if *count <= MAX_NAMES_PER_TENANT && chars + name.len() < MAX_NAME_CHARS {
            chars += name.len() + r#""","#.len();
            names.push(name);
        }
    }
    names
}

/// Whether the stored configuration sends triggers of this type to the webhook.
pub(super) fn is_listed(store: &Store, key: &ObjectKey) -> bool {
    let expression = store
        .configuration
        .as_ref()
        .and_then(|stored| stored["webhooks"][0]["matchConditions"][0]["expression"].as_str());
    expression
        .is_some_and(|expression| expression.contains(&json!(listed_as(&store.directory, key)).to_string()))
}

pub(super) fn has_room_for(directory: &Directory, key: &ObjectKey) -> bool {
    names(directory).contains(&listed_as(directory, key))
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::mpsc};

    use http::{Request, Response};
    use kube::client::Body;

    use super::*;

    /// The test cluster's API server is too new to have that feature gate, so this one echoes what it is sent.
    #[tokio::test]
    async fn an_api_server_that_drops_match_conditions_gets_no_webhook() {
        for (drops, expected) in [(false, 1), (true, 0)] {
            let (sender, stored) = mpsc::sync_channel(2);
            let server = tower::service_fn(move |request: Request<Body>| {
                let sender = sender.clone();
                async move {
                    let is_dry_run = request.uri().query().unwrap().contains("dryRun");
                    let sent = request.into_body().collect_bytes().await.unwrap();
                    let mut object: Value = serde_json::from_slice(&sent).unwrap();
                    for webhook in object["webhooks"].as_array_mut().unwrap().iter_mut().filter(|_| drops) {
                        webhook["matchConditions"].take();
                    }
                    if !is_dry_run {
                        sender.send(object["webhooks"].as_array().unwrap().len()).unwrap();
                    }
                    Ok::<_, Infallible>(Response::new(Body::from(object.to_string().into_bytes())))
                }
            });
            let webhook = Webhook {
                name: "hook".into(),
                port: 1,
                rotation: Default::default(),
                relay: Default::default(),
            };
            let wanted = wanted(&webhook, "admin", Vec::new(), &Directory::default());
            let result = configure(&Client::new(server, "admin"), "hook", wanted).await;
            assert_eq!(result.is_err(), drops, "{result:?}");
            assert_eq!(Vec::from_iter(stored.try_iter()), [expected]);
        }
    }
}
