//! Makes one GET request to an address that has been checked. It follows no redirect, and its caller sets the deadline.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use rouse_platform::{
    describe,
    tls::{self, Files, Policy, Reloading, Verifier},
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{net::TcpStream, sync::OwnedSemaphorePermit, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::{config::Config, destinations::host_and_port, tenant::Tenant};

const MAX_BODY_BYTES: usize = 1 << 20;
/// A reply that grows beyond this size waits for one of its namespace's permits.
const SMALL_BODY_BYTES: usize = 16 * 1024;
const MAX_HEAD_BYTES: usize = 16 * 1024;

pub(super) struct Call<'a> {
    pub(super) url: &'a Uri,
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) token_file: Option<&'a Path>,
    pub(super) connect_timeout: Duration,
}

pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) body: Vec<u8>,
    _permit: Option<OwnedSemaphorePermit>,
}

pub(super) fn load_tls(config: &Config) -> Result<Reloading<ClientConfig>, tls::Error> {
    let files = Files { authority_directories: config.authority_directories.clone(), ..Files::default() };
    Reloading::start(files, |material| {
        let builder = Policy::default().client()?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(Verifier::new(&material))).with_no_client_auth())
    })
}

impl Tenant {
    pub(super) async fn get(&self, call: Call<'_>) -> Result<Reply, String> {
        let (host, port) = host_and_port(call.url);
        let reply = self.exchange(&call, &host).await;
        reply.map_err(|error| format!("cannot get from {host}:{port}: {}", describe(&*error)))
    }

    async fn exchange(&self, call: &Call<'_>, host: &str) -> Result<Reply, tower::BoxError> {
        let mut request = Request::get(call.url.path_and_query().map_or("/", |it| it.as_str()))
            .header(header::HOST, call.url.authority().map_or(host, |it| it.as_str()))
            .header(header::ACCEPT, "application/json");
        if let Some(path) = call.token_file {
            let token = tokio::fs::read_to_string(path).await?;
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let connect = timeout(call.connect_timeout, TcpStream::connect(&call.addresses[..]));
        let stream = connect.await.map_err(|_| "no connection in time")??;
        let stream = match call.url.scheme_str() {
            Some("https") => {
                let name = ServerName::try_from(host.to_owned())?;
                Either::Right(TlsConnector::from(self.context.tls.current()).connect(name, stream).await?)
            }
            _ => Either::Left(stream),
        };
        let mut builder = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            builder.max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(stream)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let (head, mut frames) =
            sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();

        let mut body = Vec::new();
        let mut permit = None;
        while let Some(frame) = frames.frame().await {
            let data = frame?.into_data().unwrap_or_default();
            if body.len() + data.len() > MAX_BODY_BYTES {
                return Err(format!("the reply is larger than {} MiB", MAX_BODY_BYTES >> 20).into());
            }
            if body.len() + data.len() > SMALL_BODY_BYTES && permit.is_none() {
                permit = Some(self.large_replies.clone().acquire_owned().await?);
            }
            body.extend_from_slice(&data);
        }
        Ok(Reply { status: head.status, body, _permit: permit })
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(format!("there was no answer within {limit:.0?}")))
}

/// Appends `path` to the path of `base`, since a server may be under a prefix.
pub(super) fn join_url(base: &Uri, path: &str) -> Result<Uri, String> {
    let path = format!("{}{path}", base.path().trim_end_matches('/'));
    let url = http::uri::Builder::from(base.clone()).path_and_query(path).build();
    url.map_err(|error| format!("the URL is not valid: {error}"))
}
