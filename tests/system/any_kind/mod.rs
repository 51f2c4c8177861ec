//! Workloads other than Deployments, under the shared installation. Each test has kinds of its own.

mod adapters;
mod blocks;
mod diagnoses;
mod examples;

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::{operator::tenant, support::*};

const ADAPTER: &str = "ScaleAdapter";
const MIRRORED: [&str; 3] = ["Ready", "True", "Mirrored"];

fn usual_scale() -> Value {
    json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.labelSelector"})
}

/// Returns a CRD whose spec has these properties and whose status takes anything.
fn definition(tenant: &Tenant, kind: &str, properties: Value, scale: Value) -> Value {
    let api_version = tenant.object(kind, "", json!({}))["apiVersion"].take();
    let (group, version) = string(&api_version).split_once('/').unwrap_or_default();
    let plural = format!("{}s", kind.to_lowercase());
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}, "status": anything}});
    let subresources = merged(json!({"status": {}}), json!({ "scale": scale }));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}, "subresources": subresources}],
        },
    })
}

async fn define(tenant: &Tenant, kind: &str, scale: Value) -> Result<()> {
    let properties = json!({"replicas": {"type": "integer"}, "size": {"type": "integer", "maximum": 5}, "mode": {"type": "string"}});
    tenant.cluster.install_crds(vec![definition(tenant, kind, properties, scale)]).await
}

/// Returns a ScalableKind for one of the tests' own kinds.
fn listing(kind: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "duck.keda.sh/v1alpha1",
        "kind": "ScalableKind",
        "metadata": {"name": format!("{}s.example.com", kind.to_lowercase())},
        "spec": merged(json!({"apiVersion": "example.com/v1", "kind": kind}), spec),
    })
}

async fn until_listing_is(tenant: &Tenant, listing: &Value, reason: &str) -> Result<String> {
    eventually(reason, async || {
        let ready = &tenant.cluster.get(listing).await?["status"]["conditions"][0];
        ensure!(ready["reason"] == reason, "{ready}");
        Ok(string(&ready["message"]).to_owned())
    })
    .await
}

/// Stands in for a kind's own operator: it scales the Deployment of the same name, and writes the object's status.
fn operate(tenant: &Tenant, kind: &'static str, name: &'static str) -> AbortOnDropHandle<()> {
    let reconcile = async move |tenant: Tenant| {
        let object = tenant.get(kind, name).await?;
        let deployment = tenant
            .patch("Deployment", name, json!({"spec": {"replicas": object["spec"]["replicas"]}}))
            .await?;
        let replicas = deployment["status"]["replicas"].as_i64().unwrap_or(0);
        let selector = format!("app={name}");
        let status = match kind {
            "Rollout" => json!({"HPAReplicas": replicas, "selector": selector}),
            _ => json!({"replicas": replicas, "labelSelector": selector}),
        };
        tenant.cluster.patch_status(&object, status).await
    };
    let tenant = tenant.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            // The object may not exist yet. A lasting failure shows in what the test waits for.
            let _ = reconcile(tenant.clone()).await;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }))
}

/// Returns a trigger for the test scaler that asks for this many replicas.
fn asking_for(scaler: &rouse_testkit::peers::scaler::TestScaler, replicas: i32) -> Value {
    json!({"type": "external", "metadata": {"scalerAddress": scaler.address, "threshold": "1", "value": replicas.to_string()}})
}
