//! The operator's probe and metrics ports.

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
    net::Listener,
    telemetry::metrics::{Registry, scrape},
    tls::{self, Certificates},
};
use rustls::{crypto::aws_lc_rs, sign::CertifiedKey};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::service_fn;

use crate::{Config, Error, config::MetricsServer};

const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

/// The servers run for as long as `servers` lives.
pub(crate) fn start(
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
        servers.spawn(endpoint::serve(
            Listener::bind("probes", address)?,
            Security::Plain,
            service,
            CancellationToken::new(),
        ));
    }
    if let Some(server) = &config.metrics {
        let security =
            if server.secure { Security::Tls(acceptor(server, servers)?) } else { Security::Plain };
        let reviewer = server.authorize.then(|| client.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let (registry, reviewer) = (registry.clone(), reviewer.clone());
            async move {
                let verdict = match reviewer {
                    Some(client) => authorize(client, request.headers()).await,
                    None => Ok(()),
                };
                Ok::<_, Infallible>(verdict.map_or_else(endpoint::phrase, |()| scrape(&registry, &request)))
            }
        });
        servers.spawn(endpoint::serve(
            Listener::bind("metrics", server.address)?,
            security,
            service,
            CancellationToken::new(),
        ));
    }
    Ok(())
}

fn acceptor(server: &MetricsServer, servers: &mut JoinSet<io::Result<()>>) -> Result<TlsAcceptor, Error> {
    let certificates = Arc::new(Certificates::default());
    if let Some(directory) = &server.certificate_directory {
        let default_pair = Some((directory.join("tls.crt"), directory.join("tls.key")));
        let (material, mut files) = tls::Files { default_pair, ..tls::Files::default() }.load()?;
        certificates.replace(material.pairs);
        let certificates = certificates.clone();
        servers.spawn(async move {
            loop {
                certificates.replace(files.changed().await.pairs);
            }
        });
    } else {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let pair = CertifiedKey::from_der(
            vec![made.cert.into()],
            made.signing_key.into(),
            &aws_lc_rs::default_provider(),
        );
        certificates.replace(vec![Arc::new(pair.map_err(tls::Error::from)?)]);
    }
    let builder = tls::Policy::default().server().map_err(tls::Error::from)?;
    Ok(Arc::new(builder.with_no_client_auth().with_cert_resolver(certificates)).into())
}

/// Fails closed.
async fn authorize(client: Client, headers: &http::HeaderMap) -> Result<(), StatusCode> {
    let token =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let token = token.ok_or(StatusCode::UNAUTHORIZED)?.to_owned();
    match tokio::time::timeout(REVIEW_TIMEOUT, review(client, token)).await {
        Ok(Ok(verdict)) => verdict,
        Ok(Err(error)) => {
            tracing::warn!(cause = rouse_platform::describe(&error), "cannot review a scraper's token");
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        }
        Err(_) => Err(StatusCode::GATEWAY_TIMEOUT),
    }
}

async fn review(client: Client, token: String) -> kube::Result<Result<(), StatusCode>> {
    let spec = TokenReviewSpec { token: Some(token), ..Default::default() };
    let identity = Api::all(client.clone())
        .create(&PostParams::default(), &TokenReview { spec, ..Default::default() })
        .await?;
    let Some(user) =
        identity.status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user)
    else {
        return Ok(Err(StatusCode::UNAUTHORIZED));
    };
    let spec = SubjectAccessReviewSpec {
        user: user.username,
        uid: user.uid,
        groups: user.groups,
        extra: user.extra,
        non_resource_attributes: Some(NonResourceAttributes {
            path: Some("/metrics".into()),
            verb: Some("get".into()),
        }),
        ..Default::default()
    };
    let access = Api::all(client)
        .create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() })
        .await?;
    Ok(if access.status.is_some_and(|status| status.allowed) { Ok(()) } else { Err(StatusCode::FORBIDDEN) })
}
