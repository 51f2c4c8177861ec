//! A minimal stand-in for a ScaledJob, which creates one Job once a poll finds a trigger active.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::trigger::Trigger;
use crate::cluster::Cluster;

pub(super) async fn scale(cluster: Cluster, object: Value) {
    while !matches!(poll(&cluster, &object).await, Ok(true)) {
        tokio::time::sleep(Duration::from_secs(object["spec"]["pollingInterval"].as_u64().unwrap_or(30)))
            .await;
    }
}

async fn poll(cluster: &Cluster, object: &Value) -> Result<bool> {
    for mut trigger in Trigger::all_of(cluster, object).await? {
        if trigger.client.is_active(trigger.reference).await?.into_inner().result {
            let name = &object["metadata"]["name"];
            let mut spec = object["spec"]["jobTargetRef"].clone();
            spec["template"]["spec"]["restartPolicy"] = "OnFailure".into();
            let metadata = json!({"name": name, "namespace": object["metadata"]["namespace"], "labels": {"scaledjob.keda.sh/name": name}});
            cluster
                .apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}))
                .await?;
            return Ok(true);
        }
    }
    Ok(false)
}
