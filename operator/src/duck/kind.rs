//! A ScalableKind's status.

use std::time::Duration;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use rouse_api::crd::ScalableKind;
use rouse_platform::cluster::status::{Status, Verdict};
use serde_json::json;

use super::store::is_labelled;
use crate::{
    FIELD_MANAGER,
    cache::Cache,
    controller::{Failure, Outcome},
    targets::Discovery,
};

const RECHECK: Duration = Duration::from_secs(5);
/// Its CRD or the operator's rights can go at any time.
const RECHECK_WHEN_READY: Duration = Duration::from_secs(30);

/// Only a cluster-wide operator reports, since several others may each see a part.
pub(crate) fn report<'a>(
    cache: &Cache,
    name: &str,
    client: &'a Client,
    discovery: &'a Discovery,
) -> Option<impl Future<Output = Result<Outcome, Failure>> + use<'a>> {
    let listed = cache.duck.kinds.get(name).filter(|_| cache.installation.scope.is_cluster_wide())?;
    let labelled = listed.objects.values().filter(|object| is_labelled(object)).count();
    let (object, listing, synced) = (listed.object.clone(), listed.listing.clone(), listed.synced);
    Some(async move {
        let (ready, again_in) = match listing {
            Err(fault) => (Some(Verdict::no("InvalidSpec", format!("{fault}."))), None),
            Ok(listing) => {
                let ready = readiness(client, discovery, &listing.resource, synced).await;
                let holds = ready.as_ref().is_some_and(|ready| ready.holds);
                (ready, Some(if holds { RECHECK_WHEN_READY } else { RECHECK }))
            }
        };
        if ready.is_some() {
            let fields = json!({ "labelled": labelled });
            let status = Status { manager: FIELD_MANAGER, fields, verdicts: vec![("Ready", ready)] };
            status
                .write(client, &ApiResource::erase::<ScalableKind>(&()), &object)
                .await
                .map_err(Failure::status)?;
        }
        Ok(Outcome { learned: None, again_in, failure: None })
    })
}

/// `None` while the first list is on its way.
async fn readiness(
    client: &Client,
    discovery: &Discovery,
    resource: &ApiResource,
    synced: bool,
) -> Option<Verdict> {
    let ApiResource { api_version, kind, group, plural, .. } = resource;
    let found = match discovery.kind(client, api_version, kind).await {
        Ok(found) => found.filter(|found| found.namespaced),
        Err(cause) => return Some(Verdict::no("KindNotFound", format!("Cannot look up {kind}: {cause}."))),
    };
    let Some(found) = found else {
        let message =
            format!("{api_version} has no namespaced kind {kind}. Correct that, or install its CRD.");
        return Some(Verdict::no("KindNotFound", message));
    };
    if found.resource.plural != *plural {
        return Some(Verdict::no(
            "InvalidSpec",
            format!("metadata.name: must be {}.{group}.", found.resource.plural),
        ));
    }
    let one = ListParams::default().limit(1);
    match Api::<DynamicObject>::all_with(client.clone(), resource).list_metadata(&one).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            let message = format!(
                "The operator may not list {plural}. Add {plural}.{group} to the chart's scalableKinds."
            );
            Some(Verdict::no("Forbidden", message))
        }
        _ => synced.then(|| Verdict::yes("Watching", format!("Objects of kind {kind} can be scaled."))),
    }
}
