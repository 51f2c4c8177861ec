//! gRPC clients for external scalers and health checks.

use std::{fmt::Display, net::SocketAddr};

use anyhow::Result;
use rouse_proto::external_scaler::{ScaledObjectRef, external_scaler_client::ExternalScalerClient};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

pub type ScalerClient = ExternalScalerClient<Channel>;

/// Returns a channel that connects when it is first used, and again when it has to.
pub fn channel(address: impl Display) -> Result<Channel> {
    Ok(Endpoint::try_from(format!("http://{address}"))?.connect_lazy())
}

pub fn scaler(address: impl Display) -> Result<ScalerClient> {
    channel(address).map(ScalerClient::new)
}

/// Returns a channel with mutual TLS. The PEM texts are the authority to trust, the client's certificate and its key.
pub fn secure_channel(
    address: impl Display,
    [authority, certificate, key]: &[Vec<u8>; 3],
    name: Option<&str>,
) -> Result<Channel> {
    let mut tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(authority))
        .identity(Identity::from_pem(certificate, key));
    if let Some(name) = name {
        tls = tls.domain_name(name);
    }
    Ok(Endpoint::try_from(format!("https://{address}"))?.tls_config(tls)?.connect_lazy())
}

/// Returns what KEDA sends for a trigger with this metadata.
pub fn trigger(namespace: &str, metadata: &[(&str, &str)]) -> ScaledObjectRef {
    let scaler_metadata = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    ScaledObjectRef { name: "scaled".into(), namespace: namespace.into(), scaler_metadata }
}

pub async fn is_serving(address: SocketAddr, service: &str) -> Result<bool> {
    let reply =
        HealthClient::new(channel(address)?).check(HealthCheckRequest { service: service.into() }).await?;
    Ok(reply.into_inner().status() == ServingStatus::Serving)
}
