//! Serves the admission webhook. Every replica does so, leader or not, from a snapshot of its store.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use arc_swap::ArcSwap;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use k8s_openapi::{ByteString, api::core::v1::Service};
use rouse_api::attach;
use rouse_platform::{endpoint, net::Listener, tls::Material};
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;

use super::servers::{Error, tls_with};
use crate::{
    model::{
        Rewriter,
        webhook_certificates::{self, Period, SecretData},
    },
    reconcile::webhook::SERVICES_PATH,
    store::Store,
};

/// A review contains the old and the new object, and the API server accepts objects of 3 MiB.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Any pod may call the webhook, so only a few reviews over this size, or of unknown size, are read at a time.
const ORDINARY_REVIEW_BYTES: u64 = 128 * 1024;
static LARGE_REVIEWS: Semaphore = Semaphore::const_new(4);
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Snapshot {
    rewriter: Rewriter,
    secret: SecretData,
    rotation: Duration,
}

/// rustls requires `Debug`, which must not print the private keys.
#[derive(Clone, Default, derive_more::Debug)]
pub(super) struct WebhookServer(#[debug(skip)] Arc<ArcSwap<Snapshot>>);

impl WebhookServer {
    pub(super) fn update(&self, store: &Store) {
        let Some(webhook) = &store.installation.webhook else { return };
        let rewriter = store.rewriter(webhook);
        let secret = store.registrations.webhook_secret.as_ref().and_then(|secret| secret.data.clone());
        let snapshot = Snapshot { rewriter, secret: secret.unwrap_or_default(), rotation: webhook.rotation };
        self.0.store(Arc::new(snapshot));
    }

    pub(super) fn serve(&self, port: u16) -> Result<impl Future<Output = io::Result<()>> + use<>, Error> {
        let security = tls_with(Arc::new(self.clone()))?;
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Incoming>| {
            let snapshot = server.0.load_full();
            async move {
                let is_service = request.uri().path() == SERVICES_PATH;
                let Some(review) = read(request).await else {
                    return Ok::<_, Infallible>(endpoint::phrase(StatusCode::BAD_REQUEST));
                };
                let request = &review["request"];
                let mut response = if is_service {
                    answer_service(request)
                } else {
                    answer_triggers(&snapshot.rewriter, request)
                };
                response["uid"] = request["uid"].clone();
                let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
                Ok(endpoint::reply(StatusCode::OK, "application/json", body.to_string()))
            }
        });
        let listener = Listener::bind("the webhook", port)?;
        Ok(endpoint::Server::new(listener, security).serve(service, CancellationToken::new()))
    }
}

async fn read(request: Request<Incoming>) -> Option<Value> {
    let is_large = request.body().size_hint().upper().is_none_or(|bytes| bytes > ORDINARY_REVIEW_BYTES);
    let _turn = if is_large { Some(LARGE_REVIEWS.acquire().await) } else { None };
    let body = Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect();
    serde_json::from_slice(&timeout(READ_TIMEOUT, body).await.ok()?.ok()?.to_bytes()).ok()
}

fn patched(patch: Vec<Value>) -> Value {
    json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(Value::from(patch).to_string().into())})
}

fn answer_service(request: &Value) -> Value {
    let service = Service::deserialize(&request["object"]).unwrap_or_default();
    patched(attach::admission_patch(&service, request["operation"] == "CREATE"))
}

fn answer_triggers(rewriter: &Rewriter, request: &Value) -> Value {
    let kind = request["kind"]["kind"].as_str().unwrap_or_default();
    let namespace = request["namespace"].as_str().unwrap_or_default();
    match rewriter.rewrite(kind, namespace, &request["object"]) {
        Ok(changed) if changed.is_empty() => {
            json!({"allowed": true, "warnings": [format!("a trigger's type is registered, but not for namespace {namespace}")]})
        }
        Ok(changed) => {
            let replace = |(index, trigger)| json!({"op": "replace", "path": format!("/spec/triggers/{index}"), "value": trigger});
            patched(changed.into_iter().map(replace).collect())
        }
        // The faulty trigger is stored already, and must not block writes to other fields.
        Err(fault) if request["oldObject"]["spec"]["triggers"] == request["object"]["spec"]["triggers"] => {
            json!({"allowed": true, "warnings": [fault]})
        }
        Err(fault) => json!({"allowed": false, "status": {"code": 400, "message": fault}}),
    }
}

/// Chooses the certificate at each handshake, which is rare, since the API server keeps its connections.
impl ResolvesServerCert for WebhookServer {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let snapshot = self.0.load();
        let period = Period::at(SystemTime::now(), snapshot.rotation);
        let [certificate, key] = webhook_certificates::serving(&snapshot.secret, period)?;
        match Material::from_pem(Some([("tls.crt", certificate), ("tls.key", key)]), None) {
            Ok(mut material) => material.pairs.pop(),
            Err(error) => {
                tracing::warn!(cause = rouse_platform::describe(&error), "the webhook's Secret is unusable");
                None
            }
        }
    }
}
