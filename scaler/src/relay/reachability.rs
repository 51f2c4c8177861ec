//! One replica tries each registered scaler, and writes the `Reachable` condition.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use rouse_api::{
    ObjectKey,
    registration::{Registration, resource_of},
};
use rouse_platform::cluster::{
    leader::{Election, Elector},
    status::{Status, Verdict},
};
use serde_json::json;
use tokio::time::{Instant, interval, timeout};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{Relay, service::explain};

const MANAGER: &str = "rouse-relay";
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_secs(15);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 64;

/// Returns after shutdown.
pub(super) async fn run(relay: &Relay, client: &Client, namespace: &str) {
    let elector = Elector::new(client, namespace, &Election::standard(relay.config.lease.clone()));
    elector.while_leading(&relay.shutdown, || probe_all(relay, client)).await;
}

async fn probe_all(relay: &Relay, client: &Client) -> Infallible {
    // The generation that each was last tried at, and when.
    let mut tried = HashMap::<ObjectKey, (Option<i64>, Instant)>::new();
    let (mut probes, mut busy, mut looks) =
        (FuturesUnordered::new(), HashSet::new(), interval(LOOK_INTERVAL));
    loop {
        tokio::select! {
                   Some(ended) = probes.next() => {
        let (key, settled): (_, bool) = ended;
                       busy.remove(&key);
                       if !settled {
                           tried.remove(&key);
                       }
                   }
                   _ = looks.tick() => {
                       let directory = relay.directory.read();
                       tried.retain(|key, (generation, at)| {
                           at.elapsed() < PROBE_INTERVAL && directory.get(key).is_some_and(|entry| entry.object.metadata.generation == *generation)
                       });
                       for entry in directory.entries() {
                           if probes.len() < CONCURRENCY && !tried.contains_key(&entry.key) && busy.insert(entry.key.clone()) {
                               tried.insert(entry.key.clone(), (entry.object.metadata.generation, Instant::now()));
                               probes.push(report(relay, client, entry.key.clone(), entry.registration.clone().ok()));
                           }
                       }
                   }
               }
    }
}

/// Returns the key, and whether the verdict need not be sought again at once.
async fn report(
    relay: &Relay,
    client: &Client,
    key: ObjectKey,
    registration: Option<Arc<Registration>>,
) -> (ObjectKey, bool) {
    let verdict = match &registration {
        Some(registration) => Some(probe(relay, &key, registration).await),
        None => None,
    };
    let current = relay
        .directory
        .read()
        .get(&key)
        .filter(|entry| entry.registration.clone().ok() == registration)
        .map(|entry| entry.object.clone());
    let Some(object) = current else { return (key, false) };
    let status = Status { manager: MANAGER, fields: json!({}), verdicts: vec![("Reachable", verdict)] };
    let needed = status.differs(&object);
    match timeout(WRITE_TIMEOUT, status.write(client, &resource_of(&key), &object)).await {
        // A write can lose to the operator's.
        Ok(Ok(written)) => return (key, written || !needed),
        Ok(Err(error)) => {
            tracing::warn!(registration = %key, cause = rouse_platform::describe(&error), "cannot write the status")
        }
        Err(_) => tracing::warn!(registration = %key, "cannot write the status in time"),
    }
    (key, true)
}

/// Any answer will do, even that it has no health service. Only a failure to get one has a source.
async fn probe(relay: &Relay, key: &ObjectKey, registration: &Arc<Registration>) -> Verdict {
    let upstream = match relay.upstreams.get(key, registration).await {
        Ok(upstream) => upstream,
        Err(fault) => return Verdict::no("BadCredentials", format!("{fault}.")),
    };
    let (address, mut health) = (&registration.address, HealthClient::new(upstream.calls.clone()));
    match timeout(relay.config.timeout, health.check(HealthCheckRequest::default())).await {
        Err(_) => Verdict::no("Unreachable", format!("{address} does not answer in time.")),
        Ok(Err(status)) if std::error::Error::source(&status).is_some() => {
            Verdict::no("Unreachable", format!("Cannot call {address}: {}.", explain(&status)))
        }
        Ok(_) => Verdict::yes("Answered", format!("{address} answers.")),
    }
}
