//! Reads and writes the ConfigMaps in which each day's savings are kept.

use jiff::civil::Date;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams},
};
use rouse_diagnosis::savings::{Day, LABEL, record_name};

use crate::config::Config;

/// This field manager owns the records and the status fields, and is the source of the Events.
pub(crate) const MANAGER: &str = "rouse-scaler";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("ConfigMap {0} cannot be used, so mend it or delete it: {1}")]
    Invalid(String, String),
}

#[derive(Clone)]
pub(crate) struct Records {
    maps: Api<ConfigMap>,
    prefix: String,
}

pub(crate) struct Stored {
    /// This is `None` if nothing has been written for the date.
    pub(crate) day: Option<Day>,
    pub(crate) version: Option<String>,
}

impl Records {
    /// Returns `None` if the install counts no savings.
    pub(crate) fn new(client: &Client, config: &Config) -> Option<Self> {
        let maps = Api::namespaced(client.clone(), &config.interceptors.admin_service.namespace);
        Some(Self { maps, prefix: config.savings.as_ref()?.records.clone() })
    }

    pub(crate) async fn read(&self, date: Date) -> Result<Stored, Error> {
        let name = record_name(&self.prefix, date);
        let map = self.maps.get_opt(&name).await?.unwrap_or_default();
        let day = map.data.filter(|data| Day::is_of(date, data)).map(|data| Day::from_data(&data));
        let day = day.transpose().map_err(|cause| Error::Invalid(name, cause))?;
        Ok(Stored { day, version: map.metadata.resource_version })
    }

    /// Fails with a conflict if the record has changed since `version` was read.
    pub(crate) async fn write(&self, day: Day, version: Option<String>) -> Result<(), Error> {
        let name = record_name(&self.prefix, day.date);
        let data = day.into_data().map_err(|error| Error::Invalid(name.clone(), error.to_string()))?;
        let labels = Some([(LABEL.into(), "true".into())].into());
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels,
            resource_version: version,
            ..ObjectMeta::default()
        };
        let map = ConfigMap { metadata, data: Some(data), ..ConfigMap::default() };
        // Applying creates a record too, and unlike a plain creation it can be allowed for certain names only.
        self.maps.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(map)).await?;
        Ok(())
    }
}
