//! Probes each registered scaler from one elected replica, and writes the registration's `Reachable` condition.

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

use crate::{service::root_cause, state::Relay};

const MANAGER: &str = "rouse-relay";
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_secs(15);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENCY: usize = 64;

/// The generation of each registration at its last probe, and the time of that probe.
type LastProbes = HashMap<ObjectKey, (Option<i64>, Instant)>;

/// Probes whenever this replica holds the Lease, and returns after shutdown.
pub(crate) async fn run(relay: &Relay, client: &Client, namespace: &str) {
    let elector = Elector::new(client, namespace, &Election::standard(relay.config.lease.clone()));
    elector.while_leading(&relay.shutdown, || probe_all(relay, client)).await;
}

async fn probe_all(relay: &Relay, client: &Client) -> Infallible {
    let mut probed = LastProbes::new();
    let mut busy = HashSet::new();
    let mut probes = FuturesUnordered::new();
    let mut checks = interval(CHECK_INTERVAL);
    loop {
        tokio::select! {
            Some(ended) = probes.next() => {
                let (key, is_done): (ObjectKey, bool) = ended;
                busy.remove(&key);
                if !is_done {
                    probed.remove(&key);
                }
                continue;
            }
            _ = checks.tick() => {}
        }
        let directory = relay.directory.read();
        probed.retain(|key, (generation, _)| {
            directory.get(key).is_some_and(|entry| entry.object.metadata.generation == *generation)
        });
        let last = |entry: &Entry| probed.get(&entry.key).map(|(_, at)| *at);
        let is_due = |entry: &&Entry| last(entry).is_none_or(|at| at.elapsed() >= PROBE_INTERVAL);
        let mut due: Vec<_> =
            directory.entries().filter(is_due).filter(|it| !busy.contains(&it.key)).collect();
        // The longest-waiting go first, so that scalers that hang cannot keep the others from their turn.
        due.sort_by_key(|entry| last(entry));
        for Entry { key, object, registration, .. } in due.into_iter().take(CONCURRENCY - probes.len()) {
            busy.insert(key.clone());
            probed.insert(key.clone(), (object.metadata.generation, Instant::now()));
            probes.push(report(relay, client, key.clone(), registration.clone().ok()));
        }
    }
}

/// Probes one registration and writes the verdict. Returns its key, and `false` if the probe must be repeated at once
/// because the registration or its status changed meanwhile.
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
    let object = match relay.directory.read().get(&key) {
        Some(entry) if entry.registration.clone().ok() == registration => entry.object.clone(),
        _ => return (key, false),
    };
    let status = Status { manager: MANAGER, fields: json!({}), verdicts: vec![("Reachable", verdict)] };
    let needed = status.differs(&object);
    match timeout(WRITE_TIMEOUT, status.write(client, &resource_of(&key), &object)).await {
        // The write is dropped if the operator has written the status since it was read.
        Ok(Ok(written)) => return (key, written || !needed),
        Ok(Err(error)) => {
            tracing::warn!(registration = %key, cause = rouse_platform::describe(&error), "cannot write the status")
        }
        Err(_) => tracing::warn!(registration = %key, "cannot write the status in time"),
    }
    (key, true)
}

/// Calls the scaler's health service. Any gRPC answer counts as reachable, even one that says there is no such service.
async fn probe(relay: &Relay, key: &ObjectKey, registration: &Arc<Registration>) -> Verdict {
    let upstream = match relay.upstreams.get(key, registration).await {
        Ok(upstream) => upstream,
        Err(fault) => return Verdict::no("BadCredentials", format!("{fault}.")),
    };
    let address = &registration.address;
    let mut health = HealthClient::new(upstream.calls.clone());
    match timeout(relay.config.timeout, health.check(HealthCheckRequest::default())).await {
        Err(_) => Verdict::no("Unreachable", format!("{address} does not answer in time.")),
        Ok(Err(status)) if !is_grpc(&status) => {
            let fix = "Check the port, and that both sides agree on TLS and the client certificate";
            Verdict::no("Unreachable", format!("Cannot call {address}: {}. {fix}.", root_cause(&status)))
        }
        Ok(_) => Verdict::yes("Answered", format!("{address} answers.")),
    }
}

fn is_grpc(status: &tonic::Status) -> bool {
    status.metadata().get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
