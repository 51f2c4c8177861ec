//! Polls `/queue`, which is all that the KEDA HTTP add-on's interceptor offers.

use std::{
    error::Error,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::SocketAddr,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rouse_proto::queue::{Counts, INSTANCE_HEADER};

/// The limit is high because a snapshot holds every route that has had a request.
pub(super) const MAX_REPORT_BYTES: usize = 256 << 20;

pub(super) struct Poller {
    address: SocketAddr,
    client: Client<HttpConnector, Empty<Bytes>>,
}

impl Poller {
    pub(super) fn new(address: SocketAddr) -> Self {
        Self { address, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Returns the counts and the instance that they belong to.
    pub(super) async fn poll(&self) -> Result<(u64, Counts), Box<dyn Error + Send + Sync>> {
        let response = self.client.get(format!("http://{}/queue", self.address).parse()?).await?;
        if !response.status().is_success() {
            return Err(format!("/queue answered {}", response.status()).into());
        }
        let instance =
            response.headers().get(INSTANCE_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
        // The add-on names no instance, so its address stands in for one.
        let instance =
            instance.unwrap_or_else(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(self.address));
        let body = Limited::new(response.into_body(), MAX_REPORT_BYTES).collect().await?.to_bytes();
        Ok((instance, serde_json::from_slice(&body)?))
    }
}
