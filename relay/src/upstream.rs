//! Keeps each registration's connections. Registrations share none, so a slow scaler cannot delay another.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::Client;
use parking_lot::Mutex;
use rouse_api::{
    ObjectKey,
    registration::{Directory, Registration},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tonic::transport::Channel;

use crate::{
    credentials::{self, Credentials, Error},
    dial::Dialler,
};

/// Credentials are read again this often, so the relay needs no right to watch Secrets.
const CREDENTIALS_TTL: Duration = Duration::from_secs(10);
const FAULT_TTL: Duration = Duration::from_secs(2);
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CALLS: usize = 512;

/// The connections to one scaler. They are replaced whenever the registration or its credentials change.
pub(crate) struct Upstream {
    pub(crate) registration: Arc<Registration>,
    pub(crate) calls: Channel,
    /// Streams have their own connection, because idle ones can use up all that a scaler allows on a connection.
    pub(crate) streams: Channel,
    pub(crate) call_permits: Semaphore,
    credentials: Credentials,
}

type Outcome = Result<Arc<Upstream>, String>;

struct CacheEntry {
    registration: Arc<Registration>,
    /// The outcome of the last load, and the time at which it expires. The lock lets only one caller load.
    cached: tokio::sync::Mutex<Option<(Outcome, Instant)>>,
}

pub(crate) struct Upstreams {
    client: Client,
    keda_namespace: String,
    entries: Mutex<HashMap<ObjectKey, Arc<CacheEntry>>>,
}

impl Upstreams {
    pub(crate) fn new(client: Client, keda_namespace: &str) -> Self {
        Self { client, keda_namespace: keda_namespace.into(), entries: Mutex::default() }
    }

    pub(crate) fn retain_registered(&self, directory: &Directory) {
        self.entries
            .lock()
            .retain(|key, _| directory.get(key).is_some_and(|entry| entry.registration.is_ok()));
    }

    pub(crate) async fn get(&self, key: &ObjectKey, registration: &Arc<Registration>) -> Outcome {
        let entry = self.entry(key, registration);
        let mut cached = entry.cached.lock().await;
        if let Some((outcome, _)) = cached.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return outcome.clone();
        }
        let before = cached.as_ref().and_then(|(outcome, _)| outcome.clone().ok());
        let loaded =
            timeout(LOAD_TIMEOUT, credentials::load(&self.client, registration, &self.keda_namespace)).await;
        let outcome = match (loaded.unwrap_or(Err(Error::Outage("no answer in time".into()))), before) {
            (Ok(credentials), Some(before)) if credentials == before.credentials => Ok(before),
            (Ok(credentials), _) => self.open(registration, credentials),
            // While the API server is away, the credentials that were read before stay in use.
            (Err(Error::Outage(_)), Some(before)) => Ok(before),
            (Err(error), _) => Err(error.to_string()),
        };
        let ttl = if outcome.is_ok() { CREDENTIALS_TTL } else { FAULT_TTL };
        *cached = Some((outcome.clone(), Instant::now() + ttl));
        outcome
    }

    fn entry(&self, key: &ObjectKey, registration: &Arc<Registration>) -> Arc<CacheEntry> {
        let mut entries = self.entries.lock();
        let current = entries.remove(key).filter(|entry| Arc::ptr_eq(&entry.registration, registration));
        let entry = current.unwrap_or_else(|| {
            Arc::new(CacheEntry { registration: registration.clone(), cached: None.into() })
        });
        entries.entry(key.clone()).or_insert(entry).clone()
    }

    fn open(&self, registration: &Arc<Registration>, credentials: Credentials) -> Outcome {
        let dialler = Dialler::new(&self.client, registration, &credentials)?;
        let calls = dialler.channel()?;
        let streams = dialler.channel()?;
        let registration = registration.clone();
        let call_permits = Semaphore::new(MAX_CALLS);
        Ok(Arc::new(Upstream { registration, calls, streams, call_permits, credentials }))
    }
}
