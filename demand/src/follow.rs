//! Keeps the store up to date with the routes and the interceptors.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use rouse_platform::{
    source::{Change, Feed},
    tls::mutual::Mutual,
};
use tokio::time::{Instant, interval, sleep_until};

use crate::{config::Config, interceptors::Interceptors, store::Store};

/// A starting process waits this long to hear from every interceptor, and then answers without the rest.
const WARM_UP: Duration = Duration::from_secs(2);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Applies the changes in `feed` to `store`, and listens to each interceptor that the feed lists.
pub async fn follow(
    store: Arc<Store>,
    mut feed: Feed<Change>,
    config: Config,
    mutual: Option<Arc<Mutual>>,
) -> ! {
    let mut interceptors = Interceptors::new(config, mutual, store.clone());
    let mut warm_up_end = None;
    while !store.is_warm() {
        tokio::select! {
            changes = feed.next() => apply(changes, &mut interceptors, &store),
            () = interceptors.heard_from_all(), if feed.is_synced() => store.set_warm(),
            Some(()) = OptionFuture::from(warm_up_end.map(sleep_until)) => store.set_warm(),
        }
        if feed.is_synced() {
            warm_up_end.get_or_insert_with(|| Instant::now() + WARM_UP);
        }
    }
    let mut upkeep = interval(UPKEEP_INTERVAL);
    loop {
        tokio::select! {
            changes = feed.next() => apply(changes, &mut interceptors, &store),
            // A panic in a link's task ends the process, since that interceptor would otherwise never be heard again.
            never = rouse_platform::first_panic(&mut interceptors.tasks) => match never {},
            _ = upkeep.tick() => {
                store.expire();
                interceptors.update_metrics();
            }
        }
    }
}

fn apply(changes: Vec<Change>, interceptors: &mut Interceptors, store: &Store) {
    for change in changes {
        match change {
            Change::Route(kind, key, route, observed) => store.set_route(kind, &key, route, observed),
            Change::Endpoints(slice, endpoints) => interceptors.set_endpoints(slice, endpoints),
            _ => {}
        }
    }
    interceptors.update_links();
}
