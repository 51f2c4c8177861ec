//! KEDA's own operator and metrics adapter, from the binaries in `KEDA_BIN_DIR`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    NAMESPACE,
    adapter::{self, PORT},
};
use crate::{
    cluster::{Cluster, ControlPlane, NODE_IP},
    pki::Authority,
    process::{Command, Process},
};

/// Runs the operator and the adapter, and returns only if one of them ends.
pub(in crate::cluster) async fn run(
    binaries: PathBuf,
    cluster: &Cluster,
    control_plane: &ControlPlane,
    logs: &Path,
) -> Result<()> {
    let certificates = control_plane.state().join("keda");
    fs::create_dir_all(&certificates)?;
    let authority = Authority::new("keda")?;
    fs::write(certificates.join("ca.crt"), authority.pem())?;
    adapter::register(cluster, &authority).await?.write(&certificates, "tls")?;

    let spawn = |names: &[&str], flags: String| {
        let found = names.iter().map(|name| binaries.join(name)).find(|path| path.is_file());
        let mut command = Command::new(
            found.with_context(|| format!("KEDA_BIN_DIR has none of {names:?}"))?.canonicalize()?,
        );
        command.args(flags.split_whitespace()).arg("--cert-dir=keda").current_dir(control_plane.state());
        command.env("KUBECONFIG", control_plane.kubeconfig()).env("WATCH_NAMESPACE", "");
        command.env("KEDA_CLUSTER_OBJECT_NAMESPACE", NAMESPACE).env("POD_NAMESPACE", NAMESPACE);
        Process::spawn(&mut command, logs.join(format!("{}.log", names[0])))
    };
    let mut operator = spawn(
        &["keda", "keda-operator", "operator"],
        "--metrics-bind-address=0 --health-probe-bind-address=0 --metrics-service-bind-address=127.0.0.1:9666".into(),
    )?;
    let mut adapter = spawn(
        &["keda-adapter", "keda-metrics-apiserver", "adapter"],
        format!(
            "--bind-address={NODE_IP} --secure-port={PORT} --port=6445 --metrics-service-address=127.0.0.1:9666 \
             --tls-cert-file=keda/tls.crt --tls-private-key-file=keda/tls.key --lister-kubeconfig=kubeconfig \
             --authentication-kubeconfig=kubeconfig --authorization-kubeconfig=kubeconfig"
        ),
    )?;
    operator.while_running(adapter.while_running(std::future::pending())).await
}
