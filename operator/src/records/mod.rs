//! Writes what the install records about its tenants: the hosts that each has claimed, and its port.

pub(crate) mod claims;
pub(crate) mod ports;

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use rouse_api::records::{RECORD_LABEL, Record};

use crate::{FIELD_MANAGER, cache::Cache, controller::Failure};

pub(crate) struct Writes {
    namespace: Arc<str>,
    install: String,
    /// Each with the version that it replaces, so that a cache that is behind overwrites nothing.
    records: Vec<(Record, Option<String>)>,
}

impl Writes {
    fn new(cache: &Cache, records: Vec<Record>) -> Option<Self> {
        let install = cache.installation.records.clone()?;
        let with_version = |record: Record| {
            let version = cache.record_versions.get(&*record.name(&install)).cloned();
            (record, version)
        };
        let records = records.into_iter().map(with_version).collect();
        Some(Self { namespace: cache.installation.namespace.clone(), install, records })
    }

    /// Stops at a record that has changed meanwhile. That change's watch event causes a new plan.
    pub(crate) async fn carry_out(self, client: &Client) -> Result<(), Failure> {
        let api = Api::<ConfigMap>::namespaced(client.clone(), &self.namespace);
        for (record, version) in &self.records {
            match self.write(&api, record, version.clone()).await {
                Err(kube::Error::Api(status)) if status.code == 409 => break,
                written => written.map_err(|error| Failure::Api("write a record", error))?,
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        api: &Api<ConfigMap>,
        record: &Record,
        version: Option<String>,
    ) -> kube::Result<()> {
        let name = record.name(&self.install);
        if matches!(record, Record::Claims { held, .. } if held.is_empty()) {
            let unchanged = Preconditions { resource_version: version, uid: None };
            return api.delete(&name, &DeleteParams::default().preconditions(unchanged)).await.map(drop);
        }
        let exists = version.is_some();
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(RECORD_LABEL.into(), self.install.clone())].into()),
            resource_version: version,
            ..ObjectMeta::default()
        };
        let map = ConfigMap { metadata, data: Some(record.data()), ..ConfigMap::default() };
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        if exists { api.replace(&name, &params, &map).await } else { api.create(&params, &map).await }
            .map(drop)
    }
}

fn is_stored(cache: &Cache, record: &Record) -> bool {
    let install = cache.installation.records.as_ref();
    install.is_some_and(|install| cache.record_versions.contains_key(&*record.name(install)))
}
