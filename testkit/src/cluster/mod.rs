//! A Kubernetes cluster without containers: the real control plane, a node agent that runs pods as
//! processes, and KEDA or a stand-in for it.
//!
//! All of it lives in user, network, mount and PID namespaces of its own. It needs no root, sends
//! nothing to the outside, and leaves no process behind.

mod api;
mod control_plane;
pub mod faults;
mod keda;
mod network;
mod node;
mod own;
mod services;

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
pub use api::{Cluster, documents};
pub use control_plane::{ControlPlane, credential};
use futures::{FutureExt, future::pending};
pub use keda::{Keda, has_real_keda, keda_api_service};
pub use network::{EXTERNAL_HOST, NODE_IP, unused_ipv6};
pub use node::enter_pod;
use node::process_of;
pub use own::{in_own_cluster, in_own_cluster_with, is_own_cluster};

pub use crate::environment::{logs, unused_ip, unused_port};
use crate::{
    environment::LOGS_VARIABLE,
    process::{Command, built, output_of},
};

/// The state is on a file system that goes with the mount namespace.
const STATE: &str = "/run/cluster";
const PROGRAMS: [&str; 7] =
    ["unshare", "nsenter", "mount", "ip", "etcd", "kube-apiserver", "kube-controller-manager"];

/// Returns a file or folder of other projects' manifests and CRDs, if that collection is beside the checkout.
pub fn third_party(name: &str) -> Option<PathBuf> {
    let beside = || in_checkout("../shared/data");
    Some(env::var_os("ROUSE_TEST_DATA").map_or_else(beside, PathBuf::from).join(name))
        .filter(|path| path.exists())
}

/// Returns only in a process that has namespaces of its own, starting itself again to get them.
pub fn isolate() -> Result<()> {
    const MARKER: &str = "ROUSE_TEST_ISOLATED";
    if env::var_os(MARKER).is_some() && std::process::id() == 1 {
        return Ok(());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let missing = PROGRAMS
        .into_iter()
        .filter(|name| !env::split_paths(&path).any(|directory| directory.join(name).is_file()));
    let missing: Vec<_> = missing.collect();
    ensure!(missing.is_empty(), "the test cluster needs these programs on the PATH: {}", missing.join(", "));
    let unshare = || {
        let mut command = std::process::Command::new("unshare");
        command.args([
            "--map-root-user",
            "--net",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        command
    };
    ensure!(
        unshare().arg("true").status()?.success(),
        "the test cluster needs unprivileged user namespaces; \
         on Ubuntu, set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0"
    );
    let mut again = unshare();
    for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
        again.env_remove(proxy).env_remove(proxy.to_lowercase());
    }
    Err(again.env(MARKER, "1").arg(env::current_exe()?).args(env::args_os().skip(1)).exec().into())
}

/// Returns a file or folder of this checkout.
pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Sets up the network and an API server, with Rouse's CRDs or without. Call [`isolate`] first.
pub async fn start_api_server(logs: &Path, crds: bool) -> Result<(ControlPlane, Cluster)> {
    network::set_up(Path::new(STATE)).await?;
    let control_plane = ControlPlane::start(Path::new(STATE), logs).await?;
    let cluster = control_plane.connect().await?;
    if crds {
        cluster
            .install_crds(documents(&output_of(Command::new(built("rouse")?).arg("crds")).await?)?)
            .await?;
    }
    Ok((control_plane, cluster))
}

/// Runs a control plane with Kubernetes' own defaults for `scripts/node/init`, which has set up the network.
pub async fn run_control_plane(logs: &Path) -> Result<ExitCode> {
    fs::create_dir_all(STATE)?;
    let mut control_plane = ControlPlane::start(Path::new(STATE), logs).await?;
    control_plane.start_controller_manager("").await?;
    pending().await
}

/// Starts the whole cluster, and runs `command` with `KUBECONFIG` set.
pub async fn run(logs: &Path, crds: bool, keda: Keda, command: &[OsString]) -> Result<ExitCode> {
    let _ = fs::remove_dir_all(logs);
    fs::create_dir_all(logs)?;
    let logs = &logs.canonicalize()?;
    let state = Path::new(STATE);
    let (mut control_plane, cluster) = start_api_server(logs, crds).await?;
    let mut build_image = Command::new(in_checkout("scripts/image-root"));
    build_image.arg(state.join(node::IMAGES).join("rouse"));
    output_of(build_image.arg(built("rouse")?)).await?;
    if keda != Keda::Absent {
        keda::install_crds(&cluster).await?;
    }
    control_plane.start_controllers(keda != Keda::RealOrStandIn || has_real_keda()).await?;

    let (kind, keda) = match (keda, keda::binaries()) {
        (Keda::Absent, _) => ("no KEDA".into(), pending().boxed_local()),
        (_, Some(directory)) => (
            format!("real KEDA from {}", directory.display()),
            keda::run_real(directory, &cluster, &control_plane, logs).boxed_local(),
        ),
        (Keda::RealOrEcho, None) => {
            ("an echo for KEDA's adapter".into(), keda::run_echo(&cluster).boxed_local())
        }
        (Keda::RealOrStandIn, None) => {
            ("the KEDA stand-in".into(), keda::run_stand_in(&cluster).boxed_local())
        }
    };
    eprintln!("test cluster: up, with {kind}; logs are in {}", logs.display());
    let (program, arguments) = command.split_first().context("no command")?;
    let mut command = Command::new(program);
    command.args(arguments).env("KUBECONFIG", control_plane.kubeconfig()).env(LOGS_VARIABLE, logs);
    // Every cluster has the same address, so what clients cache about one is wrong for the next.
    command.env("KUBECACHEDIR", state.join("client-cache"));
    tokio::select! {
        status = command.status() => Ok(if status?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        ended = keda => bail!("KEDA stopped: {ended:?}"),
        ended = node::run(&cluster, state, logs) => bail!("the node agent stopped: {ended:?}"),
        ended = services::run(&cluster) => bail!("the Service proxy stopped: {ended:?}"),
    }
}

impl ControlPlane {
    /// Installs KEDA's CRDs. The future then runs the real KEDA, for as long as it is polled.
    pub async fn start_keda(&self, cluster: &Cluster) -> Result<impl Future<Output = Result<()>>> {
        keda::install_crds(cluster).await?;
        Ok(keda::run_real(keda::binaries().context("KEDA_BIN_DIR is not set")?, cluster, self, &self.logs))
    }
}
