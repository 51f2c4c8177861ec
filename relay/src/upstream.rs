//! Each registration's connections. Nothing is shared between two, so neither can delay the other.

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

use super::{
    credentials::{self, Credentials, Error},
    dial::Dialler,
};

/// Credentials are read again this often, which takes no right to watch Secrets.
const CREDENTIALS_TRUSTED: Duration = Duration::from_secs(10);
const FAULT_TRUSTED: Duration = Duration::from_secs(2);
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CALLS: usize = 512;

/// Replaced whenever the registration or its credentials change.
pub(super) struct Upstream {
    pub(super) registration: Arc<Registration>,
    pub(super) calls: Channel,
    /// Apart from calls, because idle streams can use up all that a scaler allows on one connection.
    pub(super) streams: Channel,
    pub(super) room: Semaphore,
    credentials: Credentials,
}

type Outcome = Result<Arc<Upstream>, String>;

struct Slot {
    registration: Arc<Registration>,
    /// With the time until which it stands.
    known: tokio::sync::Mutex<Option<(Outcome, Instant)>>,
}

pub(super) struct Upstreams {
    client: Client,
    keda_namespace: String,
    slots: Mutex<HashMap<ObjectKey, Arc<Slot>>>,
}

impl Upstreams {
    pub(super) fn new(client: Client, keda_namespace: &str) -> Self {
        Self { client, keda_namespace: keda_namespace.into(), slots: Mutex::default() }
    }

    pub(super) fn forget_all_but(&self, directory: &Directory) {
        self.slots.lock().retain(|key, _| directory.get(key).is_some_and(|entry| entry.registration.is_ok()));
    }

    pub(super) async fn get(&self, key: &ObjectKey, registration: &Arc<Registration>) -> Outcome {
        let slot = self.slot(key, registration);
        let mut known = slot.known.lock().await;
        if let Some((outcome, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return outcome.clone();
        }
        let before = known.as_ref().and_then(|(outcome, _)| outcome.clone().ok());
        let loaded =
            timeout(LOAD_TIMEOUT, credentials::load(&self.client, registration, &self.keda_namespace)).await;
        let outcome = match (loaded.unwrap_or(Err(Error::Outage("no answer in time".into()))), before) {
            (Ok(credentials), Some(before)) if credentials == before.credentials => Ok(before),
            (Ok(credentials), _) => self.open(registration, credentials),
            (Err(Error::Outage(_)), Some(before)) => Ok(before),
            (Err(error), _) => Err(error.to_string()),
        };
        let trusted = if outcome.is_ok() { CREDENTIALS_TRUSTED } else { FAULT_TRUSTED };
        *known = Some((outcome.clone(), Instant::now() + trusted));
        outcome
    }

    fn slot(&self, key: &ObjectKey, registration: &Arc<Registration>) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        let current = slots.remove(key).filter(|slot| Arc::ptr_eq(&slot.registration, registration));
        let slot = current
            .unwrap_or_else(|| Arc::new(Slot { registration: registration.clone(), known: None.into() }));
        slots.entry(key.clone()).or_insert(slot).clone()
    }

    fn open(&self, registration: &Arc<Registration>, credentials: Credentials) -> Outcome {
        let dialler = Dialler::new(&self.client, registration, &credentials)?;
        let (calls, streams) = (dialler.channel()?, dialler.channel()?);
        Ok(Arc::new(Upstream {
            registration: registration.clone(),
            calls,
            streams,
            room: Semaphore::new(MAX_CALLS),
            credentials,
        }))
    }
}
