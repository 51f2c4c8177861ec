//! The admin port: probes, `/listeners`, `/queue`, `/wakes` and the demand stream.
//!
//! Some clusters enforce no NetworkPolicies, so this port decides for itself who may learn of other tenants'
//! clients.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use futures::{
    StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use http::{Extensions, HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use rouse_platform::endpoint::{self, PeerAddress, PeerCertificates};
use rouse_proto::{
    demand::{
        Report, WatchRequest,
        demand_server::{Demand, DemandServer},
    },
    queue::INSTANCE_HEADER,
};
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::{
    gate::demand::Reporter,
    http::routes::LivePorts,
    net::{AdminPods, Lifecycle},
};

/// A request lists the namespaces of one environment variable, which Linux limits to this size.
const MAX_WATCH_REQUEST_BYTES: usize = 128 * 1024;

#[derive(Clone)]
pub(crate) struct Admin {
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) reporter: Arc<Reporter>,
    pub(crate) allowed_callers: Arc<AdminPods>,
    pub(crate) attached: watch::Receiver<LivePorts>,
    /// Cancelling this ends the demand streams.
    pub(crate) stop: CancellationToken,
}

impl Admin {
    pub(crate) async fn respond(self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let response = match request.uri().path() {
            "/livez" => endpoint::text(StatusCode::OK, ""),
            "/readyz" => endpoint::readiness(self.lifecycle.is_ready()),
            endpoint::LISTENERS_PATH => {
                let ports = self.attached.borrow();
                json(&Vec::from_iter(
                    ports.iter().filter(|port| port.is_open.load(Relaxed)).map(|port| port.id),
                ))
            }
            "/queue" => queue(&self.reporter),
            "/wakes" if is_admin(&self.allowed_callers, request.extensions()) => json(&self.reporter.wakes()),
            "/wakes" => endpoint::text(
                StatusCode::FORBIDDEN,
                "only the admin namespace and a port-forward may read this",
            ),
            path if path.starts_with("/rouse.demand.") => {
                return DemandServer::new(self)
                    .max_decoding_message_size(MAX_WATCH_REQUEST_BYTES)
                    .oneshot(request)
                    .await;
            }
            _ => endpoint::phrase(StatusCode::NOT_FOUND),
        };
        Ok(response.map(Body::new))
    }
}

/// Returns whether a call came over a port-forward, over mutual TLS or from a pod of the admin namespace.
fn is_admin(pods: &AdminPods, call: &Extensions) -> bool {
    // Other loopback addresses do not count, because Istio's sidecar passes on every pod's calls from 127.0.0.6.
    let address = call.get::<PeerAddress>();
    call.get::<PeerCertificates>().is_some()
        || address.is_some_and(|&PeerAddress(ip)| {
            ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST || pods.contains(ip)
        })
}

/// Removes what clients sent from a report. All that scaling needs stays, so that a scaler whose address is hidden
/// by the network still wakes apps.
fn without_clients(mut report: Report) -> Report {
    for route in &mut report.routes {
        route.last_request = None;
        route.callers.clear();
        for wake in [&mut route.wake, &mut route.waking].into_iter().flatten() {
            for text in [&mut wake.method, &mut wake.path, &mut wake.user_agent, &mut wake.source] {
                text.clear();
            }
        }
    }
    report
}

fn json(value: &impl Serialize) -> Response<Full<Bytes>> {
    match serde_json::to_vec(value) {
        Ok(json) => endpoint::reply(StatusCode::OK, "application/json", json),
        Err(_) => endpoint::phrase(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

fn queue(reporter: &Reporter) -> Response<Full<Bytes>> {
    let mut response = json(&reporter.counts());
    response.headers_mut().insert(INSTANCE_HEADER, HeaderValue::from(reporter.instance));
    response
}

#[tonic::async_trait]
impl Demand for Admin {
    type WatchStream = BoxStream<'static, Result<Report, Status>>;

    async fn watch(
        &self,
        request: tonic::Request<WatchRequest>,
    ) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let (_, call, WatchRequest { namespaces }) = request.into_parts();
        let pods = self.allowed_callers.clone();
        let is_authorized = move || is_admin(&pods, &call);
        let reports = || self.reporter.clone().subscribe(self.stop.clone());
        // A new scaler calls before its endpoint is listed. It gets another snapshot once that is.
        let redacted = (!is_authorized()).then(|| {
            let is_authorized = is_authorized.clone();
            reports().take_while(move |_| ready(!is_authorized())).map(without_clients)
        });
        let whole = reports().take_while(move |_| ready(is_authorized()));
        let reports = stream::iter(redacted).flatten().chain(whole).map(move |mut report| {
            report.routes.retain(|route| namespaces.is_empty() || namespaces.contains(&route.namespace));
            report
        });
        Ok(tonic::Response::new(reports.map(Ok).boxed()))
    }
}
