//! Connects to the cluster by kubectl's conventions, and lists objects in it.

mod traffic;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use kube::{
    Client, Config, Resource,
    api::{ApiResource, DynamicObject, ListParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use rouse_platform::cluster::{Pages, api};
use serde::de::DeserializeOwned;
pub(crate) use traffic::SCALERS;

const TIMEOUT: Duration = Duration::from_secs(20);
const PAGE_SIZE: u32 = 500;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Flags {
    /// Without it, those in KUBECONFIG, or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long)]
    context: Option<String>,
    /// Where Rouse is installed, if you may not list pods everywhere
    #[arg(long, value_name = "NAMESPACE", env = "ROUSE_NAMESPACE", value_parser = namespace)]
    rouse_namespace: Option<String>,
}

pub(crate) fn namespace(text: &str) -> Result<String, String> {
    let is_valid = rouse_api::is_dns_name(text) && !text.contains('.');
    is_valid.then(|| text.into()).ok_or("it is not a namespace's name".into())
}

#[derive(Debug, thiserror::Error)]
#[error("no cluster to ask: there is no usable kubeconfig. Set KUBECONFIG, or pass --kubeconfig")]
pub(crate) struct NoKubeconfig;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) rouse_namespace: Option<String>,
}

impl Flags {
    pub(crate) async fn connect(self) -> Result<Cluster> {
        let options = KubeConfigOptions { context: self.context, ..Default::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await.map_err(|_| NoKubeconfig)?,
        };
        config.default_retry = false;
        Ok(Cluster { client: config.try_into()?, rouse_namespace: self.rouse_namespace })
    }
}

impl Cluster {
    /// Lists every namespace if `namespace` is `None`. A kind that is not installed has no objects.
    pub(crate) async fn list(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        params: ListParams,
    ) -> Result<Vec<DynamicObject>> {
        let api = api(&self.client, resource, namespace.unwrap_or_default());
        let mut pages = Pages::new(api, params.limit(PAGE_SIZE));
        let mut next_page = async || match pages.next().await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            page => page,
        };
        let mut objects = Vec::new();
        while let Some(page) = with_timeout(next_page()).await? {
            objects.extend(page);
        }
        Ok(objects)
    }

    /// Lists objects as `list` does, and leaves out any that cannot be decoded as a `K`.
    pub(crate) async fn list_typed<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        params: ListParams,
    ) -> Result<Vec<K>> {
        let objects = self.list(&ApiResource::erase::<K>(&()), namespace, params).await?;
        Ok(objects.into_iter().filter_map(|object| object.try_parse().ok()).collect())
    }
}

/// Gives an API call a deadline, and reports a refusal in the API server's own words.
pub(crate) async fn with_timeout<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, call).await.ok().context("the API server did not answer in time")? {
        Err(kube::Error::Api(status)) => Err(anyhow!("{}", status.message)),
        outcome => outcome.context("cannot reach the API server"),
    }
}
