//! Polls `/queue`, which is all that the KEDA HTTP add-on's interceptor offers.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::SocketAddr,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use rouse_proto::queue::{Counts, INSTANCE_HEADER};
use tower::BoxError;

/// The limit is high because a snapshot holds every route that has had a request.
pub(super) const MAX_REPORT_BYTES: usize = 256 << 20;

type HttpClient = Client<HttpConnector, Empty<Bytes>>;

/// Returns the counts and the instance that they belong to.
pub(super) async fn poll(client: &HttpClient, address: SocketAddr) -> Result<(u64, Counts), BoxError> {
    let response = client.get(format!("http://{address}/queue").parse()?).await?;
    if !response.status().is_success() {
        return Err(format!("/queue answered {}", response.status()).into());
    }
    let instance =
        response.headers().get(INSTANCE_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    // The add-on names no instance, so its address stands in for one.
    let instance = instance.unwrap_or_else(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(address));
    let body = Limited::new(response.into_body(), MAX_REPORT_BYTES).collect().await?.to_bytes();
    Ok((instance, serde_json::from_slice(&body)?))
}
