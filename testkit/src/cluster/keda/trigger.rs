//! One external trigger of a ScaledObject, as the stand-in calls it.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use rouse_proto::external_scaler::{GetMetricsRequest, MetricSpec, ScaledObjectRef};
use serde_json::{Value, json};

use super::NAMESPACE;
use crate::{cluster::Cluster, peers::grpc};

pub(super) const MISSING_KEY: &str = "the Secret lacks a key";

pub(super) struct Trigger {
    pub(super) client: grpc::ScalerClient,
    pub(super) reference: ScaledObjectRef,
    pub(super) pushes: bool,
}

impl Trigger {
    pub(super) async fn all_of(cluster: &Cluster, object: &Value) -> Result<Vec<Self>> {
        let mut triggers = Vec::new();
        for trigger in object["spec"]["triggers"].as_array().into_iter().flatten() {
            let Some(address) = trigger["metadata"]["scalerAddress"].as_str() else { continue };
            let [name, namespace] = ["name", "namespace"]
                .map(|field| object["metadata"][field].as_str().unwrap_or_default().into());
            let scaler_metadata = serde_json::from_value(trigger["metadata"].clone())?;
            let channel = match &trigger["authenticationRef"] {
                Value::Null => grpc::channel(address)?,
                reference => grpc::secure_channel(address, &credentials(cluster, reference).await?, None)?,
            };
            triggers.push(Self {
                client: grpc::ScalerClient::new(channel),
                reference: ScaledObjectRef { name, namespace, scaler_metadata },
                pushes: trigger["type"] == "external-push",
            });
        }
        Ok(triggers)
    }

    pub(super) async fn specs(&self) -> Result<Vec<MetricSpec>> {
        Ok(self.client.clone().get_metric_spec(self.reference.clone()).await?.into_inner().metric_specs)
    }

    /// Returns the sum of all values in the scaler's answer, whatever their names, as KEDA does.
    pub(super) async fn value(&self, metric_name: String) -> Result<f64> {
        let request = GetMetricsRequest { scaled_object_ref: Some(self.reference.clone()), metric_name };
        let values = self.client.clone().get_metrics(request).await?.into_inner().metric_values;
        Ok(values
            .iter()
            .map(|value| {
                if value.metric_value_float > 0.0 {
                    value.metric_value_float
                } else {
                    value.metric_value as f64
                }
            })
            .sum())
    }
}

/// Reads the authority, the certificate and the key from the Secrets that a ClusterTriggerAuthentication names.
async fn credentials(cluster: &Cluster, reference: &Value) -> Result<[Vec<u8>; 3]> {
    let wanted = json!({"apiVersion": "keda.sh/v1alpha1", "kind": reference["kind"], "metadata": {"name": reference["name"]}});
    let authentication = cluster.get(&wanted).await?;
    let read = async |parameter: &str| {
        let mut sources = authentication["spec"]["secretTargetRef"].as_array().into_iter().flatten();
        let source =
            sources.find(|source| source["parameter"] == parameter).context("a parameter is missing")?;
        let [name, key] = ["name", "key"].map(|field| source[field].as_str().unwrap_or_default());
        let secret = Api::<Secret>::namespaced(cluster.client.clone(), NAMESPACE).get(name).await?;
        anyhow::Ok(secret.data.unwrap_or_default().remove(key).context(MISSING_KEY)?.0)
    };
    Ok([read("caCert").await?, read("tlsClientCert").await?, read("tlsClientKey").await?])
}
