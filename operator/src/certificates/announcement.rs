//! Has KEDA read its certificate again, once that has been issued.
//!
//! KEDA takes an empty Secret as "no credentials". It keeps those for a ScaledObject that has never worked until that
//! object's generation changes, so one that is applied together with the chart would never scale.

use std::time::Duration;

use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch},
};
use rouse_api::scaled_object;
use rouse_platform::cluster::{Scope, status};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{controller::Failure, patch_params};

/// KEDA reads Secrets from a cache, which has caught up within this time.
const KEDAS_LAG: Duration = Duration::from_secs(2);

pub(super) struct Announcement {
    /// The name of the ClusterTriggerAuthentication that leads to the certificate.
    pub(super) authentication: String,
    pub(super) scope: Scope,
}

impl Announcement {
    pub(super) async fn carry_out(self, client: &Client) -> Result<(), Failure> {
        sleep(KEDAS_LAG).await;
        let resource = scaled_object::resource();
        // One tenant's failure must not keep another's object waiting, so it is returned only at the end.
        let mut outcome = Ok(());
        for namespace in self.scope.watches() {
            let api = match namespace {
                Some(namespace) => {
                    Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource)
                }
                None => Api::all_with(client.clone(), &resource),
            };
            let objects = api.list(&ListParams::default()).await;
            let objects = objects.map_err(|error| Failure::Api("list the ScaledObjects", error))?;
            for object in objects.iter().filter(|object| self.is_waiting(object)) {
                outcome = outcome.and(raise_generation(client, object).await);
            }
        }
        outcome
    }

    fn is_waiting(&self, object: &DynamicObject) -> bool {
        let is_ready = status::condition(object, "Ready").is_some_and(|ready| ready["status"] == "True");
        let mut triggers = object.data["spec"]["triggers"].as_array().into_iter().flatten();
        !is_ready && triggers.any(|trigger| trigger["authenticationRef"]["name"] == self.authentication)
    }
}

/// Sets an unset field to its default and removes it again, so that the spec ends as its owner wrote it.
async fn raise_generation(client: &Client, object: &DynamicObject) -> Result<(), Failure> {
    let patches = if object.data["spec"]["initialCooldownPeriod"].is_null() {
        [json!(0), Value::Null].map(|value| json!({"spec": {"initialCooldownPeriod": value}}))
    } else if object.data["spec"]["scaleTargetRef"]["envSourceContainerName"].is_null() {
        [json!(""), Value::Null]
            .map(|value| json!({"spec": {"scaleTargetRef": {"envSourceContainerName": value}}}))
    } else {
        tracing::warn!(
            object = object.name_any(),
            "edit this ScaledObject, so that KEDA reads its certificate"
        );
        return Ok(());
    };
    let namespace = object.namespace().unwrap_or_default();
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &scaled_object::resource());
    for patch in patches {
        match api.patch(&object.name_any(), &patch_params(), &Patch::Merge(patch)).await {
            Ok(_) => {}
            // An object that is gone, or that a webhook refuses, would fare no better the next time.
            Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 404 | 422) => break,
            Err(error) => return Err(Failure::Api("have KEDA read its certificate", error)),
        }
    }
    Ok(())
}
