//! Writes the ConfigMaps in which an install records its tenants' claims to hosts, ports and attached Services.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use rouse_api::records::{RECORD_LABEL, Record};

use super::{
    Failure, Outcome,
    requests::{post_params, preconditions},
};
use crate::{config::Installation, model::string_map};

pub(crate) struct RecordWrites {
    namespace: Arc<str>,
    /// The metadata has the version that the record replaces, so that a stale store overwrites nothing.
    pub(crate) records: Vec<(ObjectMeta, Record)>,
    /// The reconciler wants to run again after this long.
    pub(crate) requeue_after: Option<Duration>,
}

impl RecordWrites {
    /// Returns `None` for an install that keeps no records. `versions` is keyed by ConfigMap.
    pub(crate) fn new(
        installation: &Installation,
        versions: &BTreeMap<Arc<str>, String>,
        records: Vec<Record>,
        requeue_after: Option<Duration>,
    ) -> Option<Self> {
        let install = installation.records.as_ref()?;
        let records = records.into_iter().map(|record| {
            let name = record.name(install);
            let metadata = ObjectMeta {
                resource_version: versions.get(&*name).cloned(),
                name: Some(name),
                labels: Some(string_map(&[(RECORD_LABEL, install)])),
                ..ObjectMeta::default()
            };
            (metadata, record)
        });
        Some(Self { namespace: installation.namespace.clone(), records: records.collect(), requeue_after })
    }

    /// Stops at a record that has changed meanwhile. The watch event for that change causes a new plan.
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        let api = Api::<ConfigMap>::namespaced(client.clone(), &self.namespace);
        for (metadata, record) in self.records {
            let map = ConfigMap { metadata, data: Some(record.data()), ..ConfigMap::default() };
            let written = if record.is_empty() {
                let params = DeleteParams::default().preconditions(preconditions(&map.metadata));
                api.delete(&map.name_any(), &params).await.map(drop)
            } else if map.metadata.resource_version.is_some() {
                api.replace(&map.name_any(), &post_params(), &map).await.map(drop)
            } else {
                api.create(&post_params(), &map).await.map(drop)
            };
            match written {
                Err(kube::Error::Api(status)) if status.code == 409 => break,
                written => written.map_err(|error| Failure::Api("write a record", error))?,
            }
        }
        Ok(Outcome::requeue(self.requeue_after))
    }
}
