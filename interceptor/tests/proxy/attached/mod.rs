//! Traffic that comes through the ports of attached Services.

mod http;
mod tcp;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

use rouse_api::attach::{ATTACHED, PODS_OF_LABEL};
use rouse_testkit::peers::http::get;
use tokio::net::TcpListener;

use crate::fixture::*;

/// A Service `web` with one port, attached by a route of the same name.
struct Attached {
    tenant: Tenant,
    proxy: Interceptor,
    /// This is the interceptor's port for the Service.
    address: SocketAddr,
}

impl Attached {
    /// `port` is merged over the port's entry in the record.
    async fn start(namespace: &str, port: Value, route: Value, settings: &[(&str, &str)]) -> Result<Self> {
        let tenant = Tenant::new(namespace);
        let spec =
            json!({"selector": {"app": "web", ATTACHED: "true"}, "ports": [{"name": "http", "port": 80}]});
        tenant.apply("Service", "web", json!({ "spec": spec })).await?;
        tenant.route("web", merged(json!({"attach": {}}), route)).await?;
        tenant
            .patch("InterceptorRoute", "web", json!({"spec": {"rules": null, "target": {"port": null}}}))
            .await?;
        let address = free_port().await?;
        let port = merged(json!({"port": 80, "listener": address.port(), "protocol": "http"}), port);
        let data = json!({"web": json!({"route": "web", "ports": [port]}).to_string()});
        tenant.apply("ConfigMap", &format!("rouse-attached.{namespace}"), json!({ "data": data })).await?;
        let proxy = Interceptor::start(&tenant, settings).await?;
        Ok(Self { tenant, proxy, address })
    }

    /// Lists these pods as Kubernetes does for the private Service.
    async fn list(&self, pods: &[SocketAddr]) -> Result<()> {
        self.tenant.endpoints("web-rouse", pods).await?;
        let labels = json!({"metadata": {"labels": {PODS_OF_LABEL: "web"}}});
        self.tenant.patch("EndpointSlice", "web-rouse-ipv4", labels).await.map(drop)
    }

    /// Returns the route's concurrency and its total.
    async fn demand(&self) -> Result<[u64; 2]> {
        let counts = get(self.proxy.admin, "admin", "/queue").await?.json()?;
        let counts = &counts[format!("{}/web", self.tenant.namespace())];
        Ok(["Concurrency", "RequestCount"].map(|name| counts[name].as_u64().unwrap_or(u64::MAX)))
    }

    async fn until_demand(&self, expected: [u64; 2]) -> Result<()> {
        until_equal("the concurrency and the total", expected, async || self.demand().await).await
    }

    async fn give_back(&self) -> Result<()> {
        self.tenant.delete("ConfigMap", &format!("rouse-attached.{}", self.tenant.namespace())).await
    }
}

/// Returns a port below those that the kernel hands out by itself, so that it stays free until the interceptor binds it.
async fn free_port() -> Result<SocketAddr> {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 200) as u16 * 100;
    for _ in 0..100 {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, first + NEXT.fetch_add(1, Relaxed)));
        if TcpListener::bind(address).await.is_ok() {
            return Ok(address);
        }
    }
    anyhow::bail!("no port is free")
}
