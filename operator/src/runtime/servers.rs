//! Serves the operator's probes and metrics.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use rouse_platform::{
    endpoint::{self, Security},
    net::{ListenError, Listener},
    telemetry::metrics::{Registry, scrape},
    tls::{self, Certificates, Reloading},
};
use rustls::{crypto::aws_lc_rs, server::ResolvesServerCert, sign::CertifiedKey};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tower::service_fn;

use crate::config::{Config, MetricsServer};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot serve")]
    Io(#[from] io::Error),
    #[error("cannot load the metrics certificate")]
    Tls(#[from] tls::Error),
    #[error("cannot make a metrics certificate")]
    SelfSigned(#[from] rcgen::Error),
}

/// The servers run for as long as `servers` lives. The readiness probe passes once `synced` is cancelled.
pub(super) fn start(
    servers: &mut JoinSet<io::Result<()>>,
    config: &Config,
    client: &Client,
    registry: Registry,
    synced: CancellationToken,
) -> Result<(), Error> {
    if let Some(address) = config.probes {
        let service = service_fn(move |request: Request<Incoming>| {
            std::future::ready(Ok::<_, Infallible>(match request.uri().path() {
                "/healthz" => endpoint::readiness(true),
                "/readyz" => endpoint::readiness(synced.is_cancelled()),
                _ => endpoint::phrase(StatusCode::NOT_FOUND),
            }))
        });
        let server = endpoint::Server::new(Listener::bind("probes", address)?, Security::Plain);
        servers.spawn(server.serve(service, CancellationToken::new()));
    }
    if let Some(server) = &config.metrics {
        let security = if server.secure { tls_with(certificates(server)?)? } else { Security::Plain };
        let reviewer = server.authorize.then(|| client.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let registry = registry.clone();
            let reviewer = reviewer.clone();
            async move {
                let verdict = match reviewer {
                    Some(client) => authorize(client, request.headers()).await,
                    None => Ok(()),
                };
                Ok::<_, Infallible>(verdict.map_or_else(endpoint::phrase, |()| scrape(&registry, &request)))
            }
        });
        let listener = Listener::bind("metrics", server.address)?;
        servers.spawn(endpoint::Server::new(listener, security).serve(service, CancellationToken::new()));
    }
    Ok(())
}

fn certificates(server: &MetricsServer) -> Result<Arc<dyn ResolvesServerCert>, Error> {
    if let Some(directory) = &server.certificate_directory {
        return Ok(Arc::new(Reloading::of_secret(directory)?));
    }
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let provider = aws_lc_rs::default_provider();
    let pair = CertifiedKey::from_der(vec![made.cert.into()], made.signing_key.into(), &provider);
    Ok(Arc::new(Certificates::new(vec![Arc::new(pair.map_err(tls::Error::from)?)])))
}

pub(super) fn tls_with(certificates: Arc<dyn ResolvesServerCert>) -> Result<Security, tls::Error> {
    let builder = tls::Policy::default().server()?.with_no_client_auth();
    Ok(Security::Tls(Arc::new(builder.with_cert_resolver(certificates)).into()))
}

/// A scrape is also refused when the API server cannot be asked about its token.
async fn authorize(client: Client, headers: &http::HeaderMap) -> Result<(), StatusCode> {
    let token =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let token = token.ok_or(StatusCode::UNAUTHORIZED)?.to_owned();
    let reviewed = timeout(REVIEW_TIMEOUT, review(client, token)).await;
    reviewed.map_err(|_| StatusCode::GATEWAY_TIMEOUT)?.map_err(|error| {
        tracing::warn!(cause = rouse_platform::describe(&error), "cannot review a scraper's token");
        StatusCode::INTERNAL_SERVER_ERROR
    })?
}

async fn review(client: Client, token: String) -> kube::Result<Result<(), StatusCode>> {
    let spec = TokenReviewSpec { token: Some(token), ..Default::default() };
    let review = TokenReview { spec, ..Default::default() };
    let identity = Api::all(client.clone()).create(&PostParams::default(), &review).await?.status;
    let Some(user) = identity.filter(|it| it.authenticated == Some(true)).and_then(|it| it.user) else {
        return Ok(Err(StatusCode::UNAUTHORIZED));
    };
    let request = NonResourceAttributes { path: Some("/metrics".into()), verb: Some("get".into()) };
    let spec = SubjectAccessReviewSpec {
        user: user.username,
        uid: user.uid,
        groups: user.groups,
        extra: user.extra,
        non_resource_attributes: Some(request),
        ..Default::default()
    };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let access = Api::all(client).create(&PostParams::default(), &review).await?;
    Ok(if access.status.is_some_and(|status| status.allowed) { Ok(()) } else { Err(StatusCode::FORBIDDEN) })
}
