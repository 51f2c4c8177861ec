//! KEDA's own operator and metrics adapter, from the binaries in `KEDA_BIN_DIR`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::json;

use super::NAMESPACE;
use crate::{
    cluster::{Cluster, ControlPlane, NODE_IP},
    pki::Authority,
    process::{Command, Process},
};

const ADAPTER_PORT: u16 = 6444;

/// Returns only if one of the two ends.
pub(in crate::cluster) async fn run(
    binaries: &Path,
    cluster: &Cluster,
    control_plane: &ControlPlane,
    logs: &Path,
) -> Result<()> {
    let certificates = control_plane.state().join("keda");
    fs::create_dir_all(&certificates)?;
    let authority = Authority::new("keda")?;
    fs::write(certificates.join("ca.crt"), authority.pem())?;
    authority.issue(&["127.0.0.1"])?.write(&certificates, "tls")?;
    register_adapter(cluster).await?;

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
            "--bind-address={NODE_IP} --secure-port={ADAPTER_PORT} --port=6445 --metrics-service-address=127.0.0.1:9666 \
             --tls-cert-file=keda/tls.crt --tls-private-key-file=keda/tls.key --lister-kubeconfig=kubeconfig \
             --authentication-kubeconfig=kubeconfig --authorization-kubeconfig=kubeconfig"
        ),
    )?;
    operator.while_running(adapter.while_running(std::future::pending())).await
}

async fn register_adapter(cluster: &Cluster) -> Result<()> {
    let metadata = json!({"name": "adapter", "namespace": NAMESPACE, "labels": {"kubernetes.io/service-name": "adapter"}});
    let objects = [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"name": "https", "port": 443}]}}),
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4",
            "ports": [{"name": "https", "port": ADAPTER_PORT}],
            "endpoints": [{"addresses": [NODE_IP], "conditions": {"ready": true}}],
        }),
        json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": "v1beta1.external.metrics.k8s.io"},
            "spec": {
                "group": "external.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
                "service": {"name": "adapter", "namespace": NAMESPACE}, "insecureSkipTLSVerify": true,
            },
        }),
    ];
    for object in &objects {
        cluster.apply(object).await?;
    }
    Ok(())
}
