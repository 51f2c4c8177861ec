//! Polls the sources that HPAs and triggers name, for as long as their values are asked for.
//!
//! Each source has a task of its own, and a request is answered from the last sample. So a slow source holds up neither
//! another source nor the HPA controller's few workers.

mod config;
mod destinations;
mod fetch;
mod pods;
mod poll;
mod promql;
mod tenant;

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

pub(crate) use config::Config;
use fetch::{Call, Reply, join_url, within};
use http::Uri;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use poll::{Outcome, Poll};
use rouse_api::{ObjectKey, scaled_object::WorkloadRef};
use rouse_demand::Store;
use rouse_platform::tls;
use tenant::{Context, Tenant};
pub(crate) use tenant::{Sample, Values};
use tokio::time::Instant;

use crate::{
    hpa::{Collector, LONGEST_TIMEOUT, Source},
    route_metrics,
};

const MAX_POLLS_PER_NAMESPACE: usize = 256;
const SCALE_TIMEOUT: Duration = Duration::from_secs(5);
/// A poll ends when its value has not been asked for in this time.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

/// The object that configures a collector.
#[derive(Clone, PartialEq)]
pub(crate) enum Owner {
    Hpa(ObjectKey),
    ScaledObject(ObjectKey),
}

struct OwnedPoll {
    owner: Owner,
    last_used: Instant,
    poll: Arc<Poll>,
}

struct Namespace {
    tenant: Arc<Tenant>,
    polls: Vec<OwnedPoll>,
}

pub(crate) struct Collectors {
    context: Arc<Context>,
    store: Arc<Store>,
    namespaces: Mutex<HashMap<Arc<str>, Namespace>>,
}

impl Collectors {
    pub(crate) fn new(config: Config, client: Client, store: Arc<Store>) -> Result<Self, tls::Error> {
        let context = Arc::new(Context { client, tls: fetch::load_tls(&config)?, config });
        Ok(Self { context, store, namespaces: Mutex::default() })
    }

    /// Fails if the source names a Prometheus server that the admin has not configured.
    pub(crate) fn check(&self, source: &Source) -> Result<(), String> {
        match source {
            Source::Prometheus { server, .. } => self.context.config.server(server).map(drop),
            _ => Ok(()),
        }
    }

    /// Returns a collector's one value, which for pods is their sum, and the time at which it was taken.
    pub(crate) async fn total(
        &self,
        owner: &Owner,
        collector: &Collector,
    ) -> Result<(Timestamp, f64), String> {
        let (Owner::Hpa(key) | Owner::ScaledObject(key)) = owner;
        let sample = match collector {
            Collector::HostRate { hostnames, share } => {
                let rate =
                    self.store.read(|view| route_metrics::host_rate(view, &key.namespace, hostnames))?;
                return Ok((Timestamp::now(), rate * share));
            }
            Collector::Polled { source, interval } => self.sample(owner, source, *interval).await?,
        };
        match &sample.values {
            Values::One(value) => Ok((sample.time, *value)),
            // A pod that could not be read would count as zero in a sum.
            Values::Pods { fault: Some(fault), .. } => Err(fault.clone()),
            Values::Pods { pods, selector, .. } if pods.is_empty() => {
                Err(format!("{selector} selects no ready pod"))
            }
            Values::Pods { pods, .. } => Ok((sample.time, pods.iter().map(|(_, value)| value).sum())),
        }
    }

    /// Returns the source's latest sample, and starts to poll the source if this owner has not asked for it before.
    pub(crate) async fn sample(&self, owner: &Owner, source: &Source, interval: Duration) -> Outcome {
        let (Owner::Hpa(key) | Owner::ScaledObject(key)) = owner;
        let poll = self.in_namespace(&key.namespace, |Namespace { tenant, polls }| {
            let mut own = polls.iter_mut().filter(|it| it.owner == *owner);
            if let Some(known) = own.find(|it| it.poll.source == *source && it.poll.interval == interval) {
                known.last_used = Instant::now();
                return Ok(known.poll.clone());
            }
            if polls.len() >= MAX_POLLS_PER_NAMESPACE {
                return Err(format!(
                    "a namespace can have no more than {MAX_POLLS_PER_NAMESPACE} collectors"
                ));
            }
            let poll = Arc::new(Poll::start(tenant.clone(), source, interval));
            polls.push(OwnedPoll { owner: owner.clone(), last_used: Instant::now(), poll: poll.clone() });
            Ok(poll)
        })?;
        poll.latest().await
    }

    /// Makes a GET request to a server that the admin has configured, within the limits of `namespace`.
    pub(crate) async fn get(
        &self,
        namespace: &str,
        base: &Uri,
        path: &str,
        token_file: &Path,
    ) -> Result<Reply, String> {
        let tenant = self.in_namespace(namespace, |it| it.tenant.clone());
        let url = &join_url(base, path)?;
        let get = async {
            let addresses = destinations::resolve(url).await?;
            let call =
                Call { url, addresses, token_file: Some(token_file), connect_timeout: LONGEST_TIMEOUT };
            tenant.get(call).await
        };
        within(LONGEST_TIMEOUT, get).await
    }

    /// Reads a workload's replicas. They are never cached, because the HPA multiplies by the replicas that it sees now.
    pub(crate) async fn replicas(&self, namespace: &str, workload: &WorkloadRef) -> Result<f64, String> {
        match within(SCALE_TIMEOUT, pods::scale_of(&self.context.client, namespace, workload)).await {
            Ok(scale) if scale.replicas > 0 => Ok(scale.replicas.into()),
            Ok(_) => Err("there are no replicas to divide by".into()),
            Err(cause) => Err(format!("cannot count the replicas of {}: {cause}", workload.name)),
        }
    }

    pub(crate) fn stop_polls_of(&self, hpa: &ObjectKey) {
        if let Some(namespace) = self.namespaces.lock().get_mut(&hpa.namespace) {
            namespace.polls.retain(|poll| !matches!(&poll.owner, Owner::Hpa(key) if key == hpa));
        }
    }

    pub(crate) fn stop_idle_polls(&self) {
        self.namespaces.lock().retain(|_, namespace| {
            namespace.polls.retain(|poll| poll.last_used.elapsed() < IDLE_LIMIT);
            !namespace.polls.is_empty()
        });
    }

    fn in_namespace<T>(&self, name: &str, work: impl FnOnce(&mut Namespace) -> T) -> T {
        let new = || Namespace { tenant: Tenant::new(self.context.clone(), name.into()), polls: Vec::new() };
        work(self.namespaces.lock().entry(name.into()).or_insert_with(new))
    }
}
