//! Stands in for cluster DNS and kube-proxy: a line in the hosts file and a TCP relay for each Service.
//!
//! Like the real ones, the stand-in keeps using what it last saw while the API server is down.

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    net::{IpAddr, SocketAddr},
    pin::pin,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, reflector, reflector::Store, watcher},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::Cluster;

pub(super) async fn run(cluster: &Cluster) -> Result<()> {
    let (slices, writer) = reflector::store();
    let mut backends = HashMap::<SocketAddr, watch::Sender<Backend>>::new();
    let mut tasks = JoinSet::new();
    let watch = watcher(Api::<EndpointSlice>::all(cluster.client.clone()), watcher::Config::default());
    tasks.spawn(watch.default_backoff().reflect(writer).for_each(async |_| ()));
    let services = watcher(Api::<Service>::all(cluster.client.clone()), watcher::Config::default());
    let mut services = pin!(services.default_backoff().applied_objects());
    while let Some(service) = services.next().await {
        let Ok(service) = service else { continue };
        let name = service.name_any();
        let namespace = service.namespace().unwrap_or_default();
        let spec = service.spec.unwrap_or_default();
        let Some(ip) = spec.cluster_ip.and_then(|ip| ip.parse::<IpAddr>().ok()) else { continue };
        if backends.keys().all(|address| address.ip() != ip) {
            // Appending never shows a reader half a file. A name keeps its first address.
            let host = format!("{name}.{namespace}");
            let line = format!("{ip} {host} {host}.svc {host}.svc.cluster.local\n");
            File::options().append(true).open("/etc/hosts")?.write_all(line.as_bytes())?;
        }
        for port in spec.ports.into_iter().flatten() {
            let address = SocketAddr::new(ip, port.port.try_into()?);
            let backend = Backend {
                namespace: namespace.clone(),
                service: name.clone(),
                port: port.name.unwrap_or_default(),
            };
            // A listener stays open through edits, and for the next Service that gets its address.
            if let Some(known) = backends.get(&address) {
                known.send_replace(backend);
                continue;
            }
            let (sender, receiver) = watch::channel(backend);
            backends.insert(address, sender);
            tasks.spawn(relay(
                TcpListener::bind(address).await?,
                receiver,
                slices.clone(),
                cluster.client.clone(),
            ));
        }
    }
    Ok(())
}

#[derive(Clone)]
struct Backend {
    namespace: String,
    service: String,
    port: String,
}

async fn relay(
    listener: TcpListener,
    backend: watch::Receiver<Backend>,
    slices: Store<EndpointSlice>,
    api: kube::Client,
) {
    for turn in 0.. {
        let Ok((mut client, _)) = listener.accept().await else { continue };
        let backend = backend.borrow().clone();
        let api = api.clone();
        let chosen = backend.choose(slices.state().iter().map(|slice| &**slice), turn);
        tokio::spawn(async move {
            // The connection is already accepted, so a stale cache must not fail it. The API server is asked first.
            let chosen = match chosen {
                Ok(chosen) => chosen,
                Err(_) => {
                    let current =
                        kube::Api::namespaced(api, &backend.namespace).list(&Default::default()).await?;
                    backend.choose(&current.items, turn)?
                }
            };
            let mut pod = TcpStream::connect(chosen).await?;
            client.set_nodelay(true)?;
            pod.set_nodelay(true)?;
            anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut pod).await?)
        });
    }
}

impl Backend {
    fn choose<'a>(
        &self,
        slices: impl IntoIterator<Item = &'a EndpointSlice>,
        turn: usize,
    ) -> Result<SocketAddr> {
        let mut ready = Vec::new();
        for slice in slices {
            if slice.metadata.namespace.as_ref() != Some(&self.namespace)
                || slice.labels().get("kubernetes.io/service-name") != Some(&self.service)
            {
                continue;
            }
            let port = slice
                .ports
                .iter()
                .flatten()
                .find(|port| port.name.as_deref().unwrap_or_default() == self.port);
            let Some(port) = port.and_then(|port| u16::try_from(port.port?).ok()) else { continue };
            let pods = slice
                .endpoints
                .iter()
                .filter(|pod| pod.conditions.as_ref().and_then(|state| state.ready) != Some(false));
            ready.extend(
                pods.filter_map(|pod| Some(SocketAddr::new(pod.addresses.first()?.parse().ok()?, port))),
            );
        }
        ready.get(turn % ready.len().max(1)).copied().context("no ready endpoint")
    }
}
