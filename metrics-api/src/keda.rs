//! Serves the collectors to KEDA as an external scaler, for clusters in which other adapters have both metrics APIs.
//!
//! The service trusts the namespace in a call, which KEDA fills in. So nobody but KEDA may call it.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use rouse_api::ObjectKey;
use rouse_platform::cluster::Scope;
use rouse_proto::external_scaler::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, Items, MetricSpec,
    MetricValue, Reply, ScaledObjectRef, external_scaler_server::ExternalScaler, until_shutdown,
};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::{
    collectors::{Collectors, Owner},
    hpa::{COLLECTORS_HINT, Trigger},
};

/// A stream checks the latest sample this often. The source itself is polled at the collector's own interval.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) collectors: Arc<Collectors>,
    pub(crate) scope: Scope,
    /// This token is cancelled once the routes and their demand have loaded.
    pub(crate) loaded: CancellationToken,
    pub(crate) shutdown: CancellationToken,
}

/// One of KEDA's calls, with its trigger parsed.
struct Call {
    service: Service,
    owner: Owner,
    trigger: Trigger,
}

impl Call {
    async fn value(&self) -> Result<f64, Status> {
        if !self.service.loaded.is_cancelled() {
            return Err(Status::unavailable("the server has not loaded its objects yet"));
        }
        let total = self.service.collectors.total(&self.owner, &self.trigger.collector).await;
        let (_, value) = total.map_err(Status::unavailable)?;
        if value.is_finite() { Ok(value) } else { Err(Status::unavailable("the value is out of range")) }
    }

    async fn is_active(&self) -> Result<bool, Status> {
        Ok(self.value().await? > self.trigger.activation_threshold)
    }

    fn specs(&self) -> GetMetricSpecResponse {
        MetricSpec::new(self.trigger.metric_name.clone(), self.trigger.threshold).into()
    }
}

impl Service {
    fn parse(&self, object: ScaledObjectRef) -> Result<Call, Status> {
        if !self.scope.includes(&object.namespace) {
            return Err(Status::permission_denied(format!("namespace {:?} is not served", object.namespace)));
        }
        let trigger = Trigger::parse(object.scaler_metadata.into_iter().collect());
        let trigger =
            trigger.map_err(|fault| Status::invalid_argument(format!("{fault}. {COLLECTORS_HINT}")))?;
        let owner = Owner::ScaledObject(ObjectKey::new(&object.namespace, &object.name));
        Ok(Call { service: self.clone(), owner, trigger })
    }
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    type StreamIsActiveStream = Items<IsActiveResponse>;
    type StreamMetricSpecStream = Items<GetMetricSpecResponse>;

    async fn is_active(&self, request: Request<ScaledObjectRef>) -> Reply<IsActiveResponse> {
        Ok(Response::new(IsActiveResponse { result: self.parse(request.into_inner())?.is_active().await? }))
    }

    /// Pushes `true` each time that the trigger turns active.
    async fn stream_is_active(&self, request: Request<ScaledObjectRef>) -> Reply<Items<IsActiveResponse>> {
        let pushes =
            stream::unfold((self.parse(request.into_inner())?, false), async |(call, mut was_active)| {
                loop {
                    let is_active = call.is_active().await.unwrap_or(was_active);
                    if is_active && !was_active {
                        return Some((IsActiveResponse { result: true }, (call, true)));
                    }
                    was_active = is_active;
                    sleep(CHECK_INTERVAL).await;
                }
            });
        until_shutdown(pushes.boxed().map(Ok), &self.shutdown)
    }

    async fn get_metric_spec(&self, request: Request<ScaledObjectRef>) -> Reply<GetMetricSpecResponse> {
        Ok(Response::new(self.parse(request.into_inner())?.specs()))
    }

    async fn get_metrics(&self, request: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let call = self.parse(request.into_inner().scaled_object_ref.unwrap_or_default())?;
        let value = call.value().await?;
        let metric_values = vec![MetricValue::new(call.trigger.metric_name, value)];
        Ok(Response::new(GetMetricsResponse { metric_values }))
    }

    async fn stream_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Reply<Items<GetMetricSpecResponse>> {
        let specs = self.parse(request.into_inner())?.specs();
        until_shutdown(stream::iter([Ok(specs)]).chain(stream::pending()), &self.shutdown)
    }
}
