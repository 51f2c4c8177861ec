//! Polls the sources that HPAs and triggers name, for as long as their values are asked for.
//!
//! Each has a task of its own, and a question is answered from its last sample. So a slow source
//! holds up neither another nor the HPA controller's few workers.

mod config;
mod destinations;
mod fetch;
mod pods;
mod promql;
mod sources;

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use crate::hpa::{LONGEST_TIMEOUT, Labels, Source};
pub(crate) use config::{Config, Url};
use fetch::{Fetcher, Reply};
use http::Uri;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use rouse_api::{ObjectKey, scaled_object::WorkloadRef};
use rouse_platform::tls;
use sources::{Context, Tenant};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

const MAX_POLLS_PER_NAMESPACE: usize = 256;
const STALE_AFTER_INTERVALS: u32 = 3;
/// From the start of a poll, and not for each question.
const FIRST_SAMPLE_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const SCALE_TIMEOUT: Duration = Duration::from_secs(5);
const UNASKED_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq)]
pub(crate) enum Owner {
    Hpa(ObjectKey),
    ScaledObject(ObjectKey),
}

pub(crate) struct Sample {
    pub(crate) time: Timestamp,
    pub(crate) values: Values,
}

pub(crate) enum Values {
    One(f64),
    /// `fault` is why one of the pods is missing.
    Pods {
        selector: String,
        pods: Vec<PodValue>,
        fault: Option<String>,
    },
}

pub(crate) struct PodValue {
    pub(crate) name: String,
    pub(crate) labels: Labels,
    pub(crate) value: f64,
}

type Outcome = Result<Arc<Sample>, String>;

struct Poll {
    owner: Owner,
    source: Source,
    interval: Duration,
    started: Instant,
    asked: Instant,
    latest: Latest,
    _task: AbortOnDropHandle<()>,
}

struct Namespace {
    tenant: Arc<Tenant>,
    polls: Vec<Poll>,
}

pub(crate) struct Collectors {
    context: Arc<Context>,
    namespaces: Mutex<HashMap<Arc<str>, Namespace>>,
}

impl Collectors {
    pub(crate) fn new(config: Config, client: Client) -> Result<Self, tls::Error> {
        let context = Arc::new(Context { client, fetcher: Fetcher::new(&config)?, config });
        Ok(Self { context, namespaces: Mutex::default() })
    }

    /// Whether the admin's settings have what it needs.
    pub(crate) fn check(&self, source: &Source) -> Result<(), String> {
        match source {
            Source::Prometheus { server, .. } => self.context.config.server(server).map(drop),
            _ => Ok(()),
        }
    }

    /// The latest outcome stands: an earlier value never covers for a failure.
    pub(crate) async fn sample(&self, owner: &Owner, source: &Source, interval: Duration) -> Outcome {
        let (started, mut latest) = self.follow(owner, source, interval)?;
        let _ = timeout_at(started + FIRST_SAMPLE_WAIT, latest.wait_for(Option::is_some)).await;
        let (at, outcome) = latest.borrow().clone().ok_or("the source has not answered yet")?;
        match at.elapsed() {
            age if outcome.is_ok() && age > interval * STALE_AFTER_INTERVALS => {
                Err(format!("the last value is stale: the source has not answered for {} s", age.as_secs()))
            }
            _ => outcome,
        }
    }

    /// A GET to a server of the admin's, within this namespace's share.
    pub(crate) async fn get(
        &self,
        namespace: &str,
        base: &Uri,
        path: &str,
        token_file: &Path,
    ) -> Result<Reply, String> {
        let (tenant, url) = (self.in_namespace(namespace, |it| it.tenant.clone()), below(base, path)?);
        let get = async {
            tenant.get(&url, destinations::of_an_admin(&url).await?, Some(token_file), LONGEST_TIMEOUT).await
        };
        sources::within(LONGEST_TIMEOUT, get).await
    }

