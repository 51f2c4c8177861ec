//! Registers KEDA's metrics adapter with the API server, under the names that KEDA's chart gives it.

use std::net::SocketAddr;

use anyhow::Result;
use serde_json::{Value, json};

use super::NAMESPACE;
use crate::{
    cluster::{Cluster, NODE_IP},
    peers::app::App,
    pki::{Authority, Identity},
};

pub(super) const PORT: u16 = 6444;
const SERVICE: &str = "keda-operator-metrics-apiserver";

pub fn keda_api_service() -> Value {
    json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": "v1beta1.external.metrics.k8s.io"},
        "spec": {
            "group": "external.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"name": SERVICE, "namespace": NAMESPACE}, "insecureSkipTLSVerify": true,
        },
    })
}

/// Creates the adapter's Service and APIService, and returns the certificate that the adapter is to serve.
pub(super) async fn register(cluster: &Cluster, authority: &Authority) -> Result<Identity> {
    let metadata =
        json!({"name": SERVICE, "namespace": NAMESPACE, "labels": {"kubernetes.io/service-name": SERVICE}});
    let objects = [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"name": "https", "port": 443}]}}),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
            "ports": [{"name": "https", "port": PORT}],
            "endpoints": [{"addresses": [NODE_IP], "conditions": {"ready": true}}],
        }),
        json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kedaorg-certs", "namespace": NAMESPACE},
            "stringData": {"ca.crt": authority.pem()},
        }),
        keda_api_service(),
    ];
    for object in &objects {
        cluster.apply(object).await?;
    }
    authority.issue(&["127.0.0.1", &format!("{SERVICE}.{NAMESPACE}.svc")])
}

/// Runs, in the adapter's place, a server that answers each request with a description of that request.
pub(in crate::cluster) async fn run_echo(cluster: &Cluster) -> Result<()> {
    let tls = register(cluster, &Authority::new("keda")?).await?.acceptor()?;
    let _echo = App::start_at("adapter", SocketAddr::from((NODE_IP, PORT)), Some(tls)).await?;
    std::future::pending().await
}
