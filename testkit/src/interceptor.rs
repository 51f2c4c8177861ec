//! A client of one interceptor's ports, for the routes of one namespace.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use http::{Request, request::Builder};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::{
    manifests::host,
    peers::http::{Reply, full, get, send},
    wait::{eventually, until_equal},
};

pub struct InterceptorClient {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub metrics: SocketAddr,
    pub namespace: String,
}

impl InterceptorClient {
    /// Starts a request to the route `name`, still to be given a body.
    pub fn request(&self, method: &str, name: &str, path: &str) -> Builder {
        Request::builder().method(method).uri(path).header("host", host(&self.namespace, name))
    }

    /// Sends a request, which is on its way from this call on, whether or not the handle is awaited.
    pub fn begin(&self, method: &str, name: &str, path: &str, body: &str) -> JoinHandle<Result<Reply>> {
        let address = self.address;
        let request = self.request(method, name, path).body(full(body.to_owned()));
        tokio::spawn(async move { send(address, request?).await })
    }

    pub async fn get(&self, name: &str, path: &str) -> Result<Reply> {
        self.begin("GET", name, path, "").await?
    }

    pub async fn send(&self, request: Builder) -> Result<Reply> {
        send(self.address, request.body(full(""))?).await
    }

    pub async fn until_status(&self, name: &str, path: &str, status: u16) -> Result<()> {
        until_equal(&format!("the status of {name}{path}"), status, async || {
            Ok(self.get(name, path).await?.status)
        })
        .await
    }

    pub async fn queue(&self) -> Result<Value> {
        get(self.admin, "admin", "/queue").await?.json()
    }

    /// Returns the route's concurrency and its total.
    pub async fn counts(&self, name: &str) -> Result<[u64; 2]> {
        let counts = &self.queue().await?[format!("{}/{name}", self.namespace)];
        Ok([
            counts["Concurrency"].as_u64().context("no such route")?,
            counts["RequestCount"].as_u64().context("no count")?,
        ])
    }

    pub async fn until_concurrency(&self, name: &str, expected: u64) -> Result<()> {
        until_equal(&format!("the concurrency of {name}"), expected, async || Ok(self.counts(name).await?[0]))
            .await
    }

    pub async fn scrape(&self) -> Result<String> {
        Ok(get(self.metrics, "metrics", "/metrics").await?.text().to_owned())
    }

    /// Waits for a line of metrics in which `$NS` stands for the tenant's namespace.
    pub async fn until_metric(&self, line: &str) -> Result<()> {
        let line = line.replace("$NS", &self.namespace);
        eventually(&line, async || {
            let text = self.scrape().await?;
            ensure!(text.lines().any(|other| other == line), "{text}");
            Ok(())
        })
        .await
    }
}
