//! Looks up a kind and the schema of its `/scale` in the API server, and caches the answer briefly.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps,
};
use kube::{
    Api, Client,
    api::ApiResource,
    core::GroupVersion,
    discovery::{Scope, pinned_kind},
    error::DiscoveryError,
};
use rouse_api::is_dns_name;
use rouse_diagnosis::rules::workload::{OtherReplicas, ScaleSchema};
use tokio::{
    sync::{Mutex, OnceCell},
    time::{Instant, timeout},
};

use crate::model::duck::FieldPath;

/// An answer is cached this long, so that thousands of workloads of one kind share a lookup.
const TIME_TO_LIVE: Duration = Duration::from_secs(3);
/// An aggregated API that hangs must not hold up the other reconcilers.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct DiscoveredKind {
    pub(crate) resource: ApiResource,
    pub(crate) has_scale: bool,
    /// The schema is known only for a CRD that the operator may read.
    pub(crate) schema: Option<ScaleSchema>,
}

type Found = Result<Option<Arc<DiscoveredKind>>, String>;
type Slot = Arc<OnceCell<Found>>;

#[derive(Default)]
pub(crate) struct Discovery(Mutex<HashMap<[String; 2], (Instant, Slot)>>);

impl Discovery {
    /// Returns `Ok(None)` if there is no such namespaced kind. Concurrent callers share one request.
    pub(crate) async fn kind(&self, client: &Client, api_version: &str, kind: &str) -> Found {
        let slot = {
            let mut slots = self.0.lock().await;
            slots.retain(|_, (asked, _)| asked.elapsed() < TIME_TO_LIVE);
            let entry = slots.entry([api_version.into(), kind.into()]);
            entry.or_insert_with(|| (Instant::now(), Slot::default())).1.clone()
        };
        let fetch = async || match timeout(TIMEOUT, look_up(client, api_version, kind)).await {
            Ok(found) => {
                found.map(|kind| kind.map(Arc::new)).map_err(|error| rouse_platform::describe(&error))
            }
            Err(_) => Err(format!("{api_version} does not answer in time")),
        };
        slot.get_or_init(fetch).await.clone()
    }
}

async fn look_up(client: &Client, api_version: &str, kind: &str) -> kube::Result<Option<DiscoveredKind>> {
    // A user wrote `api_version`, and it is about to become part of a path.
    let version = api_version.parse::<GroupVersion>().ok();
    let Some(version) = version.filter(|_| api_version.splitn(2, '/').all(is_dns_name)) else {
        return Ok(None);
    };
    let (resource, capabilities) = match pinned_kind(client, &version.with_kind(kind)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => return Ok(None),
        Ok((_, capabilities)) if capabilities.scope != Scope::Namespaced => return Ok(None),
        found => found?,
    };
    let has_scale = capabilities.subresources.iter().any(|(subresource, _)| subresource.plural == "scale");
    // A CRD's group always has a dot.
    let schema =
        if has_scale && resource.group.contains('.') { scale_schema(client, &resource).await? } else { None };
    Ok(Some(DiscoveredKind { resource, has_scale, schema }))
}

async fn scale_schema(client: &Client, resource: &ApiResource) -> kube::Result<Option<ScaleSchema>> {
    let name = format!("{}.{}", resource.plural, resource.group);
    let definition = match Api::<CustomResourceDefinition>::all(client.clone()).get(&name).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return Ok(None),
        definition => definition?,
    };
    let version = definition.spec.versions.into_iter().find(|version| version.name == resource.version);
    Ok(version.and_then(|version| {
        let scale = version.subresources?.scale?;
        let root = version.schema.and_then(|schema| schema.open_api_v3_schema);
        let is_elsewhere = scale.spec_replicas_path != ".spec.replicas";
        Some(ScaleSchema {
            minimum: root.as_ref().and_then(|root| minimum(root, &scale.spec_replicas_path)).unwrap_or(0.0),
            other_replicas: root.filter(|_| is_elsewhere).and_then(other_replicas),
            replicas_path: scale.spec_replicas_path,
            selector_path: scale.label_selector_path,
        })
    }))
}

fn minimum(root: &JSONSchemaProps, path: &str) -> Option<f64> {
    let path = FieldPath::parse("", path).ok()?;
    let field = path.names().try_fold(root, |parent, name| parent.properties.as_ref()?.get(name))?;
    Some(field.minimum? + f64::from(field.exclusive_minimum == Some(true)))
}

fn other_replicas(root: JSONSchemaProps) -> Option<OtherReplicas> {
    let spec = root.properties?.remove("spec")?;
    let field =
        spec.properties?.remove("replicas").filter(|field| field.type_.as_deref() == Some("integer"))?;
    let is_required = spec.required.is_some_and(|names| names.iter().any(|name| name == "replicas"));
    let is_always_set = is_required || field.default.is_some();
    Some(if is_always_set { OtherReplicas::AlwaysSet } else { OtherReplicas::Optional })
}
