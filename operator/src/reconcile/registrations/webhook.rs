//! Fills the webhook's Secret and its MutatingWebhookConfiguration.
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
use serde_json::json;

use super::names;
use crate::{
    model::{
        FIELD_MANAGER,
        webhook_certificates::{self, Period},
    },
    store::Store,
    write::{self, Failure, Outcome, covers, unless_outdated},
};

pub(crate) struct Plan {
    pub(super) step: Option<Step>,
    /// The present certificate's period ends after this long.
    pub(super) requeue_after: Duration,
}

pub(super) enum Step {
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
            let webhooks = Some(vec![webhook(store, &config.name, webhook_certificates::bundle(&data))]);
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

fn webhook(store: &Store, service: &str, ca_bundle: Vec<u8>) -> MutatingWebhook {
    let strings = |items: &[&str]| Vec::from_iter(items.iter().map(|item| item.to_string()));
    let service = ServiceReference {
        namespace: store.installation.namespace.to_string(),
        name: service.into(),
        path: Some("/".into()),
        port: Some(443),
    };
    let rule = RuleWithOperations {
        api_groups: Some(strings(&["keda.sh"])),
        api_versions: Some(strings(&["v1alpha1"])),
        resources: Some(strings(&["scaledobjects", "scaledjobs"])),
        operations: Some(strings(&["CREATE", "UPDATE"])),
        scope: None,
    };
    let ca_bundle = Some(ByteString(ca_bundle));
    let expression = names::match_expression(&store.registrations.directory);
    MutatingWebhook {
        name: "registrations.scalers.keda.sh".into(),
        admission_review_versions: strings(&["v1"]),
        client_config: WebhookClientConfig { service: Some(service), ca_bundle, url: None },
        rules: Some(vec![rule]),
        match_conditions: Some(vec![MatchCondition { name: "names-a-registration".into(), expression }]),
        failure_policy: Some("Fail".into()),
        reinvocation_policy: Some("IfNeeded".into()),
        side_effects: "None".into(),
        timeout_seconds: Some(5),
        ..MutatingWebhook::default()
    }
}
