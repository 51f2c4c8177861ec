//! Tests scalers that are registered by name.

mod relay;
mod webhook;

use std::net::SocketAddr;

use rouse_testkit::{
    peers::scaler::{PORT, TestScaler},
    pki::{Authority, Identity},
};

use crate::support::*;

const ESR: &str = "ExternalScalerRegistration";
const REGISTERED: [&str; 3] = ["Ready", "True", "Registered"];
const REACHABLE: [&str; 3] = ["Reachable", "True", "Answered"];

pub(crate) fn plain_scaler(name: &str) -> Result<TestScaler> {
    TestScaler::start(name, SocketAddr::new(unused_ip(), PORT), None)
}

fn secure_scaler(name: &str, authority: &Authority, host: &str) -> Result<TestScaler> {
    let Identity { certificate, key } = authority.issue(&[host])?;
    TestScaler::start(name, SocketAddr::new(unused_ip(), PORT), Some([authority.pem(), certificate, key]))
}

async fn tls_secret(tenant: &Tenant, name: &str, authority: &Authority) -> Result<Value> {
    let Identity { certificate, key } = authority.issue(&[name])?;
    tenant
        .apply(
            "Secret",
            name,
            json!({"stringData": {"ca.crt": authority.pem(), "tls.crt": certificate, "tls.key": key}}),
        )
        .await
}

/// Creates a TriggerAuthentication and a Secret with a client certificate, both called `name`.
async fn authentication(tenant: &Tenant, name: &str, authority: &Authority) -> Result<()> {
    tls_secret(tenant, name, authority).await?;
    let sources = [("caCert", "ca.crt"), ("tlsClientCert", "tls.crt"), ("tlsClientKey", "tls.key")]
        .map(|(parameter, key)| json!({"parameter": parameter, "name": name, "key": key}));
    tenant.apply("TriggerAuthentication", name, json!({"spec": {"secretTargetRef": sources}})).await.map(drop)
}

pub(crate) async fn register(
    tenant: &Tenant,
    name: &str,
    address: impl ToString,
    spec: Value,
) -> Result<Value> {
    tenant
        .apply(
            ESR,
            name,
            json!({"spec": merged(json!({"metadata": {"scalerAddress": address.to_string()}}), spec)}),
        )
        .await
}
