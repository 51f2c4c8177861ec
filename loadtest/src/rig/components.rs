//! The interceptor and the scaler, with their default settings.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rouse_testkit::{
    cluster::unused_port,
    peers::grpc,
    process::{Command, Process, built},
    wait::until_equal,
};

use super::{MemoryLimit, Namespace, Proxy, Rig, beside_the_proxy, on_core, unused_addresses};
use crate::report::ROUSE;

pub(crate) struct Interceptor {
    pub(crate) proxy: Proxy,
    pub(crate) admin: SocketAddr,
    /// The interceptor's scaler runs from the same binary.
    binary: PathBuf,
}

impl Rig {
    pub(crate) async fn start_interceptor(
        &self,
        namespace: &Namespace,
        limit: Option<&MemoryLimit>,
    ) -> Result<Interceptor> {
        self.start_build(ROUSE, built("rouse")?, namespace, limit).await
    }

    pub(super) async fn start_build(
        &self,
        name: &'static str,
        binary: PathBuf,
        namespace: &Namespace,
        limit: Option<&MemoryLimit>,
    ) -> Result<Interceptor> {
        let [tls] = unused_addresses();
        let mut command = limit.map_or_else(|| Command::new("env"), MemoryLimit::command);
        command.args(["taskset", "--cpu-list", self.proxy_cores()]).arg(&binary).arg("interceptor");
        command.envs([
            ("KEDA_HTTP_TENANT_RECORDS", super::objects::RECORDS),
            ("KEDA_HTTP_PROXY_TLS_ENABLED", "true"),
            ("KEDA_HTTP_PROXY_TLS_PORT", &tls.port().to_string()),
            ("KEDA_HTTP_PROXY_TLS_CERT_PATH", "tls.crt"),
            ("KEDA_HTTP_PROXY_TLS_KEY_PATH", "tls.key"),
        ]);
        let (proxy, admin) = self.launch(name, command, namespace, Some(tls)).await?;
        Ok(Interceptor { proxy, admin, binary })
    }

    /// The add-on is not measured with TLS, which it would also speak to the backend.
    pub(super) async fn start_add_on(&self, binary: &Path, namespace: &Namespace) -> Result<Proxy> {
        let mut command = on_core(self.proxy_cores(), binary);
        command.env("KEDA_HTTP_DIRECT_POD_ROUTING", "true");
        Ok(self.launch("Add-on", command, namespace, None).await?.0)
    }

    /// Returns the proxy and its admin address.
    async fn launch(
        &self,
        name: &'static str,
        mut command: Command,
        namespace: &Namespace,
        tls: Option<SocketAddr>,
    ) -> Result<(Proxy, SocketAddr)> {
        let [plain, admin, metrics] = unused_addresses();
        let ports = [
            ("KEDA_HTTP_PROXY_PORT", plain),
            ("KEDA_HTTP_ADMIN_PORT", admin),
            ("OTEL_PROM_EXPORTER_PORT", metrics),
        ];
        command.envs(ports.map(|(name, address)| (name, address.port().to_string())));
        let process = self.spawn(command.env("KEDA_HTTP_WATCH_NAMESPACE", namespace.name))?;
        let proxy = Proxy { name, process, plain, http2: plain, tls }.until_serving().await?;
        Ok((proxy, admin))
    }

    pub(crate) async fn start_scaler(
        &self,
        namespace: &Namespace,
        interceptor: &Interceptor,
    ) -> Result<(Process, SocketAddr)> {
        let [address] = unused_addresses();
        let mut command = beside_the_proxy(&interceptor.binary);
        let service = format!("admin-{}", interceptor.admin.port());
        namespace.set_pods(&service, interceptor.admin, 0).await?;
        command.arg("scaler").args([
            format!("--scaler-port={}", address.port()),
            format!("--scaler-target-admin-namespace={}", namespace.name),
            format!("--scaler-target-admin-service={service}"),
            format!("--scaler-page-address=127.0.0.1:{}", unused_port()),
            format!("--scaler-target-admin-port={}", interceptor.admin.port()),
        ]);
        command
            .env("WATCH_NAMESPACE", namespace.name)
            .env("OTEL_PROM_EXPORTER_PORT", unused_port().to_string());
        let mut process = self.spawn(&mut command)?;
        let ready = until_equal("the scaler", true, async || grpc::is_serving(address, "readiness").await);
        process.while_running(ready).await?;
        Ok((process, address))
    }
}
