//! Makes sure that an address which a tenant chose leads only to pods of that tenant's namespace.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::api::{core::v1 as core, discovery::v1::EndpointSlice};
use kube::{Api, Client, api::ListParams};
use rouse_api::{
    ObjectKey,
    service::{Endpoints, PortRef, SERVICE_NAME_LABEL, Service, ServiceKind},
};

use super::Pages;

/// This selects running pods, except those on the host's network, whose address is the node's and not the tenant's.
pub const RUNNING: &str = "status.phase=Running,spec.hostNetwork=false";
const PODS_PER_PAGE: u32 = 20;

/// Returns the address of a ready pod behind a Service. A tenant's Services and EndpointSlices can lead anywhere, so
/// DNS is not asked, and an endpoint counts only if it is now a pod of the same namespace.
pub async fn ready_pod_address(client: &Client, key: &ObjectKey, port: u16) -> io::Result<SocketAddr> {
    let fault = |text: &str| io::Error::other(format!("Service {key} {text}"));
    let service = Api::<core::Service>::namespaced(client.clone(), &key.namespace).get_opt(&key.name).await;
    let service =
        Service::from_object(service.map_err(io::Error::other)?.ok_or_else(|| fault("does not exist"))?);
    if matches!(service.kind, ServiceKind::ExternalName(_)) {
        return Err(fault("is an ExternalName, and so leads to no pod of that namespace"));
    }
    let port = service.port(&PortRef::Number(port)).ok_or_else(|| fault(&format!("has no port {port}")))?;
    let of_service = ListParams::default().labels(&format!("{SERVICE_NAME_LABEL}={}", key.name)).limit(10);
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), &key.namespace).list(&of_service).await;
    let slices: Vec<_> =
        slices.map_err(io::Error::other)?.into_iter().filter_map(Endpoints::from_object).collect();
    let ready: Vec<_> = slices.iter().flat_map(|slice| slice.ready(&port)).collect();
    let address = fastrand::choice(ready).ok_or_else(|| fault("has no ready endpoint"))?;

    if !is_own_pod(client, &key.namespace, address.ip()).await.map_err(io::Error::other)? {
        return Err(fault(&format!("leads to {}, which is not a pod of that namespace", address.ip())));
    }
    Ok(address)
}

/// Returns whether `ip` belongs to a running pod of this namespace.
pub async fn is_own_pod(client: &Client, namespace: &str, ip: IpAddr) -> kube::Result<bool> {
    let pods = Api::<core::Pod>::namespaced(client.clone(), namespace);
    // The selector `status.podIP` sees only a pod's first address, so all pods are searched for a second one.
    for selector in [&format!("{RUNNING},status.podIP={ip}"), RUNNING] {
        let mut pages = Pages::new(pods.clone(), ListParams::default().fields(selector).limit(PODS_PER_PAGE));
        while let Some(page) = pages.next().await? {
            let mut addresses = page.into_iter().filter_map(|pod| pod.status?.pod_ips).flatten();
            if addresses.any(|address| address.ip.parse() == Ok(ip)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
