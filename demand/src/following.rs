//! Keeps the state current with the routes and the interceptors.

use std::time::Duration;

use futures::future::OptionFuture;
use rouse_platform::source::{Change, Feed};

use crate::{interceptors::Interceptors, state::State};

/// How long a starting scaler waits to hear from every interceptor before it answers without them.
const WARM_UP: Duration = Duration::from_secs(2);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub async fn follow(mut feed: Feed<Change>, mut interceptors: Interceptors, state: &State) -> ! {
    let mut upkeep = tokio::time::interval(UPKEEP_INTERVAL);
    let mut warm_up_end = None;
    while !state.warm.is_cancelled() {
        tokio::select! {
            changes = feed.next() => apply(changes, &mut interceptors, state),
            () = interceptors.heard_from_all(), if feed.is_synced() => state.warm.cancel(),
            Some(()) = OptionFuture::from(warm_up_end.map(tokio::time::sleep_until)) => {
                state.warm.cancel();
            }
        }
        if feed.is_synced() {
            warm_up_end.get_or_insert_with(|| tokio::time::Instant::now() + WARM_UP);
        }
    }
    loop {
        tokio::select! {
            changes = feed.next() => apply(changes, &mut interceptors, state),
            never = interceptors.supervise() => match never {},
            _ = upkeep.tick() => {
                state.expire();
                interceptors.update_metrics();
            }
        }
    }
}

fn apply(changes: Vec<Change>, interceptors: &mut Interceptors, state: &State) {
    for change in changes {
        match change {
            Change::Route(kind, key, route, observed) => state.set_route(kind, &key, route, observed),
            Change::Endpoints(slice, endpoints) => interceptors.set_endpoints(slice, endpoints),
            Change::Service(..)
            | Change::Bodies(..)
            | Change::HostOwnership(_)
            | Change::Record(_)
            | Change::ExclusiveFleet(..) => {}
        }
    }
    interceptors.relink();
}
