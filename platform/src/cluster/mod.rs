//! The Kubernetes API as a source of changes.

pub mod attached;
mod changes;
pub mod events;
pub mod leader;
pub mod own_pods;
mod pages;
mod raw_object;
pub mod registrations;
mod scope;
pub mod status;
mod tenancy;
mod watch;
mod watch_task;

use std::path::PathBuf;

pub use changes::{
    watch_admin_endpoints, watch_endpoints, watch_endpoints_of, watch_pod, watch_routes,
    watch_routes_and_bodies, watch_services,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    config::{KubeConfigOptions, Kubeconfig},
};
pub use pages::Pages;
pub use scope::Scope;
pub use tenancy::Tenancy;
pub use watch::Watch;
pub use watch_task::STALENESS;

pub use crate::quota::Quota;
use crate::settings::{Configure, Settings};

/// An empty namespace stands for the whole cluster.
pub fn api(client: &Client, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        _ => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no cluster to connect to; run in a pod, or set KUBECONFIG")]
    Infer(#[from] kube::config::InferConfigError),
    #[error("cannot load --kubeconfig")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("cannot build a Kubernetes client")]
    Client(#[from] kube::Error),
}

/// How to reach the API server.
#[derive(Clone, Debug)]
pub struct Access {
    kubeconfig: Option<PathBuf>,
}

impl Configure for Access {
    fn read(settings: &mut Settings) -> Self {
        let help =
            "Path of a kubeconfig. Without it, `KUBECONFIG`, `~/.kube/config` or the pod's credentials.";
        Self { kubeconfig: settings.flag("kubeconfig", help).optional() }
    }
}

impl Access {
    pub async fn connect(&self) -> Result<Client, ConnectError> {
        let mut config = match &self.kubeconfig {
            Some(path) => {
                let kubeconfig = Kubeconfig::read_from(path)?;
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?
            }
            None => kube::Config::infer().await?,
        };
        // Every caller has a deadline and a backoff of its own; kube's retries can take minutes.
        config.default_retry = false;
        Ok(config.try_into()?)
    }
}
