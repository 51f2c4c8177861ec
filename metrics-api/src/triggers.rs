//! The collectors as an external scaler, for clusters in which both metrics APIs are taken.
//!
//! It believes the namespace in a call, which KEDA fills in. So nobody else may call it.

use std::{sync::Arc, time::Duration};

use crate::hpa::{COLLECTORS, Trigger};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rouse_api::ObjectKey;
use rouse_proto::external_scaler::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec, MetricValue,
    ScaledObjectRef, external_scaler_server::ExternalScaler,
};
use tokio::time::sleep;
use tonic::{Request, Response, Status};

use super::Server;
use crate::collectors::Owner;

/// Only of the last sample. The source is polled at its own interval.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

type Items<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Service(pub(super) Arc<Server>);

struct Asked {
    server: Arc<Server>,
    owner: Owner,
    trigger: Trigger,
}

impl Asked {
    async fn value(&self) -> Result<f64, Status> {
        if !self.server.is_ready() {
            return Err(Status::unavailable("the server has not loaded its objects yet"));
        }
        let (_, value) =
            self.server.total(&self.owner, &self.trigger.collector).await.map_err(Status::unavailable)?;
        if value.is_finite() { Ok(value) } else { Err(Status::unavailable("the value is out of range")) }
    }

    async fn is_active(&self) -> Result<bool, Status> {
        Ok(self.value().await? > self.trigger.activation_threshold)
    }

    fn specs(&self) -> GetMetricSpecResponse {
        let Trigger { metric_name, threshold, .. } = &self.trigger;
        let spec = MetricSpec {
            metric_name: metric_name.clone(),
            target_size: threshold.ceil() as i64,
            target_size_float: *threshold,
        };
        GetMetricSpecResponse { metric_specs: vec![spec] }
    }
}

impl Service {
    fn read(&self, object: ScaledObjectRef) -> Result<Asked, Status> {
        if !self.0.config.interceptors.scope.includes(&object.namespace) {
            return Err(Status::permission_denied(format!("namespace {:?} is not served", object.namespace)));
        }
        let trigger = Trigger::parse(object.scaler_metadata.into_iter().collect());
        let trigger = trigger.map_err(|fault| Status::invalid_argument(format!("{fault}. {COLLECTORS}")))?;
        Ok(Asked {
            server: self.0.clone(),
            owner: Owner::ScaledObject(ObjectKey::new(&object.namespace, &object.name)),
            trigger,
        })
    }

    /// Only a stream that ends with OK has KEDA come back promptly.
    fn until_shutdown<T: 'static>(&self, items: BoxStream<'static, T>) -> Response<Items<T>> {
        Response::new(items.map(Ok).take_until(self.0.shutdown.clone().cancelled_owned()).boxed())
    }
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    type StreamIsActiveStream = Items<IsActiveResponse>;
    type StreamMetricSpecStream = Items<GetMetricSpecResponse>;

    async fn is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<IsActiveResponse>, Status> {
        Ok(Response::new(IsActiveResponse { result: self.read(request.into_inner())?.is_active().await? }))
    }

    /// Pushes `true` each time that the trigger turns active.
    async fn stream_is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        let pushes =
            stream::unfold((self.read(request.into_inner())?, false), async |(asked, mut was_active)| {
                loop {
                    let is_active = asked.is_active().await.unwrap_or(was_active);
                    if !std::mem::replace(&mut was_active, is_active) && is_active {
                        return Some((IsActiveResponse { result: true }, (asked, true)));
                    }
                    sleep(LOOK_INTERVAL).await;
                }
            });
        Ok(self.until_shutdown(pushes.boxed()))
    }

    async fn get_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        Ok(Response::new(self.read(request.into_inner())?.specs()))
    }

    async fn get_metrics(
        &self,
        request: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>, Status> {
        let asked = self.read(request.into_inner().scaled_object_ref.unwrap_or_default())?;
        let value = asked.value().await?;
        let value = MetricValue {
            metric_name: asked.trigger.metric_name,
            metric_value: value.ceil() as i64,
            metric_value_float: value,
        };
        Ok(Response::new(GetMetricsResponse { metric_values: vec![value] }))
    }

    async fn stream_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamMetricSpecStream>, Status> {
        Ok(self.until_shutdown(
            stream::iter([self.read(request.into_inner())?.specs()]).chain(stream::pending()).boxed(),
        ))
    }
}
