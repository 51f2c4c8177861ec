//! Where a URL may lead. What is checked is the address, and that is then the one that is dialled.

use std::net::SocketAddr;

use http::Uri;
use kube::Client;
use rouse_api::service::named_by_host;
use rouse_platform::{describe, destination::Destination};
use tokio::net::lookup_host;

use rouse_platform::cluster::own_pods;

const MAX_ADDRESSES: usize = 4;

pub(super) fn host_and_port(url: &Uri) -> (String, u16) {
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    (url.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase(), port)
}

pub(super) async fn of_an_admin(url: &Uri) -> Result<Vec<SocketAddr>, String> {
    let (host, port) = host_and_port(url);
    let addresses = lookup_host((&*host, port)).await.map_err(|_| format!("cannot resolve {host}"))?;
    Ok(addresses.take(MAX_ADDRESSES).collect())
}

pub(super) async fn of_a_tenant(
    client: &Client,
    allowed: &[Destination],
    namespace: &str,
    url: &Uri,
) -> Result<Vec<SocketAddr>, String> {
    let (host, port) = host_and_port(url);
    if allowed.iter().any(|entry| entry.names(&host)) {
        return of_an_admin(url).await;
    }
    if let Some(service) = named_by_host(&host, namespace).filter(|service| *service.namespace == *namespace)
    {
        return own_pods::behind(client, &service, port)
            .await
            .map(|pod| vec![pod])
            .map_err(|error| describe(&error));
    }
    // One answer for all that is refused, so that it shows nothing of what exists elsewhere.
    for address in of_an_admin(url).await.unwrap_or_default() {
        let ip = address.ip().to_canonical();
        let is_in_range = allowed.iter().any(|entry| entry.contains(ip));
        if is_in_range || own_pods::include(client, namespace, ip).await.map_err(|error| describe(&error))? {
            return Ok(vec![address]);
        }
    }
    Err(format!(
        "{host} does not lead to a pod of namespace {namespace}. Name a Service there, or have an admin add it to \
         metricsApi.allowedDestinations"
    ))
}
