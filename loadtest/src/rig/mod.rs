//! What is measured, and all around it: a real API server, backends, Rouse and its peers.

mod components;
mod contestants;
mod objects;
mod peers;
pub(crate) mod usage;

use std::{ffi::OsStr, fs, net::SocketAddr, path::PathBuf};

use anyhow::{Result, ensure};
pub(crate) use components::Interceptor;
pub(crate) use objects::Namespace;
pub(crate) use peers::{HAPROXY, NGINX, Peer, add_on_binary};
pub(crate) use rouse_testkit::memory_limit::MemoryLimit;
use rouse_testkit::{
    cluster::{self, Cluster, ControlPlane, unused_ip, unused_port},
    peers::{http::get, nginx::Nginx},
    pki::Authority,
    process::{Command, Process, output_of},
    wait::{eventually, until_equal},
};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

pub(crate) const WARM_HOST: &str = "warm.test";
pub(crate) const GRPC_HOST: &str = "grpc.test";

/// The proxy under test has one core to itself. All else shares the other.
const PROXY_CORE: &str = "1";
const BOTH_CORES: &str = "0,1";
const OTHER_CORE: &str = "0";

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    pub(crate) control_plane: ControlPlane,
    /// The backend is an nginx that serves the files `small`, `large` and `bulk`.
    pub(crate) backend: SocketAddr,
    grpc_backend: SocketAddr,
    left_out: Vec<Peer>,
    baseline: Option<PathBuf>,
    workers: u8,
    files: TempDir,
    _backends: (Nginx, AbortOnDropHandle<Result<(), tonic::transport::Error>>),
}

/// Rouse or a peer, with a route for each backend.
pub(crate) struct Proxy {
    pub(crate) name: &'static str,
    pub(crate) process: Process,
    pub(crate) plain: SocketAddr,
    pub(crate) http2: SocketAddr,
    pub(crate) tls: Option<SocketAddr>,
}

impl Proxy {
    async fn until_serving(mut self) -> Result<Self> {
        let address = self.plain;
        let serving =
            until_equal(self.name, 200, async || Ok(get(address, WARM_HOST, "/small").await?.status));
        self.process.while_running(serving).await?;
        Ok(self)
    }
}

pub(crate) fn beside_the_proxy(program: impl AsRef<OsStr>) -> Command {
    on_core(OTHER_CORE, program)
}

fn on_core(core: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", core]).arg(program);
    command
}

pub(crate) fn unused_addresses<const N: usize>() -> [SocketAddr; N] {
    [(); N].map(|()| SocketAddr::new(unused_ip(), unused_port()))
}

impl Rig {
    pub(crate) async fn start(left_out: Vec<Peer>, baseline: Option<PathBuf>, workers: u8) -> Result<Self> {
        ensure!(std::thread::available_parallelism()?.get() >= 2, "the benchmarks need two cores");
        // Child processes inherit the affinity, so the control plane stays off the proxy's core too.
        output_of(Command::new("taskset").args(["--all-tasks", "--pid", "--cpu-list", OTHER_CORE, "1"]))
            .await?;
        let files = TempDir::new()?;
        let (control_plane, cluster) = cluster::start_api_server(files.path(), true).await?;
        let identity = Authority::new("benchmark")?.issue(&[WARM_HOST])?;
        identity.write(files.path(), "tls")?;
        fs::write(files.path().join("tls.pem"), identity.certificate + &identity.key)?;

        let [backend, grpc_backend] = unused_addresses();
        let server = format!(
            "keepalive_requests 100000000; open_file_cache max=8; server {{ listen {backend} backlog=4096; }}"
        );
        let nginx = Nginx::start(beside_the_proxy("nginx"), backend, 8_192, &server).await?;
        for (name, size) in [("small", 128), ("large", 64 * 1024), ("bulk", 4 << 20)] {
            fs::write(nginx.root().join(name), "x".repeat(size))?;
        }
        let (_, health) = tonic_health::server::health_reporter();
        let grpc = tokio::spawn(tonic::transport::Server::builder().serve(grpc_backend, health));
        let _backends = (nginx, AbortOnDropHandle::new(grpc));
        Ok(Self {
            cluster,
            control_plane,
            backend,
            grpc_backend,
            left_out,
            baseline,
            workers,
            files,
            _backends,
        })
    }

    /// Creates a namespace with a route for each backend. Each benchmark has its own, so that none measures
    /// another's routes.
    pub(crate) async fn namespace(&self, name: &'static str) -> Result<Namespace> {
        let namespace = Namespace::create(&self.cluster, name).await?;
        // The API server makes its address range in the background.
        eventually("a route", async || namespace.add_route("warm", Some(self.backend)).await).await?;
        namespace.add_route("grpc", Some(self.grpc_backend)).await?;
        Ok(namespace)
    }

    fn proxy_cores(&self) -> &'static str {
        if self.workers == 1 { PROXY_CORE } else { BOTH_CORES }
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    fn spawn(&self, command: &mut Command) -> Result<Process> {
        command.env("KUBECONFIG", self.control_plane.kubeconfig()).current_dir(self.files.path());
        Process::spawn(command, self.file(&format!("{}.log", unused_port())))
    }
}
