//! A third party's external scaler, for tests. A trigger's metadata tells it what to do.
//!
//! | Key | Effect |
//! |---|---|
//! | `value`, `threshold` | Its metric and the target. It is active while the value is above zero |
//! | `push` | It pushes `true` once. Without this it has no streams |
//! | `hang` | It never answers |
//! | `describe` | Its metric's name is JSON of its own name and the whole reference |

use std::{collections::BTreeMap, fs, net::SocketAddr};

use anyhow::Result;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rouse_proto::external_scaler::{
    external_scaler_server::{ExternalScaler, ExternalScalerServer},
    *,
};
use serde_json::json;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Request, Response, Status,
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};

pub const PORT: u16 = 8080;

pub struct TestScaler {
    pub address: SocketAddr,
    spec: watch::Sender<Option<MetricSpec>>,
    task: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl TestScaler {
    /// Starts the scaler. With `tls`, the PEM of an authority, a certificate and a key, it requires mutual TLS.
    pub fn start(name: &str, address: SocketAddr, tls: Option<[String; 3]>) -> Result<Self> {
        let mut server = Server::builder();
        if let Some([authority, certificate, key]) = tls {
            let config = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
            server = server.tls_config(config.client_ca_root(Certificate::from_pem(authority)))?;
        }
        let (spec, fixed_spec) = watch::channel(None);
        let serve = server.serve_with_incoming(
            ExternalScalerServer::new(Service { name: name.into(), fixed_spec }),
            TcpIncoming::bind(address)?,
        );
        Ok(Self { address, spec, task: AbortOnDropHandle::new(tokio::spawn(serve)) })
    }

    /// Fixes the metric's name and target from now on, whatever a trigger says.
    pub fn set_metric(&self, name: &str, target: i64) {
        self.spec.send_replace(Some(MetricSpec {
            metric_name: name.into(),
            target_size: target,
            ..Default::default()
        }));
    }
}

/// Runs the scaler as a pod's process, under mutual TLS from a Secret that is mounted at `/tls`.
pub async fn serve_as_pod() -> Result<()> {
    let [authority, certificate, key] =
        ["ca.crt", "tls.crt", "tls.key"].map(|file| fs::read_to_string(format!("/tls/{file}")));
    Ok(TestScaler::start("pod", ([0, 0, 0, 0], PORT).into(), Some([authority?, certificate?, key?]))?
        .task
        .await??)
}

struct Service {
    name: String,
    fixed_spec: watch::Receiver<Option<MetricSpec>>,
}

async fn number(object: &ScaledObjectRef, key: &str) -> i64 {
    if object.scaler_metadata.contains_key("hang") {
        std::future::pending().await
    }
    object.scaler_metadata.get(key).and_then(|text| text.parse().ok()).unwrap_or(0)
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    type StreamIsActiveStream = BoxStream<'static, Result<IsActiveResponse, Status>>;
    type StreamMetricSpecStream = BoxStream<'static, Result<GetMetricSpecResponse, Status>>;

    async fn is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<IsActiveResponse>, Status> {
        Ok(Response::new(IsActiveResponse { result: number(request.get_ref(), "value").await > 0 }))
    }

    async fn stream_is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        if !request.get_ref().scaler_metadata.contains_key("push") {
            return Err(Status::unimplemented("poll me"));
        }
        let push = stream::iter([Ok(IsActiveResponse { result: true })]);
        Ok(Response::new(push.chain(stream::pending()).boxed()))
    }

    async fn get_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        let object = request.into_inner();
        let target_size = number(&object, "threshold").await;
        let metadata = BTreeMap::from_iter(object.scaler_metadata);
        let metric_name = if metadata.contains_key("describe") {
            json!({"scaler": self.name, "namespace": object.namespace, "metadata": metadata}).to_string()
        } else {
            "queue".to_owned()
        };
        let spec = self.fixed_spec.borrow().clone().unwrap_or(MetricSpec {
            metric_name,
            target_size,
            ..Default::default()
        });
        Ok(Response::new(GetMetricSpecResponse { metric_specs: vec![spec] }))
    }

    async fn get_metrics(
        &self,
        request: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>, Status> {
        let GetMetricsRequest { scaled_object_ref, metric_name } = request.into_inner();
        let metric_value = number(&scaled_object_ref.unwrap_or_default(), "value").await;
        Ok(Response::new(GetMetricsResponse {
            metric_values: vec![MetricValue { metric_name, metric_value, ..Default::default() }],
        }))
    }

    async fn stream_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamMetricSpecStream>, Status> {
        if !request.get_ref().scaler_metadata.contains_key("push") {
            return Err(Status::unimplemented("poll me"));
        }
        let specs = self.get_metric_spec(request).await?.into_inner();
        Ok(Response::new(stream::iter([Ok(specs)]).chain(stream::pending()).boxed()))
    }
}
