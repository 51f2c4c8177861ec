//! Takes one sample from a source, on behalf of one namespace.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use crate::hpa::{Json, LONGEST_TIMEOUT, Server, Source};
use futures::{StreamExt, stream};
use http::{StatusCode, Uri};
use kube::Client;
use serde_json::Value;
use tokio::{
    sync::{Mutex, Semaphore},
    task::spawn_blocking,
    time::{Instant, timeout},
};

use super::{
    Config, PodValue, Values, destinations,
    fetch::{Call, Fetcher, Reply},
    pods,
};

const LARGE_REPLIES_AT_ONCE: usize = 8;
const PODS_AT_ONCE: usize = 16;
const MAX_QUOTED_CHARS: usize = 300;

pub(super) struct Context {
    pub(super) client: Client,
    pub(super) fetcher: Fetcher,
    pub(super) config: Config,
}

/// A namespace, and its share of memory and of CPU.
pub(super) struct Tenant {
    context: Arc<Context>,
    namespace: Arc<str>,
    room: Arc<Semaphore>,
    parsing: Arc<Mutex<()>>,
}

impl Config {
    /// The admin's server that this means, or `None` for one of a tenant's choice.
    pub(super) fn server(&self, server: &Server) -> Result<Option<&Uri>, String> {
        let default = self.prometheus.as_ref().map(|url| &url.0);
        match server {
            Server::Default => default.map(Some).ok_or_else(|| {
                "no Prometheus is configured. Have an admin set metricsApi.prometheus.url in the chart".into()
            }),
            Server::Alias(name) => self.aliases.iter().find(|it| it.name == *name).map(|it| Some(&it.url.0)).ok_or_else(|| {
                format!("no server has the alias {name:?}. Have an admin add it to metricsApi.prometheus.aliases")
            }),
            Server::Url(url) => Ok(self.aliases.iter().map(|it| &it.url.0).chain(default).find(|known| *known == url)),
        }
    }
}

impl Tenant {
    pub(super) fn new(context: Arc<Context>, namespace: Arc<str>) -> Self {
        Self {
            context,
            namespace,
            room: Arc::new(Semaphore::new(LARGE_REPLIES_AT_ONCE)),
            parsing: Arc::default(),
        }
    }

    pub(super) async fn collect(&self, source: &Source, interval: Duration) -> Result<Values, String> {
        match source {
            Source::Prometheus { query, server } => {
                within(LONGEST_TIMEOUT, self.query(query, server)).await.map(Values::One)
            }
            Source::Endpoint { url, json } => {
                let read = async { self.extract(url, self.confine(url).await?, json).await };
                within(json.request_timeout, read).await.map(Values::One)
            }
            Source::Pods { pods, https, port, path, min_ready_age, json } => {
                let ready = pods::ready(&self.context.client, &self.namespace, pods, *min_ready_age);
                let (selector, ready) = within(LONGEST_TIMEOUT, ready).await?;
                // A pod that hangs must not make the others' values stale.
                let (started, patience) = (Instant::now(), json.request_timeout.min(interval));
                let scheme = if *https { "https" } else { "http" };
                let reads = stream::iter(ready).map(|pod| async move {
                    let address = SocketAddr::new(pod.ip, *port);
                    let url =
                        format!("{scheme}://{address}{path}").parse().map_err(|_| "the path is not valid")?;
                    let patience = patience.min((interval * 2).saturating_sub(started.elapsed()));
                    match within(patience, self.extract(&url, vec![address], json)).await {
                        Ok(value) => Ok(PodValue { name: pod.name, labels: pod.labels, value }),
                        Err(fault) => Err(format!("pod {}: {fault}", pod.name)),
                    }
                });
                let outcomes: Vec<_> = reads.buffer_unordered(PODS_AT_ONCE).collect().await;
                let fault = outcomes.iter().find_map(|outcome| outcome.as_ref().err().cloned());
                Ok(Values::Pods { selector, pods: outcomes.into_iter().flatten().collect(), fault })
            }
        }
    }

    pub(super) async fn get(
        &self,
        url: &Uri,
        addresses: Vec<SocketAddr>,
        token_file: Option<&Path>,
        connect_timeout: Duration,
    ) -> Result<Reply, String> {
        self.context.fetcher.get(Call { url, addresses, token_file, connect_timeout, room: &self.room }).await
    }

