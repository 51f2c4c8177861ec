//! Stands in for cluster DNS and kube-proxy: a line in the hosts file and a TCP relay for each Service.

use std::{collections::HashMap, fs::File, io::Write, net::SocketAddr, pin::pin};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::Cluster;

pub(super) async fn run(cluster: &Cluster) -> Result<()> {
    let mut relays = HashMap::new();
    let services = watcher(Api::<Service>::all(cluster.client.clone()), watcher::Config::default());
    let mut services = pin!(services.default_backoff().applied_objects());
    while let Some(service) = services.next().await {
        let Ok(service) = service else { continue };
        let (name, namespace) = (service.name_any(), service.namespace().unwrap_or_default());
        let spec = service.spec.unwrap_or_default();
        let Some(ip) = spec.cluster_ip.and_then(|ip| ip.parse().ok()) else { continue };
        if !relays.keys().any(|address: &SocketAddr| address.ip() == ip) {
            // Appending never shows a reader half a file. A name keeps its first address.
            let host = format!("{name}.{namespace}");
            let line = format!("{ip} {host} {host}.svc {host}.svc.cluster.local\n");
            File::options().append(true).open("/etc/hosts")?.write_all(line.as_bytes())?;
        }
        for port in spec.ports.into_iter().flatten() {
            let address = SocketAddr::new(ip, port.port.try_into()?);
            // A relay that an earlier Service left on this address is replaced.
            if let Some(earlier) = relays.remove(&address) {
                AbortOnDropHandle::abort(&earlier);
                let _ = earlier.await;
            }
            let backend = Backend {
                slices: Api::namespaced(cluster.client.clone(), &namespace),
                service: name.clone(),
                port: port.name,
            };
            relays.insert(
                address,
                AbortOnDropHandle::new(tokio::spawn(relay(TcpListener::bind(address).await?, backend))),
            );
        }
    }
    Ok(())
}

#[derive(Clone)]
struct Backend {
    slices: Api<EndpointSlice>,
    service: String,
    port: Option<String>,
}

async fn relay(listener: TcpListener, backend: Backend) {
    for turn in 0.. {
        let Ok((mut client, _)) = listener.accept().await else { continue };
        let backend = backend.clone();
        tokio::spawn(async move {
            let mut pod = TcpStream::connect(backend.choose(turn).await?).await?;
            client.set_nodelay(true)?;
            pod.set_nodelay(true)?;
            anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut pod).await?)
        });
    }
}

impl Backend {
    async fn choose(&self, turn: usize) -> Result<SocketAddr> {
        let labels = ListParams::default().labels(&format!("kubernetes.io/service-name={}", self.service));
        let mut ready = Vec::new();
        for slice in self.slices.list(&labels).await? {
            let mut ports = slice.ports.into_iter().flatten();
            let port = ports.find(|port| {
                port.name.as_deref().unwrap_or_default() == self.port.as_deref().unwrap_or_default()
            });
            let Some(port) = port.and_then(|port| u16::try_from(port.port?).ok()) else { continue };
            let pods = slice
                .endpoints
                .into_iter()
                .filter(|pod| pod.conditions.as_ref().and_then(|state| state.ready) != Some(false));
            ready.extend(
                pods.filter_map(|pod| Some(SocketAddr::new(pod.addresses.first()?.parse().ok()?, port))),
            );
        }
        ready.get(turn % ready.len().max(1)).copied().context("no ready endpoint")
    }
}
