//! Says in a ScalableKind's status whether the kind can be watched, and how many objects are labelled.

use std::{sync::Arc, time::Duration};

use kube::{
    Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use rouse_api::crd::ScalableKind;
use rouse_platform::cluster::status::Verdict;
use serde_json::json;

use crate::{
    model::{
        Change, Key,
        duck::{Listing, is_labelled},
    },
    store::{Discovery, Store},
    write::{self, Failure, Outcome},
};

const RECHECK: Duration = Duration::from_secs(5);
/// A ready kind is checked too, because its CRD or the operator's rights can be removed at any time.
const RECHECK_WHEN_READY: Duration = Duration::from_secs(30);

pub(crate) fn concerns(change: &Change, store: &Store) -> Vec<Key> {
    match change {
        Change::ScalableKind(kind) | Change::Relabelled { kind, .. } => vec![Key::ScalableKind(kind.clone())],
        Change::Resync => store.duck.kinds.keys().cloned().map(Key::ScalableKind).collect(),
        _ => Vec::new(),
    }
}

pub(crate) struct Plan {
    object: DynamicObject,
    listing: Result<Arc<Listing>, String>,
    is_synced: bool,
    labelled: usize,
}

/// Only a cluster-wide operator writes the status, since other operators each see only some objects.
pub(crate) fn plan(store: &Store, name: &str) -> Option<Plan> {
    let listed = store.duck.kinds.get(name).filter(|_| store.installation.scope.is_cluster_wide())?;
    Some(Plan {
        object: listed.scalable_kind.clone(),
        listing: listed.listing.clone(),
        is_synced: listed.is_synced,
        labelled: listed.objects.values().filter(|object| is_labelled(object)).count(),
    })
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client, discovery: &Discovery) -> Result<Outcome, Failure> {
        let ready = match &self.listing {
            Err(fault) => Some(Verdict::no("InvalidSpec", format!("{fault}."))),
            Ok(listing) => obstacle(client, discovery, &listing.resource).await.or_else(|| {
                let message = format!("Objects of kind {} can be scaled.", listing.resource.kind);
                self.is_synced.then(|| Verdict::yes("Watching", message))
            }),
        };
        let recheck =
            if ready.as_ref().is_some_and(|ready| ready.holds) { RECHECK_WHEN_READY } else { RECHECK };
        if let Some(ready) = ready {
            let resource = ApiResource::erase::<ScalableKind>(&());
            write::set_ready(client, &resource, &self.object, json!({"labelled": self.labelled}), ready)
                .await?;
        }
        Ok(Outcome::requeue(self.listing.is_ok().then_some(recheck)))
    }
}

/// Returns why the operator cannot watch the kind.
async fn obstacle(client: &Client, discovery: &Discovery, resource: &ApiResource) -> Option<Verdict> {
    let ApiResource { api_version, kind, group, plural, .. } = resource;
    let found = match discovery.kind(client, api_version, kind).await {
        Ok(Some(found)) => found,
        Ok(None) => {
            let message =
                format!("{api_version} has no namespaced kind {kind}. Correct that, or install its CRD.");
            return Some(Verdict::no("KindNotFound", message));
        }
        Err(cause) => return Some(Verdict::no("KindNotFound", format!("Cannot look up {kind}: {cause}."))),
    };
    if found.resource.plural != *plural {
        let message = format!("metadata.name: must be {}.{group}.", found.resource.plural);
        return Some(Verdict::no("InvalidSpec", message));
    }
    let one = ListParams::default().limit(1);
    match write::api(client, resource, "").list_metadata(&one).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            let message = format!(
                "The operator may not list {plural}. Add {plural}.{group} to the chart's scalableKinds."
            );
            Some(Verdict::no("Forbidden", message))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
