//! Asks another component one question over a connection that the caller has opened.

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::BoxError;

/// Sends a GET, and reads an answer of at most `max_bytes` as JSON. The caller sets the deadline.
pub async fn get_json<T: DeserializeOwned>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    path: &str,
    max_bytes: usize,
) -> Result<T, BoxError> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = http::Request::get(path).header("host", "localhost").body(Empty::<Bytes>::new())?;
    let exchange = async move {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(format!("it answers {}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), max_bytes).collect().await?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    };
    // The connection ends by itself once the exchange has dropped its sender.
    futures::join!(exchange, connection).0
}
