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
    registration::{Entry, Registration, resource_of},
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

/// The generation that each was last tried at, and when.
type Tried = HashMap<ObjectKey, (Option<i64>, Instant)>;

/// Returns after shutdown.
pub(super) async fn run(relay: &Relay, client: &Client, namespace: &str) {
    let elector = Elector::new(client, namespace, &Election::standard(relay.config.lease.clone()));
    elector.while_leading(&relay.shutdown, || probe_all(relay, client)).await;
}

async fn probe_all(relay: &Relay, client: &Client) -> Infallible {
    let (mut tried, mut busy) = (Tried::new(), HashSet::new());
    let (mut probes, mut looks) = (FuturesUnordered::new(), interval(LOOK_INTERVAL));
    loop {
        let ended: Option<(ObjectKey, bool)> = tokio::select! {
            Some(ended) = probes.next() => Some(ended),
            _ = looks.tick() => None,
        };
        if let Some((key, settled)) = ended {
            busy.remove(&key);
            if !settled {
                tried.remove(&key);
            }
            continue;
        }
        let directory = relay.directory.read();
        tried.retain(|key, (generation, _)| {
            directory.get(key).is_some_and(|entry| entry.object.metadata.generation == *generation)
        });
        let last = |entry: &Entry| tried.get(&entry.key).map(|(_, at)| *at);
        let is_due = |entry: &&Entry| last(entry).is_none_or(|at| at.elapsed() >= PROBE_INTERVAL);
        let mut due: Vec<_> =
            directory.entries().filter(is_due).filter(|it| !busy.contains(&it.key)).collect();
        // So that scalers that hang cannot keep the others from their turn.
        due.sort_by_key(|entry| last(entry));
        for Entry { key, object, registration, .. } in due.into_iter().take(CONCURRENCY - probes.len()) {
            busy.insert(key.clone());
            tried.insert(key.clone(), (object.metadata.generation, Instant::now()));
            probes.push(report(relay, client, key.clone(), registration.clone().ok()));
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

/// Any answer in gRPC will do, even that it has no health service.
async fn probe(relay: &Relay, key: &ObjectKey, registration: &Arc<Registration>) -> Verdict {
    let upstream = match relay.upstreams.get(key, registration).await {
        Ok(upstream) => upstream,
        Err(fault) => return Verdict::no("BadCredentials", format!("{fault}.")),
    };
    let (address, mut health) = (&registration.address, HealthClient::new(upstream.calls.clone()));
    match timeout(relay.config.timeout, health.check(HealthCheckRequest::default())).await {
        Err(_) => Verdict::no("Unreachable", format!("{address} does not answer in time.")),
        Ok(Err(status)) if !is_grpc(&status) => {
            let fix = "Check the port, and that both sides agree on TLS and the client certificate";
            Verdict::no("Unreachable", format!("Cannot call {address}: {}. {fix}.", explain(&status)))
        }
        Ok(_) => Verdict::yes("Answered", format!("{address} answers.")),
    }
}

fn is_grpc(status: &tonic::Status) -> bool {
    status.metadata().get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
