//! The admin port: probes, `/queue`, `/wakes` and the demand stream.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use rouse_platform::endpoint;
use rouse_proto::{
    demand::{
        Report, WatchRequest,
        demand_server::{Demand, DemandServer},
    },
    queue::INSTANCE_HEADER,
};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::{ServiceExt, util::BoxCloneService};

use crate::{demand::Reporter, server::Lifecycle};

pub(crate) fn service(
    lifecycle: Arc<Lifecycle>,
    reporter: Arc<Reporter>,
    stop: CancellationToken,
) -> BoxCloneService<Request<Incoming>, Response<Body>, Infallible> {
    let stream = DemandServer::new(DemandStream { reporter: reporter.clone(), stop });
    BoxCloneService::new(tower::service_fn(move |request: Request<Incoming>| {
        let (lifecycle, reporter, stream) = (lifecycle.clone(), reporter.clone(), stream.clone());
        async move {
            let response = match request.uri().path() {
                "/livez" => endpoint::text(StatusCode::OK, ""),
                "/readyz" => endpoint::readiness(lifecycle.is_ready()),
                "/queue" => queue(&reporter),
                "/wakes" => json(&reporter.wakes()),
                path if path.starts_with("/rouse.demand.") => return stream.oneshot(request).await,
                _ => endpoint::phrase(StatusCode::NOT_FOUND),
            };
            Ok(response.map(Body::new))
        }
    }))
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

struct DemandStream {
    reporter: Arc<Reporter>,
    stop: CancellationToken,
}

#[tonic::async_trait]
impl Demand for DemandStream {
    type WatchStream = BoxStream<'static, Result<Report, Status>>;

    async fn watch(
        &self,
        request: tonic::Request<WatchRequest>,
    ) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let WatchRequest { namespaces } = request.into_inner();
        let reports = self.reporter.clone().subscribe(self.stop.clone()).map(move |mut report| {
            report.routes.retain(|route| namespaces.is_empty() || namespaces.contains(&route.namespace));
            report
        });
        Ok(tonic::Response::new(reports.map(Ok).boxed()))
    }
}