    /// Read for each question, since an HPA multiplies by the replicas that it sees itself.
    pub(crate) async fn replicas(&self, namespace: &str, workload: &WorkloadRef) -> Result<f64, String> {
        match sources::within(SCALE_TIMEOUT, pods::scale_of(&self.context.client, namespace, workload)).await
        {
            Ok(scale) if scale.replicas > 0 => Ok(scale.replicas.into()),
            Ok(_) => Err("there are no replicas to divide by".into()),
            Err(cause) => Err(format!("cannot count the replicas of {}: {cause}", workload.name)),
        }
    }

    pub(crate) fn forget(&self, hpa: &ObjectKey) {
        if let Some(namespace) = self.namespaces.lock().get_mut(&hpa.namespace) {
            namespace.polls.retain(|poll| !matches!(&poll.owner, Owner::Hpa(key) if key == hpa));
        }
    }

    /// Ends the polls that nobody asks about.
    pub(crate) fn sweep(&self) {
        self.namespaces.lock().retain(|_, namespace| {
            namespace.polls.retain(|poll| poll.asked.elapsed() < UNASKED_LIMIT);
            !namespace.polls.is_empty()
        });
    }

    fn in_namespace<T>(&self, name: &str, work: impl FnOnce(&mut Namespace) -> T) -> T {
        let new = || Namespace {
            tenant: Arc::new(Tenant::new(self.context.clone(), name.into())),
            polls: Vec::new(),
        };
        work(self.namespaces.lock().entry(name.into()).or_insert_with(new))
    }

    fn follow(
        &self,
        owner: &Owner,
        source: &Source,
        interval: Duration,
    ) -> Result<(Instant, Latest), String> {
        let (Owner::Hpa(key) | Owner::ScaledObject(key)) = owner;
        self.in_namespace(&key.namespace, |Namespace { tenant, polls }| {
            let known = polls
                .iter()
                .position(|it| it.owner == *owner && it.source == *source && it.interval == interval);
            if known.is_none() && polls.len() >= MAX_POLLS_PER_NAMESPACE {
                return Err(format!(
                    "a namespace can have no more than {MAX_POLLS_PER_NAMESPACE} collectors"
                ));
            }
            let index = known.unwrap_or(polls.len());
            polls.extend(known.is_none().then(|| Poll::start(tenant.clone(), owner, source, interval)));
            polls[index].asked = Instant::now();
            Ok((polls[index].started, polls[index].latest.clone()))
        })
    }
}

type Latest = watch::Receiver<Option<(Instant, Outcome)>>;

impl Poll {
    fn start(tenant: Arc<Tenant>, owner: &Owner, source: &Source, interval: Duration) -> Self {
        let ((sender, latest), polled, now) = (watch::channel(None), source.clone(), Instant::now());
        let task = tokio::spawn(async move {
            let mut retry = FIRST_RETRY;
            loop {
                let (started, time) = (Instant::now(), Timestamp::now());
                let outcome = tenant.collect(&polled, interval).await;
                let is_empty =
                    |values: &Values| matches!(values, Values::Pods { pods, .. } if pods.is_empty());
                // An app and its HPA often come together, and the first poll is then too early.
                let failed = outcome.as_ref().map_or(true, is_empty);
                let pause = if failed { retry.min(interval) } else { interval };
                retry = if failed { pause * 2 } else { FIRST_RETRY };
                sender.send_replace(Some((
                    Instant::now(),
                    outcome.map(|values| Arc::new(Sample { time, values })),
                )));
                sleep_until(started + pause).await;
            }
        });
        let (owner, source, _task) = (owner.clone(), source.clone(), AbortOnDropHandle::new(task));
        Self { owner, source, interval, started: now, asked: now, latest, _task }
    }
}

/// A server may be under a path of its own.
fn below(base: &Uri, path: &str) -> Result<Uri, String> {
    let path = format!("{}{path}", base.path().trim_end_matches('/'));
    http::uri::Builder::from(base.clone())
        .path_and_query(path)
        .build()
        .map_err(|error| format!("the URL is not valid: {error}"))
}
