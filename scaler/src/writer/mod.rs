//! What one scaler replica writes to the cluster for all of them: records of wakes, bursts, and scaling in
//! KEDA's place.
//!
//! KEDA's calls depend on none of this, so a replica without the Lease or the rights answers the same.

mod bursts;
mod direct_growth;
mod direct_scale;
mod direct_wakes;
mod scaled_objects;
mod wakes;

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use rouse_api::{ObjectKey, route::RouteKind};
use rouse_platform::cluster::leader::{Election, Elector};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::Config;
use rouse_demand::state::State;

/// Owns the status fields, and is the source of the Events.
const MANAGER: &str = "rouse-scaler";
/// The HPA does not grow a workload whose demand is within this factor of its replicas.
const HPA_TOLERANCE: f64 = 1.1;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
}

/// Returns after `shutdown`, once the Lease has been given up.
pub(crate) async fn run(client: Client, config: Config, state: Arc<State>, shutdown: CancellationToken) {
    let election = Election::standard(format!("{}-scalers", config.interceptors.admin_service.name));
    let write = async || {
        let scaled_objects = scaled_objects::ScaledObjects::default();
        let is_needed = config.bursts || config.direct_wake;
        let follow = is_needed.then(|| scaled_objects.follow(&client, &config.interceptors.scope));
        let bursts = config.bursts.then(|| bursts::run(&client, &state, &scaled_objects));
        let direct_wakes = config.direct_wake.then(|| direct_wakes::run(&client, &state, &scaled_objects));
        let direct_growth = config.direct_wake.then(|| direct_growth::run(&client, &state, &scaled_objects));
        tokio::select! {
            never = wakes::run(&client, &state) => never,
            Some(never) = OptionFuture::from(follow) => never,
            Some(never) = OptionFuture::from(bursts) => never,
            Some(never) = OptionFuture::from(direct_wakes) => never,
            Some(never) = OptionFuture::from(direct_growth) => never,
        }
    };
    Elector::new(&client, &config.interceptors.admin_service.namespace, &election)
        .while_leading(&shutdown, write)
        .await;
}

fn routes(client: &Client, kind: RouteKind, key: &ObjectKey) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), &key.namespace, &kind.resource())
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

async fn patch_status(routes: &Api<DynamicObject>, name: &str, status: Value) -> kube::Result<DynamicObject> {
    routes.patch_status(name, &params(), &Patch::Merge(json!({ "status": status }))).await
}
