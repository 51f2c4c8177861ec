//! Runs etcd, the API server and the controller manager.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;

use super::{
    Cluster,
    network::{API_SERVICE_IP, NODE_IP, SERVICE_RANGE},
    unused_ip,
};
use crate::{
    pki::Authority,
    process::{Command, Process},
    wait::eventually,
};

pub(super) const API_PORT: u16 = 6443;
/// This file in the state directory holds the API server's process id.
pub(super) const API_SERVER_PID: &str = "kube-apiserver.pid";
const ADMIN_TOKEN: &str = "admin";

/// Returns the path of a certificate and its key, without the extension. `server` is the API server's, `front` is its
/// front proxy's, and `front-other` has the front proxy's authority but a name that is not allowed.
pub fn credential(name: &str) -> PathBuf {
    Path::new(super::STATE).join(name)
}

pub struct ControlPlane {
    pub address: SocketAddr,
    state: PathBuf,
    pub(super) logs: PathBuf,
    processes: Vec<Process>,
}

impl ControlPlane {
    pub(super) async fn start(state: &Path, logs: &Path) -> Result<Self> {
        Self::start_at(SocketAddr::from((NODE_IP, API_PORT)), state.into(), logs.into()).await
    }

    /// Starts another API server, empty and without controllers, for a test that changes CRDs.
    pub async fn start_spare(name: &str) -> Result<Self> {
        let state = Path::new(super::STATE).join(name);
        let logs = super::logs()?.join(name);
        fs::create_dir_all(&state)?;
        fs::create_dir_all(&logs)?;
        Self::start_at(SocketAddr::new(unused_ip(), API_PORT), state, logs).await
    }

    async fn start_at(address: SocketAddr, state: PathBuf, logs: PathBuf) -> Result<Self> {
        let mut this = Self { address, state, logs, processes: Vec::new() };
        this.write_credentials()?;
        let ip = address.ip();
        let audit_log = this.logs.join("audit.log");
        let etcd = format!("http://{ip}:2379");
        let peers = format!("http://{ip}:2380");
        this.spawn(
            "etcd",
            &format!(
                "--data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peers} \
                 --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
            ),
            &[],
        )?;
        this.spawn(
            "kube-apiserver",
            &format!(
                "--etcd-servers={etcd} --bind-address={ip} --advertise-address={ip} --secure-port={API_PORT} \
                 --service-cluster-ip-range={SERVICE_RANGE} --authorization-mode=RBAC --token-auth-file=tokens \
                 --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt \
                 --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.pub \
                 --service-account-signing-key-file=accounts.key --enable-aggregator-routing=true \
                 --requestheader-client-ca-file=front-ca.crt --requestheader-allowed-names=front \
                 --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
                 --requestheader-extra-headers-prefix=X-Remote-Extra- --proxy-client-cert-file=front.crt \
                 --proxy-client-key-file=front.key --audit-policy-file=audit.json --kubelet-preferred-address-types=InternalIP"
            ),
            &[&format!("--audit-log-path={}", audit_log.display())],
        )?;
        let cluster = this.connect().await?;
        this.wait_for("the API server", async || cluster.raw("/readyz").await.map(drop)).await?;
        Ok(this)
    }

    /// Starts the controllers. The HPA controller is optional, because the stand-in for KEDA does that work itself.
    pub(super) async fn start_controllers(&mut self, real_hpa: bool) -> Result<()> {
        let hpa = if real_hpa { "" } else { ",-horizontal-pod-autoscaler-controller" };
        let flags = format!(
            "--controllers=*,-node-lifecycle-controller{hpa} --kube-api-qps=200 --kube-api-burst=400 \
             --horizontal-pod-autoscaler-sync-period=2s --horizontal-pod-autoscaler-downscale-stabilization=5s"
        );
        self.start_controller_manager(&flags).await
    }

    pub(super) async fn start_controller_manager(&mut self, tuning: &str) -> Result<()> {
        let flags = format!(
            "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --root-ca-file=ca.crt \
             --service-account-private-key-file=accounts.key --flex-volume-plugin-dir=plugins {tuning}"
        );
        self.spawn("kube-controller-manager", &flags, &[])?;
        let cluster = self.connect().await?;
        let account =
            async || cluster.raw("/api/v1/namespaces/default/serviceaccounts/default").await.map(drop);
        self.wait_for("the controllers", account).await
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.state.join("kubeconfig")
    }

    pub async fn connect(&self) -> Result<Cluster> {
        Cluster::connect(&self.kubeconfig()).await
    }

    pub(super) fn state(&self) -> &Path {
        &self.state
    }

    fn spawn(&mut self, program: &str, flags: &str, more: &[&str]) -> Result<()> {
        let mut command = Command::new(program);
        command.args(flags.split_whitespace()).args(more).current_dir(&self.state);
        let process = Process::spawn(&mut command, self.logs.join(format!("{program}.log")))?;
        fs::write(self.state.join(format!("{program}.pid")), process.id().to_string())?;
        self.processes.push(process);
        Ok(())
    }

    /// Waits until `check` passes, and fails early if the process that was started last ends.
    async fn wait_for(&mut self, what: &str, check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        match self.processes.last_mut() {
            Some(process) => process.while_running(eventually(what, check)).await,
            None => anyhow::bail!("nothing has been started"),
        }
    }

    fn write_credentials(&self) -> Result<()> {
        let write = |name: &str, content: String| fs::write(self.state.join(name), content);
        let authority = Authority::new("cluster")?;
        let front = Authority::new("front proxy")?;
        write("ca.crt", authority.pem())?;
        write("front-ca.crt", front.pem())?;
        let names = ["kubernetes", "kubernetes.default.svc", API_SERVICE_IP, &self.address.ip().to_string()];
        authority.issue(&names)?.write(&self.state, "server")?;
        for name in ["front", "front-other"] {
            front.issue(&[name])?.write(&self.state, name)?;
        }
        let accounts = rcgen::KeyPair::generate()?;
        write("accounts.key", accounts.serialize_pem())?;
        write("accounts.pub", accounts.public_key_pem())?;
        write("tokens", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"))?;
        // The audit log has only what ServiceAccounts write, so that a test can tell that a component wrote nothing.
        let rule = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": ["create", "update", "patch", "delete"]});
        // An access review changes nothing, although it is sent as a creation.
        let reviews = json!({"level": "None", "resources": [{"group": "authorization.k8s.io"}]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseComplete"], "rules": [reviews, rule]});
        write("audit.json", policy.to_string())?;
        let server = json!({
            "server": format!("https://{}", self.address),
            "tls-server-name": "kubernetes",
            "certificate-authority": self.state.join("ca.crt"),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": ADMIN_TOKEN}}],
        });
        Ok(write("kubeconfig", kubeconfig.to_string())?)
    }
}
