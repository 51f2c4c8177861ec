//! The admission webhook. Every replica serves it, from what its controller has last seen.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use arc_swap::ArcSwap;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use k8s_openapi::ByteString;
use rouse_platform::{
    endpoint::{self, Security},
    net::Listener,
    tls::{self, Material},
};
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    certificate::{self, Data, Period},
    config::Webhook,
    rewrite::Rewriter,
};
use crate::{Error, cache::Cache};

/// A review has an object twice, and the API server takes objects of 3 MiB.
const MAX_REVIEW_BYTES: usize = 7 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Knowledge {
    rewriter: Rewriter,
    secret: Data,
}

#[derive(Clone, Default)]
pub(crate) struct Handle(Arc<ArcSwap<Knowledge>>);

impl Handle {
    pub(crate) fn update(&self, cache: &Cache) {
        let Some(rewriter) = Rewriter::new(cache) else { return };
        let secret =
            cache.registrations.secret.as_ref().and_then(|secret| secret.data.clone()).unwrap_or_default();
        self.0.store(Arc::new(Knowledge { rewriter, secret }));
    }

    pub(crate) fn serve(
        &self,
        webhook: &Webhook,
    ) -> Result<impl Future<Output = io::Result<()>> + use<>, Error> {
        let certificates = Arc::new(Presented { handle: self.clone(), rotation: webhook.rotation });
        let builder = tls::Policy::default().server().map_err(tls::Error::from)?;
        let security =
            Security::Tls(Arc::new(builder.with_no_client_auth().with_cert_resolver(certificates)).into());
        let handle = self.clone();
        let service = tower::service_fn(move |request: Request<Incoming>| {
            let knowledge = handle.0.load_full();
            async move {
                Ok::<_, Infallible>(match read(request).await {
                    Some(review) => endpoint::reply(
                        StatusCode::OK,
                        "application/json",
                        answer(&knowledge.rewriter, &review["request"]).to_string(),
                    ),
                    None => endpoint::phrase(StatusCode::BAD_REQUEST),
                })
            }
        });
        Ok(endpoint::serve(
            Listener::bind("the webhook", webhook.port)?,
            security,
            service,
            CancellationToken::new(),
        ))
    }
}

async fn read(request: Request<Incoming>) -> Option<Value> {
    let body = Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect();
    serde_json::from_slice(&timeout(READ_TIMEOUT, body).await.ok()?.ok()?.to_bytes()).ok()
}

fn answer(rewriter: &Rewriter, request: &Value) -> Value {
    let [kind, namespace] =
        [&request["kind"]["kind"], &request["namespace"]].map(|field| field.as_str().unwrap_or_default());
    let mut response = match rewriter.rewrite(kind, namespace, &request["object"]) {
        Ok(changed) if changed.is_empty() => {
            json!({"allowed": true, "warnings": [format!("a trigger's type is registered, but not for namespace {namespace}")]})
        }
        Ok(changed) => {
            let replace = |(index, trigger)| json!({"op": "replace", "path": format!("/spec/triggers/{index}"), "value": trigger});
            let patch = Value::from_iter(changed.into_iter().map(replace));
            json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(patch.to_string().into())})
        }
        // The fault is stored already, and must not stand in the way of other writes.
        Err(fault) if request["oldObject"]["spec"]["triggers"] == request["object"]["spec"]["triggers"] => {
            json!({"allowed": true, "warnings": [fault]})
        }
        Err(fault) => json!({"allowed": false, "status": {"code": 400, "message": fault}}),
    };
    response["uid"] = request["uid"].clone();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

/// Chooses by the clock at each handshake. Those are few, since the API server keeps its connections.
struct Presented {
    handle: Handle,
    rotation: Duration,
}

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let [certificate, key] =
            certificate::serving(&self.handle.0.load().secret, Period::at(SystemTime::now(), self.rotation))?;
        let report = |error: &tls::Error| {
            tracing::warn!(cause = rouse_platform::describe(error), "the webhook's Secret is unusable")
        };
        Material::from_pem(Some([("tls.crt", certificate), ("tls.key", key)]), None)
            .inspect_err(report)
            .ok()?
            .pairs
            .pop()
    }
}

impl std::fmt::Debug for Presented {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Presented")
    }
}
