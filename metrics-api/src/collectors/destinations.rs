//! Resolves URLs to addresses. The address that is checked is the one that is dialled, so DNS cannot change in between.

use std::net::SocketAddr;

use http::Uri;
use rouse_api::service::named_by_host;
use rouse_platform::{cluster::own_pods, describe};
use tokio::net::lookup_host;

use super::tenant::Tenant;

const MAX_ADDRESSES: usize = 4;

pub(super) fn host_and_port(url: &Uri) -> (String, u16) {
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    (url.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase(), port)
}

pub(super) async fn resolve(url: &Uri) -> Result<Vec<SocketAddr>, String> {
    let (host, port) = host_and_port(url);
    let addresses = lookup_host((&*host, port)).await.map_err(|_| format!("cannot resolve {host}"))?;
    Ok(addresses.take(MAX_ADDRESSES).collect())
}

impl Tenant {
    /// Resolves a tenant's URL, which may lead only to its own pods or to a destination that the admin allows.
    pub(super) async fn resolve_confined(&self, url: &Uri) -> Result<Vec<SocketAddr>, String> {
        let Self { context, namespace, .. } = self;
        let (host, port) = host_and_port(url);
        if context.config.allowed.iter().any(|entry| entry.names(&host)) {
            return resolve(url).await;
        }
        if let Some(service) = named_by_host(&host, namespace).filter(|it| it.namespace == *namespace) {
            let pod = own_pods::ready_pod_address(&context.client, &service, port).await;
            return Ok(vec![pod.map_err(|error| describe(&error))?]);
        }
        // Every refusal has the same message, so that it reveals nothing of what exists in other namespaces.
        for address in resolve(url).await.unwrap_or_default() {
            let ip = address.ip().to_canonical();
            let is_in_range = context.config.allowed.iter().any(|entry| entry.contains(ip));
            let is_own_pod = own_pods::is_own_pod(&context.client, namespace, ip);
            if is_in_range || is_own_pod.await.map_err(|error| describe(&error))? {
                return Ok(vec![address]);
            }
        }
        Err(format!(
            "{host} does not lead to a pod of namespace {namespace}. Name a Service there, or have an admin add it to \
             metricsApi.allowedDestinations"
        ))
    }
}
