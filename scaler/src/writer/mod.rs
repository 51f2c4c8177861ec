//! Makes the writes that one elected scaler replica makes for all of them: records of wakes, chains and savings, bursts,
//! sleeps that were asked for, and scaling in KEDA's place.
//!
//! KEDA's calls depend on none of this, so a replica without the Lease or the rights gives the same answers.

mod api;
mod bursts;
mod chains;
mod clock;
mod direct;
mod savings;
mod scaled_objects;
mod sleeps;
mod wake_parts;
mod wakes;

use clock::Clock;
use direct::Direct;
use futures::future::OptionFuture;
use kube::Client;
use rouse_demand::Store;
use rouse_platform::cluster::leader::{Election, Elector};
use savings::Accountant;
use scaled_objects::ScaledObjects;
use sleeps::Sleeps;
use tokio_util::sync::CancellationToken;

use crate::config::Config;

/// Writes whenever this replica holds the Lease. Returns after `shutdown`, once the Lease has been given up.
pub(crate) async fn run(client: Client, config: &Config, store: &Store, shutdown: &CancellationToken) {
    let accountant = Accountant::new(&client, config);
    let write = async || {
        let scaled_objects = ScaledObjects::default();
        let may_scale = config.may_scale();
        let needs_objects = may_scale || accountant.is_some();
        let direct = Direct { client: &client, store, scaled_objects: &scaled_objects };
        let sleeps = Sleeps { client: &client, store, scaled_objects: &scaled_objects, may_scale };
        let count = OptionFuture::from(accountant.as_ref().map(|it| it.run(store, &scaled_objects)));
        let clock = Clock::start();
        tokio::select! {
            never = wakes::run(&client, store, config.wake_parts) => never,
            never = chains::run(&client, store) => never,
            never = scaled_objects.follow(&client, &config.interceptors.scope), if needs_objects => never,
            never = bursts::run(&client, store, &scaled_objects, clock), if config.bursts => never,
            never = direct.run_wakes(clock), if config.direct_wake => never,
            never = direct.run_growth(), if config.direct_wake => never,
            never = sleeps.run(clock) => never,
            Some(never) = count => never,
        }
    };
    let admin_service = &config.interceptors.admin_service;
    let election = Election::standard(format!("{}-scalers", admin_service.name));
    Elector::new(&client, &admin_service.namespace, &election).while_leading(shutdown, write).await;
    if let Some(accountant) = &accountant {
        accountant.flush().await;
    }
}
