//! Takes one sample from a source, on behalf of one namespace.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use http::{StatusCode, Uri};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use rouse_platform::tls::Reloading;
use rustls::ClientConfig;
use serde_json::Value;
use tokio::{
    sync::{Mutex, Semaphore},
    task::spawn_blocking,
    time::Instant,
};

use super::{
    config::Config,
    destinations,
    fetch::{Call, Reply, join_url, within},
    pods::{self, ReadyPod},
    promql,
};
use crate::hpa::{Json, LONGEST_TIMEOUT, Server, Source};

const LARGE_REPLIES_AT_ONCE: usize = 8;
const PODS_AT_ONCE: usize = 16;

/// The result of one poll of a source.
pub(crate) struct Sample {
    pub(crate) time: Timestamp,
    pub(crate) values: Values,
}

pub(crate) enum Values {
    One(f64),
    /// If a pod could not be read, it is missing from `pods` and `fault` says why.
    Pods {
        selector: String,
        pods: Vec<(ReadyPod, f64)>,
        fault: Option<String>,
    },
}

pub(super) struct Context {
    pub(super) client: Client,
    pub(super) tls: Reloading<ClientConfig>,
    pub(super) config: Config,
}

/// One namespace, with the limits that keep it to its share of memory and CPU.
pub(super) struct Tenant {
    pub(super) context: Arc<Context>,
    pub(super) namespace: Arc<str>,
    /// These permits limit how many large replies the namespace has in memory.
    pub(super) large_replies: Arc<Semaphore>,
    parsing: Arc<Mutex<()>>,
}

impl Tenant {
    pub(super) fn new(context: Arc<Context>, namespace: Arc<str>) -> Arc<Self> {
        let large_replies = Arc::new(Semaphore::new(LARGE_REPLIES_AT_ONCE));
        Arc::new(Self { context, namespace, large_replies, parsing: Arc::default() })
    }

    pub(super) async fn collect(&self, source: &Source, interval: Duration) -> Result<Values, String> {
        match source {
            Source::Prometheus { query, server } => {
                within(LONGEST_TIMEOUT, self.query(query, server)).await.map(Values::One)
            }
            Source::Endpoint { url, json } => {
                let read = async { self.get_number(url, self.resolve_confined(url).await?, json).await };
                within(json.request_timeout, read).await.map(Values::One)
            }
            Source::Pods { pods, https, port, path, min_ready_age, json } => {
                let ready = pods::ready(&self.context.client, &self.namespace, pods, *min_ready_age);
                let (selector, ready) = within(LONGEST_TIMEOUT, ready).await?;
                // Each read and the whole round are limited, so that a pod that hangs cannot make the other values
                // stale.
                let started = Instant::now();
                let limit = json.request_timeout.min(interval);
                let scheme = if *https { "https" } else { "http" };
                let reads = stream::iter(ready).map(|pod| async move {
                    let address = SocketAddr::new(pod.ip, *port);
                    let url =
                        format!("{scheme}://{address}{path}").parse().map_err(|_| "the path is not valid")?;
                    let limit = limit.min((interval * 2).saturating_sub(started.elapsed()));
                    match within(limit, self.get_number(&url, vec![address], json)).await {
                        Ok(value) => Ok((pod, value)),
                        Err(fault) => Err(format!("pod {}: {fault}", pod.name)),
                    }
                });
                let outcomes: Vec<_> = reads.buffer_unordered(PODS_AT_ONCE).collect().await;
                let fault = outcomes.iter().find_map(|outcome| outcome.as_ref().err().cloned());
                Ok(Values::Pods { selector, pods: outcomes.into_iter().flatten().collect(), fault })
            }
        }
    }

    async fn get_number(&self, url: &Uri, addresses: Vec<SocketAddr>, json: &Json) -> Result<f64, String> {
        let call = Call { url, addresses, token_file: None, connect_timeout: json.connect_timeout };
        let reply = self.get(call).await?;
        if reply.status != StatusCode::OK {
            return Err(unsuccessful(reply.status));
        }
        let Json { query, aggregator, .. } = json.clone();
        let read = move |document: &Value| {
            query.number(document, aggregator).map_err(|fault| format!("the JSON query {fault}"))
        };
        self.parse(reply, read).await
    }

    async fn query(&self, query: &str, server: &Server) -> Result<f64, String> {
        let config = &self.context.config;
        let configured = config.server(server)?;
        let (base, addresses) = match (configured, server) {
            (Some(url), _) => (url, destinations::resolve(url).await?),
            (None, Server::Url(url)) => (url, self.resolve_confined(url).await?),
            (None, _) => return Err("there is no such server".into()),
        };
        // The admin's servers hold every namespace's series, so either a proxy or the query must keep to this one's.
        let parameter = config.namespace_parameter.as_deref().filter(|_| configured.is_some());
        let is_exempt = config.unconfined_namespaces.iter().any(|it| *it == *self.namespace || it == "*");
        let query = if configured.is_some() && parameter.is_none() && !is_exempt {
            promql::confine(query, &self.namespace)?
        } else {
            query.to_owned()
        };
        let parameters = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", &query)
            .extend_pairs(parameter.map(|name| (name, &*self.namespace)))
            .finish();
        let url = &join_url(base, &format!("/api/v1/query?{parameters}"))?;
        let token_file = config.token_file.as_deref().filter(|_| config.prometheus.as_ref() == Some(base));
        let reply = self.get(Call { url, addresses, token_file, connect_timeout: LONGEST_TIMEOUT }).await?;
        // Prometheus explains a 400 or a 422 in a JSON body.
        if !matches!(reply.status.as_u16(), 200 | 400 | 422) {
            return Err(unsuccessful(reply.status));
        }
        self.parse(reply, promql::sole_value).await
    }

    /// Parses a reply away from the thread that serves everyone, and one document at a time for each namespace.
    async fn parse(
        &self,
        reply: Reply,
        read: impl FnOnce(&Value) -> Result<f64, String> + Send + 'static,
    ) -> Result<f64, String> {
        let turn = self.parsing.clone().lock_owned().await;
        let work = spawn_blocking(move || {
            // Both are moved here whole, so that the lock and the reply's permit last until the work is done.
            let _turn = turn;
            let reply = reply;
            let document = serde_json::from_slice(&reply.body);
            read(&document.map_err(|error| format!("the reply is not JSON: {error}"))?)
        });
        work.await.map_err(|error| error.to_string())?
    }
}

fn unsuccessful(status: StatusCode) -> String {
    let remark = if status.is_redirection() { ", and redirects are not followed" } else { "" };
    format!("the source answers {status}{remark}")
}
