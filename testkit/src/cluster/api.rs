//! A client for the API server that takes and returns plain JSON, like a user's manifests.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, TypeMeta},
    config::Kubeconfig,
};
use serde_json::Value;

use crate::wait::eventually;

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// This client does not hide a 503 by retrying.
    no_retry: Client,
}

/// Returns the objects in a YAML text.
pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    let documents: Vec<Value> = serde_saphyr::from_str_multiple(yaml)?;
    Ok(documents.into_iter().filter(Value::is_object).collect())
}

impl Cluster {
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let config =
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &Default::default())
                .await?;
        let mut no_retry = config.clone();
        no_retry.default_retry = false;
        Ok(Self { client: config.try_into()?, no_retry: no_retry.try_into()? })
    }

    /// Connects to the cluster that this command was started beside, never to one that a user's `KUBECONFIG` names.
    pub async fn shared() -> Result<Self> {
        super::logs()?;
        Self::connect(&Path::new(super::STATE).join("kubeconfig")).await
    }

    pub async fn raw(&self, path: &str) -> Result<String> {
        Ok(self.client.request_text(http::Request::get(path).body(Vec::new())?).await?)
    }

    pub async fn raw_once(&self, path: &str) -> Result<String> {
        Ok(self.no_retry.request_text(http::Request::get(path).body(Vec::new())?).await?)
    }

    /// Returns the API and the name of `object`, of which only the type and the metadata are read.
    pub fn locate<'a>(&self, object: &'a Value) -> Result<(Api<DynamicObject>, &'a str)> {
        let types: TypeMeta = serde_json::from_value(object.clone())?;
        let mut resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
        let client = self.client.clone();
        // kube guesses the plural by adding a suffix, but HTTPScalingComponents is a plural already.
        resource.plural = resource.plural.replace("componentses", "components");
        let api = match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        };
        Ok((api, object["metadata"]["name"].as_str().context("the object has no name")?))
    }

    /// Applies `object` on the server side. Returns the stored object, as do the other methods that write.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let (api, name) = self.locate(object)?;
        Ok(serde_json::to_value(
            api.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object)).await?,
        )?)
    }

    /// Creates `object`. Unlike applying, creating lets the API server prune unknown fields.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let created = self
            .locate(object)?
            .0
            .create(&Default::default(), &serde_json::from_value(object.clone())?)
            .await?;
        Ok(serde_json::to_value(created)?)
    }

    pub async fn get(&self, object: &Value) -> Result<Value> {
        let (api, name) = self.locate(object)?;
        Ok(serde_json::to_value(api.get(name).await?)?)
    }

    pub async fn exists(&self, object: &Value) -> Result<bool> {
        let (api, name) = self.locate(object)?;
        Ok(api.get_opt(name).await?.is_some())
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, object: &Value, patch: Value) -> Result<Value> {
        let (api, name) = self.locate(object)?;
        Ok(serde_json::to_value(api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)?)
    }

    pub async fn patch_status(&self, object: &Value, status: Value) -> Result<Value> {
        let (api, name) = self.locate(object)?;
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        Ok(serde_json::to_value(api.patch_status(name, &PatchParams::default(), &patch).await?)?)
    }

    pub async fn delete(&self, object: &Value) -> Result<()> {
        let (api, name) = self.locate(object)?;
        api.delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// Applies CRDs, and waits until their kinds are served.
    pub async fn install_crds(&self, definitions: Vec<Value>) -> Result<()> {
        for definition in &definitions {
            self.apply(definition).await?;
        }
        for definition in &definitions {
            let spec = &definition["spec"];
            let [group, version, plural] =
                [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]]
                    .map(|part| part.as_str().unwrap_or_default());
            eventually(plural, async || {
                ensure!(
                    self.raw(&format!("/apis/{group}/{version}")).await?.contains(plural),
                    "not in discovery"
                );
                self.raw(&format!("/apis/{group}/{version}/{plural}")).await
            })
            .await?;
        }
        Ok(())
    }
}
