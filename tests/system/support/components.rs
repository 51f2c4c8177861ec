//! Components that one test starts for itself.

use std::{
    net::{Ipv4Addr, SocketAddr},
    ops::Deref,
};

use rouse_proto::external_scaler::{GetMetricsRequest, IsActiveResponse, MetricValue, ScaledObjectRef};
use rouse_testkit::{
    cluster::logs,
    interceptor::InterceptorClient,
    peers::{grpc, http, relay::Relay},
    process::built,
};
use tonic::Streaming;

use super::*;

/// Where a test's scaler expects interceptors.
const ADMIN_PORT: u16 = 9090;

fn local_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, unused_port()).into()
}

pub(crate) fn command(arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(built("rouse")?);
    command.args(arguments);
    Ok(command)
}

/// Later `settings` win. Those that start with a dash are flags.
pub(crate) fn spawn(tenant: &Tenant, mut command: Command, settings: &[(&str, &str)]) -> Result<Process> {
    command.env("WATCH_NAMESPACE", &tenant.namespace);
    for (name, value) in settings {
        match name.starts_with('-') {
            true => command.arg(format!("{name}={value}")),
            false => command.env(name, value),
        };
    }
    Process::spawn(&mut command, logs()?.join(format!("test.{}.{}.log", tenant.namespace, unused_port())))
}

pub(crate) struct Interceptor {
    pub(crate) process: Process,
    client: InterceptorClient,
}

impl Deref for Interceptor {
    type Target = InterceptorClient;

    fn deref(&self) -> &InterceptorClient {
        &self.client
    }
}

impl Interceptor {
    /// Returns once it has loaded all that the tenant has applied so far.
    pub(crate) async fn start(tenant: &Tenant, settings: &[(&str, &str)]) -> Result<Self> {
        Self::launch(tenant, command(&["interceptor"])?, settings)?.ready().await
    }

    pub(crate) fn launch(tenant: &Tenant, mut command: Command, settings: &[(&str, &str)]) -> Result<Self> {
        let [address, admin, metrics] = [(); 3].map(|()| local_address());
        let ports = [
            ("KEDA_HTTP_PROXY_PORT", address),
            ("KEDA_HTTP_ADMIN_PORT", admin),
            ("OTEL_PROM_EXPORTER_PORT", metrics),
        ];
        command.envs(ports.map(|(name, address)| (name, address.port().to_string())));
        Ok(Self {
            process: spawn(tenant, command, settings)?,
            client: InterceptorClient { address, admin, metrics, namespace: tenant.namespace.clone() },
        })
    }

    pub(crate) async fn ready(mut self) -> Result<Self> {
        let admin = self.admin;
        let ready =
            until_equal("readiness", 200, async || Ok(http::get(admin, "admin", "/readyz").await?.status));
        self.process.while_running(ready).await?;
        Ok(self)
    }

    /// Gives the admin port an address that an EndpointSlice can list.
    pub(crate) async fn expose(&self) -> Result<Relay> {
        Relay::start(SocketAddr::new(unused_ip(), ADMIN_PORT), self.admin).await
    }
}

pub(crate) struct Scaler {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    pub(crate) metrics: SocketAddr,
    pub(crate) client: grpc::ScalerClient,
    namespace: String,
}

impl Scaler {
    /// It follows the endpoints of the tenant's Service `admin`.
    pub(crate) async fn start(tenant: &Tenant, settings: &[(&str, &str)]) -> Result<Self> {
        let address = local_address();
        let metrics = local_address();
        let mut command = command(&["scaler"])?;
        command.env("KEDA_HTTP_SCALER_PORT", address.port().to_string());
        command.env("OTEL_PROM_EXPORTER_PORT", metrics.port().to_string());
        command.env("KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE", &tenant.namespace);
        command.env("KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE", "admin");
        command.env("KEDA_HTTP_SCALER_TARGET_ADMIN_PORT", ADMIN_PORT.to_string());
        let mut process = spawn(tenant, command, settings)?;
        process
            .while_running(until_equal("readiness", true, async || {
                grpc::is_serving(address, "readiness").await
            }))
            .await?;
        Ok(Self {
            process,
            address,
            metrics,
            client: grpc::scaler(address)?,
            namespace: tenant.namespace.clone(),
        })
    }

    /// A trigger on an InterceptorRoute that lingers for one second.
    pub(crate) fn trigger(&self, route: &str) -> ScaledObjectRef {
        grpc::trigger(&self.namespace, &[("interceptorRoute", route), ("linger", "1s")])
    }

    pub(crate) async fn is_active(&self, trigger: &ScaledObjectRef) -> Result<bool> {
        Ok(self.client.clone().is_active(trigger.clone()).await?.into_inner().result)
    }

    pub(crate) async fn pushes(&self, trigger: &ScaledObjectRef) -> Result<Streaming<IsActiveResponse>> {
        Ok(self.client.clone().stream_is_active(trigger.clone()).await?.into_inner())
    }

    pub(crate) async fn values(&self, trigger: &ScaledObjectRef, metric: &str) -> Result<Vec<MetricValue>> {
        let request =
            GetMetricsRequest { scaled_object_ref: Some(trigger.clone()), metric_name: metric.into() };
        Ok(self.client.clone().get_metrics(request).await?.into_inner().metric_values)
    }

    pub(crate) async fn value(&self, route: &str, metric: &str) -> Result<f64> {
        let values = self.values(&self.trigger(route), &format!("http_{route}_{metric}")).await?;
        ensure!(values.len() == 1, "{values:?}");
        Ok(values[0].metric_value_float)
    }
}
