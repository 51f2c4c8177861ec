//! Releases of the chart, and the one that serves the whole shared cluster.

use std::{fs, net::SocketAddr, path::Path};

use rouse_testkit::{
    cluster::{in_checkout, logs},
    peers::http::get,
};
use tokio::sync::OnceCell;

use super::*;

pub(crate) const PREFIX: &str = "keda-add-ons-http";

pub(crate) struct Installation {
    /// The traffic port of each interceptor pod.
    pub(crate) interceptors: Vec<SocketAddr>,
}

impl Installation {
    pub(crate) const SCALER_ADDRESS: &str = "keda-add-ons-http-external-scaler.rouse:9090";

    pub(crate) async fn get() -> Result<&'static Self> {
        static INSTALLATION: OnceCell<Installation> = OnceCell::const_new();
        INSTALLATION.get_or_try_init(Self::install).await
    }

    /// Its namespace. A client is made for each caller, because it ends with the runtime that made it.
    pub(crate) async fn admin() -> Result<Tenant> {
        Self::get().await?;
        Ok(Tenant { cluster: Cluster::shared().await?, namespace: "rouse".into() })
    }

    /// Waits until every interceptor answers this request on the shared port with this text.
    pub(crate) async fn until_answer(&self, host: &str, path: &str, expected: &str) -> Result<()> {
        for &pod in &self.interceptors {
            let read = async || Ok(get(pod, host, path).await?.text().to_owned());
            until_equal(&format!("the answer for {host}{path}"), expected, read).await?;
        }
        Ok(())
    }

    async fn install() -> Result<Self> {
        let kinds = json!({
            "kafkabridges.kafka.strimzi.io": "read",
            "kafkaconnectors.kafka.strimzi.io": "write",
            "adaptedwidgets.example.com": "write",
            "batchwidgets.example.com": "read",
            "blockwidgets.example.com": "write",
            "guardedwidgets.example.com": "write",
            "readwidgets.example.com": "read",
            "routedwidgets.example.com": "write",
        });
        let ownership = json!({"enabled": true, "sharedHosts": ["contested.test", "shared.test"]});
        let values = json!({"crds": {"install": false}, "attach": {"enabled": true}, "hostOwnership": ownership, "registrations": {"enabled": true}, "scalableKinds": kinds, "metricsApi": {"triggers": {"enabled": true}}});
        let savings = json!({"savings": {"prices": {"cpu": 0.5, "gpu": 3600, "currency": "<b>"}}, "extraEnvs": {"KEDA_HTTP_SCALER_SAVINGS_INTERVAL": "5s"}});
        let values = merged(values, json!({ "scaler": savings }));
        let release = Release::install("rouse", "rouse", values).await?;
        Ok(Self { interceptors: release.interceptors().await? })
    }
}

pub(crate) struct Release {
    pub(crate) admin: Tenant,
    name: String,
    prefix: String,
}

impl Release {
    pub(crate) fn new(admin: Tenant, name: &str, prefix: &str) -> Self {
        Self { admin, name: name.into(), prefix: prefix.into() }
    }

    /// From the packaged chart, into a namespace that enforces the restricted Pod Security level.
    pub(crate) async fn install(namespace: &str, name: &str, values: Value) -> Result<Self> {
        let admin = Tenant::new(namespace).await?;
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        admin.cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}})).await?;
        let release = Self::new(admin, name, values["fullnameOverride"].as_str().unwrap_or(PREFIX));
        let directory = tempfile::TempDir::new()?;
        output_of(Command::new(in_checkout("scripts/package-chart")).arg("rouse").arg(directory.path()))
            .await?;
        release
            .deploy(
                &["install"],
                &directory.path().join(concat!("rouse-", env!("CARGO_PKG_VERSION"), ".tgz")),
                values,
            )
            .await?;
        Ok(release)
    }

    pub(crate) async fn upgrade(&self, values: Value) -> Result<()> {
        self.deploy(&["upgrade"], &in_checkout("helm/rouse"), values).await
    }

    /// With two interceptors and one of everything else, unless `values` say otherwise.
    pub(crate) async fn deploy(&self, command: &[&str], chart: &Path, values: Value) -> Result<()> {
        let small = json!({"interceptor": {"replicas": {"min": 2, "max": 2}}, "scaler": {"replicas": 1}, "operator": {"replicas": 1}, "relay": {"replicas": 1}, "metricsApi": {"replicas": 1}});
        let file = logs()?.join(format!("values.{}.json", self.name));
        fs::write(&file, merged(small, values).to_string())?;
        let chart = chart.display().to_string();
        let file = file.display().to_string();
        self.helm(&[command, &[&self.name, &chart, "--values", &file]].concat()).await?;
        self.settled().await
    }

    pub(crate) async fn helm(&self, arguments: &[&str]) -> Result<String> {
        output_of(Command::new("helm").args(arguments).args(["--namespace", &self.admin.namespace])).await
    }

    /// Waits until the pods are all of the present revision, and the last old one has drained.
    pub(crate) async fn settled(&self) -> Result<()> {
        for suffix in ["interceptor", "external-scaler", "controller-manager"] {
            self.admin
                .until_rolled_out(&self.named(suffix), if suffix == "interceptor" { 2 } else { 1 })
                .await?;
        }
        Ok(())
    }

    pub(crate) fn named(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.prefix)
    }

    pub(crate) async fn proxy(&self) -> Result<SocketAddr> {
        self.admin.address_of(&self.named("interceptor-proxy")).await
    }

    pub(crate) async fn interceptors(&self) -> Result<Vec<SocketAddr>> {
        self.admin.pods_behind(&self.named("interceptor-proxy")).await
    }
}
