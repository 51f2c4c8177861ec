//! Fills the webhook's Secret and its MutatingWebhookConfiguration. `runtime/webhook.rs` serves it.
//!
//! Neither object is ever created here, so that the operator's rights can name them.

use std::time::{Duration, SystemTime};

use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{
            MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations,
            ServiceReference, WebhookClientConfig,
        },
        core::v1::Secret,
    },
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use rouse_api::attach::ATTACHED;
use serde_json::json;

use crate::{
    model::{
        Change, FIELD_MANAGER, Key, trigger_names,
        webhook_certificates::{self, Period},
    },
    store::Store,
    write::{self, Failure, Outcome, covers, unless_outdated},
};

/// The API server sends Services to this path, and everything else to `/`.
pub(crate) const SERVICES_PATH: &str = "/services";

pub(crate) fn concerns(change: &Change, _: &Store) -> Vec<Key> {
    if matches!(change, Change::Registrations(_) | Change::Resync) { vec![Key::Webhook] } else { Vec::new() }
}

pub(crate) struct Plan {
    step: Option<Step>,
    /// The present certificate's period ends after this long.
    requeue_after: Duration,
}

enum Step {
    Renew { secret: Box<Secret>, period: Period, host: String },
    Configure(Box<MutatingWebhookConfiguration>),
}

pub(crate) fn plan(store: &Store, now: SystemTime) -> Option<Plan> {
    let config = store.installation.webhook.as_ref()?;
    let secret = store.registrations.webhook_secret.as_ref()?;
    let data = secret.data.clone().unwrap_or_default();
    let period = Period::at(now, config.rotation);
    let step = if webhook_certificates::needs_renewal(&data, period) {
        let host = format!("{}.{}.svc", config.name, store.installation.namespace);
        Some(Step::Renew { secret: secret.clone(), period, host })
    } else {
        store.registrations.webhook_configuration.as_ref().and_then(|stored| {
            // With a UID, the apply fails instead of creating the object.
            let metadata =
                ObjectMeta { name: Some(config.name.clone()), uid: stored.uid(), ..Default::default() };
            let webhooks = Some(webhooks(store, &config.name, &webhook_certificates::bundle(&data)));
            let wanted = MutatingWebhookConfiguration { metadata, webhooks };
            (!covers(&json!(stored), &json!(wanted))).then(|| Step::Configure(Box::new(wanted)))
        })
    };
    Some(Plan { step, requeue_after: period.end().duration_since(now).unwrap_or_default() })
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        match self.step {
            None => {}
            Some(Step::Renew { mut secret, period, host }) => {
                secret.data =
                    Some(webhook_certificates::renew(&secret.data.unwrap_or_default(), period, &host)?);
                write::replace_secret(client, &secret).await?;
            }
            Some(Step::Configure(wanted)) => configure(client, *wanted).await?,
        }
        Ok(Outcome::requeue(Some(self.requeue_after)))
    }
}

/// An API server whose feature gate is off drops `matchConditions` without an error. Every ScaledObject in
/// the cluster would then depend on the webhook. So a dry run comes first, and such a server gets no webhook.
async fn configure(client: &Client, mut wanted: MutatingWebhookConfiguration) -> Result<(), Failure> {
    let api = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let name = wanted.name_any();
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let trial = api.patch(&name, &params.clone().dry_run(), &Patch::Apply(&wanted)).await;
    let Some(trial) = unless_outdated("configure the webhook", trial)? else { return Ok(()) };
    let keeps_conditions = trial.webhooks.iter().flatten().any(|webhook| webhook.match_conditions.is_some());
    if !keeps_conditions {
        wanted.webhooks = Some(Vec::new());
    }
    unless_outdated("configure the webhook", api.patch(&name, &params, &Patch::Apply(&wanted)).await)?;
    if keeps_conditions { Ok(()) } else { Err(Failure::NoMatchConditions) }
}

fn webhooks(store: &Store, service: &str, ca_bundle: &[u8]) -> Vec<MutatingWebhook> {
    let installation = &store.installation;
    let strings = |items: &[&str]| Vec::from_iter(items.iter().map(|item| item.to_string()));
    let common = |path: &str, [group, version]: [&str; 2], resources: &[&str]| {
        let namespace = installation.namespace.to_string();
        let service =
            ServiceReference { namespace, name: service.into(), path: Some(path.into()), port: Some(443) };
        let rule = RuleWithOperations {
            api_groups: Some(strings(&[group])),
            api_versions: Some(strings(&[version])),
            resources: Some(strings(resources)),
            operations: Some(strings(&["CREATE", "UPDATE"])),
            scope: None,
        };
        let ca_bundle = Some(ByteString(ca_bundle.into()));
        MutatingWebhook {
            admission_review_versions: strings(&["v1"]),
            client_config: WebhookClientConfig { service: Some(service), ca_bundle, url: None },
            rules: Some(vec![rule]),
            reinvocation_policy: Some("IfNeeded".into()),
            side_effects: "None".into(),
            timeout_seconds: Some(5),
            ..MutatingWebhook::default()
        }
    };
    let condition = |name: &str, expression| Some(vec![MatchCondition { name: name.into(), expression }]);
    let triggers = installation.registrations.then(|| MutatingWebhook {
        name: "registrations.scalers.keda.sh".into(),
        match_conditions: condition(
            "names-a-registration",
            trigger_names::match_expression(&store.registrations.directory),
        ),
        failure_policy: Some("Fail".into()),
        ..common("/", ["keda.sh", "v1alpha1"], &["scaledobjects", "scaledjobs"])
    });
    let is_attached = format!(
        "has(object.metadata.annotations) && '{ATTACHED}' in object.metadata.annotations || \
         has(object.spec) && has(object.spec.selector) && '{ATTACHED}' in object.spec.selector"
    );
    let services = installation.attach.is_some().then(|| MutatingWebhook {
        name: "attach.http.keda.sh".into(),
        match_conditions: condition("is-attached", is_attached),
        // Rouse must never block a Service's write. The operator repeats one that has slipped past.
        failure_policy: Some("Ignore".into()),
        ..common(SERVICES_PATH, ["", "v1"], &["services"])
    });
    triggers.into_iter().chain(services).collect()
}

#[cfg(test)]
mod tests;
