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

pub(crate) const NAMESPACE: &str = "default";
pub(crate) const WARM_HOST: &str = "warm.test";
/// Each reply's path and size.
pub(crate) const REPLIES: [(&str, usize); 2] = [("small", 128), ("large", 64 * 1024)];

/// The proxy under test has one core to itself. All else shares the other.
const PROXY_CORE: &str = "1";
const OTHER_CORE: &str = "0";

pub(crate) struct Rig {
    pub(crate) interceptor: (Process, SocketAddr),
    pub(crate) nginx: (Nginx, SocketAddr),
    pub(crate) scaler: (Process, SocketAddr),
    _others: (Nginx, ControlPlane, TempDir),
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
    /// Besides the warm route there are `sleeping` without pods, named `cold-N` on the hosts `cold-N.test`.
    pub(crate) async fn start(sleeping: usize) -> Result<Self> {
        ensure!(std::thread::available_parallelism()?.get() >= 2, "the benchmarks need two cores");
        // Children inherit this, so the control plane stays off the proxy's core too.
        let pin = ["--all-tasks", "--pid", "--cpu-list", OTHER_CORE, "1"];
        rouse_testkit::process::output_of(Command::new("taskset").args(pin)).await?;
        let logs = TempDir::new()?;
        let (control_plane, cluster) = cluster::start_api_server(logs.path(), true).await?;

        let [backend_address, nginx_address, proxy, admin, scaler_address] =
            [(); 5].map(|()| SocketAddr::new(unused_ip(), unused_port()));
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

        apply_routes(&cluster, backend_address, admin, sleeping).await?;
        let start = |mut command: Command, name: &str, flags: &[String]| {
            command.arg(name).args(flags).env("KUBECONFIG", control_plane.kubeconfig());
            command.env("OTEL_PROM_EXPORTER_PORT", unused_port().to_string());
            Process::spawn(&mut command, logs.path().join(name))
        };
        let flags = [format!("--proxy-port={}", proxy.port()), format!("--admin-port={}", admin.port())];
        let mut interceptor = start(on_core(PROXY_CORE, built("rouse")?), "interceptor", &flags)?;
        interceptor
            .while_running(until_equal("the interceptor", 200, async || {
                Ok(get(proxy, WARM_HOST, "/small").await?.status)
            }))
            .await?;
        let flags = [
            format!("--scaler-port={}", scaler_address.port()),
            format!("--scaler-target-admin-namespace={NAMESPACE}"),
            "--scaler-target-admin-service=admin".into(),
            format!("--scaler-target-admin-port={}", admin.port()),
        ];
        let mut scaler = start(beside_the_proxy(built("rouse")?), "scaler", &flags)?;
        scaler
            .while_running(until_equal("the scaler", true, async || {
                grpc::is_serving(scaler_address, "readiness").await
            }))
            .await?;
        Ok(Self {
            interceptor: (interceptor, proxy),
            nginx: (nginx, nginx_address),
            scaler: (scaler, scaler_address),
            _others: (backend, control_plane, logs),
        })
    }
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

async fn apply_routes(
    cluster: &Cluster,
    backend: SocketAddr,
    admin: SocketAddr,
    sleeping: usize,
) -> Result<()> {
    let metadata = |name: &str| json!({"name": name, "namespace": NAMESPACE, "labels": {"kubernetes.io/service-name": name}});
    let slice = |name, address: SocketAddr| {
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata(name), "addressType": "IPv4",
            "ports": [{"name": "", "port": address.port()}], "endpoints": [{"addresses": [address.ip()]}],
        })
    };
    let route = |name: String| {
        let spec = json!({
            "target": {"service": name, "port": 80},
            "rules": [{"hosts": [format!("{name}.test")]}],
            "scalingMetric": {"concurrency": {"targetValue": 100}, "requestRate": {"targetValue": 100}},
        });
        json!({"apiVersion": "http.keda.sh/v1beta1", "kind": "InterceptorRoute", "metadata": metadata(&name), "spec": spec})
    };
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata("warm"), "spec": {"ports": [{"port": 80}]}});
    // The API server makes its default namespace and address range in the background.
    eventually("a Service", async || cluster.apply(&service).await).await?;
    let names = (0..sleeping).map(|number| format!("cold-{number}")).chain(["warm".into()]);
    let objects: Vec<Value> =
        [slice("warm", backend), slice("admin", admin)].into_iter().chain(names.map(route)).collect();
    for object in &objects {
        cluster.apply(object).await?;
    }
    Ok(())
}
