//! Runs one of a pod's probes as the kubelet does. Wherever the two could differ, it fails, and so leaves the verdict to
//! the kubelet.

use std::{future::ready, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, header};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rouse_api::probes::Action;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tonic::transport::Endpoint;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tower::BoxError;

use crate::tls::{Policy, Verifier};

/// Apps keep their probes out of their logs and counts by this prefix.
const USER_AGENT: &str = "kube-probe/1 (Rouse)";
/// The kubelet reads this much of a body, and fails the probe if that breaks off.
const MAX_BODY_BYTES: usize = 10 * 1024;
const MAX_HEAD_BYTES: usize = 16 * 1024;
/// A mesh's proxy accepts a connection to a port that is closed, and then drops it within this time.
const DROP_TIME: Duration = Duration::from_millis(20);

/// The caller connects, and sets the deadline.
pub async fn passes(action: &Action, stream: TcpStream) -> bool {
    let result = match action {
        Action::Tcp => Ok(!matches!(timeout(DROP_TIME, stream.peek(&mut [0])).await, Ok(Ok(0) | Err(_)))),
        Action::Http { tls, path, headers } => http(stream, *tls, path, headers).await,
        Action::Grpc { service } => grpc(stream, service).await,
    };
    result.unwrap_or(false)
}

async fn http(
    stream: TcpStream,
    tls: bool,
    path: &str,
    given: &[(String, String)],
) -> Result<bool, BoxError> {
    let address = stream.peer_addr()?;
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        headers.try_append(HeaderName::try_from(name)?, value.try_into()?)?;
    }
    let defaults =
        [(header::HOST, &*address.to_string()), (header::USER_AGENT, USER_AGENT), (header::ACCEPT, "*/*")];
    for (name, default) in defaults {
        // An empty value turns a default header off.
        match headers.get(&name) {
            None => drop(headers.try_insert(name, default.try_into()?)?),
            Some(value) if value.is_empty() => drop(headers.remove(name)),
            Some(_) => {}
        }
    }
    headers.try_insert(header::CONNECTION, HeaderValue::from_static("close"))?;
    let mut request = Request::get(path).body(Empty::new())?;
    *request.headers_mut() = headers;
    if !tls {
        return get(Either::Left(stream), request).await;
    }
    let verifier = Arc::new(Verifier::trusting_anyone());
    let builder = Policy::default().client()?;
    let config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let stream = TlsConnector::from(Arc::new(config)).connect(address.ip().into(), stream).await?;
    get(Either::Right(Box::new(stream)), request).await
}

/// A redirect fails, because the kubelet would follow it.
async fn get(
    io: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    request: Request<Empty<Bytes>>,
) -> Result<bool, BoxError> {
    let mut builder = http1::Builder::new();
    let handshake = builder.title_case_headers(true).max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(io));
    let (mut sender, connection) = handshake.await?;
    let exchange = async move {
        let mut response = sender.send_request(request).await?;
        let mut length = 0;
        while length < MAX_BODY_BYTES
            && let Some(frame) = response.frame().await
        {
            length += frame?.data_ref().map_or(0, Bytes::len);
        }
        Ok(response.status().is_success())
    };
    // The connection ends by itself once the exchange has dropped its sender.
    futures::join!(exchange, connection).0
}

async fn grpc(stream: TcpStream, service: &str) -> Result<bool, BoxError> {
    let endpoint = Endpoint::try_from(format!("http://{}", stream.peer_addr()?))?.user_agent(USER_AGENT)?;
    let mut stream = Some(TokioIo::new(stream));
    let connector = tower::service_fn(move |_| ready(stream.take().ok_or("a probe has only one connection")));
    let client = HealthClient::new(endpoint.connect_with_connector(connector).await?);
    let request = HealthCheckRequest { service: service.into() };
    let response = client.max_decoding_message_size(MAX_BODY_BYTES).check(request).await?;
    Ok(response.into_inner().status() == ServingStatus::Serving)
}
