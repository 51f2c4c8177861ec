//! The one installation of Rouse that serves the whole test cluster.

use std::net::SocketAddr;

use rouse_testkit::cluster::documents;
use tokio::sync::OnceCell;

use super::*;

pub(crate) struct Installation {
    /// The traffic port of each interceptor pod.
    pub(crate) interceptors: Vec<SocketAddr>,
}

impl Installation {
    pub(crate) const SCALER_ADDRESS: &str = "scaler.rouse:9090";

    pub(crate) async fn get() -> Result<&'static Self> {
        static INSTALLATION: OnceCell<Installation> = OnceCell::const_new();
        INSTALLATION.get_or_try_init(Self::install).await
    }

    async fn install() -> Result<Self> {
        let admin = Tenant::new("rouse").await?;
        for object in documents(include_str!("installation.yaml"))? {
            admin.cluster.apply(&object).await?;
        }
        for (name, replicas) in [("interceptor", 2), ("scaler", 1), ("operator", 1)] {
            admin.until("Deployment", name, "/status/readyReplicas", json!(replicas)).await?;
        }
        let pods = admin.cluster.raw("/api/v1/namespaces/rouse/pods?labelSelector=app%3Dinterceptor").await?;
        let pods: Value = serde_json::from_str(&pods)?;
        let address = |pod: &Value| {
            Ok(SocketAddr::new(pod["status"]["podIP"].as_str().context("no address")?.parse()?, 8080))
        };
        Ok(Self {
            interceptors: pods["items"]
                .as_array()
                .into_iter()
                .flatten()
                .map(address)
                .collect::<Result<_>>()?,
        })
    }
}
