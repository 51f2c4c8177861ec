//! Tests the operator against a real API server.

mod authorship;
mod failed_starts;
mod hpas;
mod ingress_services;
mod keda_pods;
mod process;
mod routes;
mod workloads;

use crate::support::*;

/// Creates a namespace that the shared installation serves, with a sleeping Deployment `web`.
pub(crate) async fn tenant(namespace: &str) -> Result<Tenant> {
    Installation::get().await?;
    let tenant = Tenant::new(namespace).await?;
    tenant.deployment("web").await?;
    Ok(tenant)
}

pub(crate) fn own_operator(tenant: &Tenant, settings: &[(&str, &str)]) -> Result<Process> {
    let base = [
        ("KEDAHTTP_OPERATOR_EXTERNAL_SCALER_SERVICE", "scaler"),
        ("KEDA_HTTP_OPERATOR_NAMESPACE", &tenant.namespace),
        ("--health-probe-bind-address", "0"),
        ("--metrics-bind-address", "0"),
    ];
    spawn(tenant, command(&["operator"])?, &[&base, settings].concat())
}
