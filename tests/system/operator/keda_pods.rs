//! The operator finds KEDA's pods, and admits them in the chart's NetworkPolicies.

use rouse_testkit::cluster::keda_api_service;

use crate::support::*;

#[tokio::test]
async fn the_policies_admit_kedas_operator_wherever_it_runs_and_no_tenants_look_alike() -> Result<()> {
    in_own_cluster(async || {
    let values = json!({"metricsApi": {"triggers": {"enabled": true}}});
    let admin = Release::install("rouse", "rouse", values).await?.admin;
    // The stand-in for KEDA registers no external metrics API.
    admin.cluster.apply(&keda_api_service()).await?;
    let service = |label| json!({"spec": {"selector": {"app": label}, "ports": [{"name": "metricsservice", "port": 9666}]}});
    Tenant::new("not-keda").await?.apply("Service", "keda-operator", service("impostor")).await?;
    // The external metrics API leads to this namespace, and the chart has guessed other labels.
    Tenant::new("keda").await?.apply("Service", "renamed-operator", service("renamed")).await?;
    let peer = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "keda"}},
        "podSelector": {"matchLabels": {"app": "renamed"}},
    });
    let rules = json!([{"from": [peer], "ports": [{"port": 9090, "protocol": "TCP"}, {"port": 15008, "protocol": "TCP"}]}]);
    for suffix in ["external-scaler", "external-scaler-fleets", "relay", "metrics-api"] {
        admin
            .until("NetworkPolicy", &format!("{PREFIX}-{suffix}-keda"), "/spec/ingress", rules.clone())
            .await?;
    }
    Ok(())
}).await
}