    async fn confine(&self, url: &Uri) -> Result<Vec<SocketAddr>, String> {
        destinations::of_a_tenant(&self.context.client, &self.context.config.allowed, &self.namespace, url)
            .await
    }

    async fn extract(&self, url: &Uri, addresses: Vec<SocketAddr>, json: &Json) -> Result<f64, String> {
        let reply = self.get(url, addresses, None, json.connect_timeout).await?;
        if reply.status != StatusCode::OK {
            return Err(unsuccessful(reply.status));
        }
        let Json { query, aggregator, .. } = json.clone();
        self.read(reply, move |document| {
            query.number(document, aggregator).map_err(|fault| format!("the JSON query {fault}"))
        })
        .await
    }

    async fn query(&self, query: &str, server: &Server) -> Result<f64, String> {
        let config = &self.context.config;
        let admins = config.server(server)?;
        let (base, addresses) = match (admins, server) {
            (Some(url), _) => (url, destinations::of_an_admin(url).await?),
            (None, Server::Url(url)) => (url, self.confine(url).await?),
            (None, _) => return Err("there is no such server".into()),
        };
        let asker = config
            .namespace_parameter
            .as_deref()
            .filter(|_| admins.is_some())
            .map(|name| (name, &*self.namespace));
        let is_exempt =
            config.unconfined_namespaces.iter().any(|listed| *listed == *self.namespace || listed == "*");
        let needs_confining = admins.is_some() && asker.is_none() && !is_exempt;
        let confined = needs_confining.then(|| super::promql::confine(query, &self.namespace)).transpose()?;
        let query = confined.as_deref().unwrap_or(query);
        let parameters = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("query", query)].into_iter().chain(asker))
            .finish();
        let url = super::below(base, &format!("/api/v1/query?{parameters}"))?;
        let is_default = config.prometheus.as_ref().is_some_and(|default| default.0 == *base);
        let reply = self
            .get(&url, addresses, config.token_file.as_deref().filter(|_| is_default), LONGEST_TIMEOUT)
            .await?;
        // Prometheus explains these in JSON.
        if !matches!(reply.status.as_u16(), 200 | 400 | 422) {
            return Err(unsuccessful(reply.status));
        }
        self.read(reply, sole_value).await
    }

    /// Off the thread that serves everyone, and one document at a time for each namespace.
    async fn read(
        &self,
        reply: Reply,
        read: impl FnOnce(&Value) -> Result<f64, String> + Send + 'static,
    ) -> Result<f64, String> {
        let turn = self.parsing.clone().lock_owned().await;
        let work = spawn_blocking(move || {
            let (_turn, reply) = (turn, reply);
            read(
                &serde_json::from_slice(&reply.body)
                    .map_err(|error| format!("the reply is not JSON: {error}"))?,
            )
        });
        work.await.map_err(|error| error.to_string())?
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(format!("there was no answer within {limit:.0?}")))
}

fn unsuccessful(status: StatusCode) -> String {
    format!(
        "the source answers {status}{}",
        if status.is_redirection() { ", and redirects are not followed" } else { "" }
    )
}

fn sole_value(reply: &Value) -> Result<f64, String> {
    if let Some(error) = reply["error"].as_str() {
        return Err(format!("Prometheus says: {}", error.chars().take(MAX_QUOTED_CHARS).collect::<String>()));
    }
    let sample = match reply["data"]["resultType"].as_str() {
        Some("scalar") => &reply["data"]["result"],
        Some("vector") => {
            let first = &reply["data"]["result"][0]["value"];
            // Series come in no fixed order, so the first of several would be an arbitrary one.
            if reply["data"]["result"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|series| series["value"][1] != first[1])
            {
                return Err("the query gives several series that differ. Wrap it in sum() or max()".into());
            }
            first
        }
        _ => return Err("the query must give an instant vector or a scalar".into()),
    };
    let value =
        sample[1].as_str().and_then(|text| text.parse::<f64>().ok()).ok_or("the query has no result")?;
    if value.is_finite() { Ok(value) } else { Err(format!("the query gives {value}")) }
}
