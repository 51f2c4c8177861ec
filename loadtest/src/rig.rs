//! The processes under test: a real interceptor and scaler on a real API server, and two nginxes.

use std::{fs, net::SocketAddr};

use anyhow::{Result, ensure};
use rouse_testkit::{
    cluster::{self, Cluster, ControlPlane, unused_ip, unused_port},
    peers::{grpc, http::get, nginx::Nginx},
    process::{Command, Process, built},
    wait::{eventually, until_equal},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::memory_limit::MemoryLimit;

pub(crate) const NAMESPACE: &str = "default";
pub(crate) const WARM_HOST: &str = "warm.test";
/// Each reply's path and size.
pub(crate) const REPLIES: [(&str, usize); 2] = [("small", 128), ("large", 64 * 1024)];

/// The proxy under test has one core to itself. All else shares the other.
const PROXY_CORE: &str = "1";
const OTHER_CORE: &str = "0";

pub(crate) struct Rig {
    pub(crate) nginx: (Nginx, SocketAddr),
    cluster: Cluster,
    control_plane: ControlPlane,
    logs: TempDir,
    _backend: Nginx,
}

pub(crate) struct Interceptor {
    pub(crate) process: Process,
    pub(crate) address: SocketAddr,
    pub(crate) admin: SocketAddr,
}

pub(crate) fn beside_the_proxy(program: impl AsRef<std::ffi::OsStr>) -> Command {
    on_core(OTHER_CORE, program)
}

fn on_core(core: &str, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", core]).arg(program);
    command
}

impl Rig {
    /// With one route, `warm`, to an nginx.
    pub(crate) async fn start() -> Result<Self> {
        ensure!(std::thread::available_parallelism()?.get() >= 2, "the benchmarks need two cores");
        // Children inherit this, so the control plane stays off the proxy's core too.
        let pin = ["--all-tasks", "--pid", "--cpu-list", OTHER_CORE, "1"];
        rouse_testkit::process::output_of(Command::new("taskset").args(pin)).await?;
        let logs = TempDir::new()?;
        let (control_plane, cluster) = cluster::start_api_server(logs.path(), true).await?;

        let [backend_address, nginx_address] = unused_addresses();
        let server = format!(
            "keepalive_requests 100000000; open_file_cache max=8; server {{ listen {backend_address}; }}"
        );
        let backend = Nginx::start(beside_the_proxy("nginx"), backend_address, 1_024, &server).await?;
        for (name, size) in REPLIES {
            fs::write(backend.root().join(name), "x".repeat(size))?;
        }
        let nginx = Nginx::start(
            on_core(PROXY_CORE, "nginx"),
            nginx_address,
            1_024,
            &nginx_proxy(nginx_address, backend_address),
        )
        .await?;

        let rig = Self { nginx: (nginx, nginx_address), cluster, control_plane, logs, _backend: backend };
        // The API server makes its default namespace and address range in the background.
        eventually("a route", async || rig.add_route("warm", Some(backend_address)).await).await?;
        Ok(rig)
    }

    /// A route for the host `NAME.test`, with its Service and its one pod, if it has one.
    pub(crate) async fn add_route(&self, name: &str, pod: Option<SocketAddr>) -> Result<()> {
        let spec = json!({
            "target": {"service": name, "port": 80},
            "rules": [{"hosts": [format!("{name}.test")]}],
            "scalingMetric": {"concurrency": {"targetValue": 100}, "requestRate": {"targetValue": 100}},
        });
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(name), "spec": {"ports": [{"port": 80}]}});
        let route = json!({"apiVersion": "http.keda.sh/v1beta1", "kind": "InterceptorRoute", "metadata": metadata(name), "spec": spec});
        for object in [service, route].into_iter().chain(pod.map(|pod| slice(name, pod))) {
            self.cluster.apply(&object).await?;
        }
        Ok(())
    }

    pub(crate) async fn start_interceptor(&self, limit: Option<&MemoryLimit>) -> Result<Interceptor> {
        let [address, admin] = unused_addresses();
        let mut command = limit.map_or_else(|| Command::new("env"), MemoryLimit::command);
        command.args(["taskset", "--cpu-list", PROXY_CORE]).arg(built("rouse")?);
        let flags = [format!("--proxy-port={}", address.port()), format!("--admin-port={}", admin.port())];
        let mut process = self.spawn(command, "interceptor", &flags)?;
        let serving =
            until_equal("the interceptor", 200, async || Ok(get(address, WARM_HOST, "/small").await?.status));
        process.while_running(serving).await?;
        Ok(Interceptor { process, address, admin })
    }

    pub(crate) async fn start_scaler(&self, interceptor: &Interceptor) -> Result<(Process, SocketAddr)> {
        let [address] = unused_addresses();
        self.cluster.apply(&slice("admin", interceptor.admin)).await?;
        let flags = [
            format!("--scaler-port={}", address.port()),
            format!("--scaler-target-admin-namespace={NAMESPACE}"),
            "--scaler-target-admin-service=admin".into(),
            format!("--scaler-target-admin-port={}", interceptor.admin.port()),
        ];
        let mut process = self.spawn(beside_the_proxy(built("rouse")?), "scaler", &flags)?;
        process
            .while_running(until_equal("the scaler", true, async || {
                grpc::is_serving(address, "readiness").await
            }))
            .await?;
        Ok((process, address))
    }

    fn spawn(&self, mut command: Command, name: &str, flags: &[String]) -> Result<Process> {
        command.arg(name).args(flags).env("KUBECONFIG", self.control_plane.kubeconfig());
        command.env("OTEL_PROM_EXPORTER_PORT", unused_port().to_string());
        Process::spawn(&mut command, self.logs.path().join(name))
    }
}

fn unused_addresses<const N: usize>() -> [SocketAddr; N] {
    [(); N].map(|()| SocketAddr::new(unused_ip(), unused_port()))
}

/// Does the same job as the interceptor, tuned as an ingress would be: connections are kept, and
/// buffers take a whole reply.
fn nginx_proxy(address: SocketAddr, backend: SocketAddr) -> String {
    format!(
        "keepalive_requests 100000000;
         upstream backend {{ server {backend}; keepalive 200; keepalive_requests 100000000; }}
         server {{
           listen {address};
           server_name {WARM_HOST};
           location / {{
             proxy_pass http://backend;
             proxy_http_version 1.1;
             proxy_buffer_size 16k;
             proxy_buffers 8 16k;
             proxy_set_header Connection \"\";
             proxy_set_header Host $http_host;
             proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
             proxy_set_header X-Forwarded-Host $http_host;
             proxy_set_header X-Forwarded-Proto $scheme;
           }}
         }}"
    )
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": NAMESPACE, "labels": {"kubernetes.io/service-name": name}})
}

fn slice(service: &str, pod: SocketAddr) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata(service), "addressType": "IPv4",
        "ports": [{"name": "", "port": pod.port()}], "endpoints": [{"addresses": [pod.ip()]}],
    })
}
