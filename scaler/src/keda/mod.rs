//! Answers the five calls of KEDA's external scaler protocol.

mod activation;
mod measure;
mod trigger;

use std::{sync::Arc, time::Duration};

use activation::Activation;
use futures::{
    StreamExt,
    future::OptionFuture,
    stream::{self, BoxStream},
};
use rouse_demand::{Demand, Store, Unknown, View};
use rouse_proto::external_scaler::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, Items, MetricValue,
    Reply, ScaledObjectRef, external_scaler_server::ExternalScaler, until_shutdown,
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use trigger::{RouteTrigger, Trigger};

/// KEDA sets no deadline on its calls, so every wait here has one.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// `GetMetricSpec` waits this long for a missing route. A ScaledObject is often applied a moment before its route, and
/// KEDA does not repeat a failed call until the ScaledObject changes.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(2);

/// KEDA changes nothing while a call fails, whereas a zero would have it scale a busy workload down.
fn unknown_demand(_: Unknown) -> Status {
    Status::unavailable(
        "the interceptors that would have these requests are not reporting, so demand is unknown",
    )
}

pub(crate) struct Service {
    pub(crate) store: Arc<Store>,
    pub(crate) shutdown: CancellationToken,
}

impl Service {
    async fn until_warm(&self) -> Result<(), Status> {
        let warm = timeout(START_TIMEOUT, self.store.until_warm()).await;
        warm.map_err(|_| Status::unavailable("the scaler has not loaded its routes yet"))
    }

    /// Calls `read` with the demand for the trigger's route. Fails if the route is missing or its demand is unknown.
    async fn with_demand<T>(&self, trigger: &RouteTrigger, read: impl Fn(Demand) -> T) -> Result<T, Status> {
        self.until_warm().await?;
        self.store.read(|view| {
            let route = trigger.route(view).ok_or_else(|| trigger.not_found_error())?;
            view.demand(route).map(read).map_err(unknown_demand)
        })
    }

    /// Yields the trigger's specs as soon as its route exists, and again each time that they change.
    fn specs(&self, trigger: RouteTrigger) -> BoxStream<'static, GetMetricSpecResponse> {
        let start = (self.store.subscribe(trigger.key.clone()), self.store.clone(), trigger, None);
        let changes = stream::unfold(start, async |(mut subscription, store, trigger, sent)| {
            loop {
                match store.read(|view| trigger.route(view).map(measure::specs)) {
                    Some(specs) if sent.as_ref() != Some(&specs) => {
                        return Some((specs.clone(), (subscription, store, trigger, Some(specs))));
                    }
                    _ => subscription.changed().await,
                }
            }
        });
        changes.boxed()
    }

    /// Yields each time that KEDA should be told `true`. The stream waits for a missing route, because an error would
    /// make KEDA back off for up to a minute.
    fn pushes(&self, trigger: RouteTrigger) -> BoxStream<'static, ()> {
        let start =
            (self.store.subscribe(trigger.key.clone()), self.store.clone(), trigger, Activation::default());
        let pushes = stream::unfold(start, async |(mut subscription, store, trigger, mut activation)| {
            loop {
                let (now, should_push) = store.read(|view| {
                    // A sign of use is worth a push even while the whole of the demand is unknown.
                    let active_until = view.active_until(&trigger.key, trigger.route(view), trigger.linger);
                    (view.now, activation.observe(view.now, active_until, view.activity(&trigger.key).need))
                });
                if should_push {
                    return Some(((), (subscription, store, trigger, activation)));
                }
                let repeat = activation.next_repeat().map(|at| sleep(at.saturating_sub(now)));
                tokio::select! {
                    () = subscription.changed() => {}
                    Some(()) = OptionFuture::from(repeat) => {}
                }
            }
        });
        pushes.boxed()
    }
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    type StreamIsActiveStream = Items<IsActiveResponse>;
    type StreamMetricSpecStream = Items<GetMetricSpecResponse>;

    async fn is_active(&self, request: Request<ScaledObjectRef>) -> Reply<IsActiveResponse> {
        let result = match Trigger::parse(request.get_ref())? {
            // The interceptors never scale to zero, because no request could then be seen to wake them.
            Trigger::Interceptors(_) => true,
            Trigger::Route(trigger) => self.with_demand(&trigger, |it| it.is_active(trigger.linger)).await?,
        };
        Ok(Response::new(IsActiveResponse { result }))
    }

    async fn stream_is_active(&self, request: Request<ScaledObjectRef>) -> Reply<Items<IsActiveResponse>> {
        let pushes = match Trigger::parse(request.get_ref())? {
            Trigger::Interceptors(_) => stream::iter([()]).chain(stream::pending()).boxed(),
            Trigger::Route(trigger) => self.pushes(trigger),
        };
        until_shutdown(pushes.map(|()| Ok(IsActiveResponse { result: true })), &self.shutdown)
    }

    async fn get_metric_spec(&self, request: Request<ScaledObjectRef>) -> Reply<GetMetricSpecResponse> {
        let trigger = match Trigger::parse(request.get_ref())? {
            Trigger::Interceptors(spec) => return Ok(Response::new(spec.into())),
            Trigger::Route(trigger) => trigger,
        };
        let not_found = trigger.not_found_error();
        let give_up = async {
            self.until_warm().await?;
            sleep(ROUTE_TIMEOUT).await;
            Err(not_found)
        };
        let mut specs = self.specs(trigger);
        tokio::select! {
            Some(specs) = specs.next() => Ok(Response::new(specs)),
            failure = give_up => failure,
        }
    }

    async fn get_metrics(&self, request: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let GetMetricsRequest { scaled_object_ref, metric_name } = request.into_inner();
        let metric_values = match Trigger::parse(&scaled_object_ref.unwrap_or_default())? {
            Trigger::Interceptors(spec) => {
                self.until_warm().await?;
                let concurrency = self.store.read(View::total_concurrency).map_err(unknown_demand)?;
                vec![MetricValue::new(spec.metric_name, concurrency as f64)]
            }
            Trigger::Route(trigger) => {
                self.with_demand(&trigger, |demand| {
                    let floor = demand.burst_floor();
                    let rate = |metric| demand.rate_metric(metric);
                    measure::values(demand.route, &metric_name, floor, demand.concurrency(), rate)
                })
                .await?
            }
        };
        Ok(Response::new(GetMetricsResponse { metric_values }))
    }

    async fn stream_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Reply<Items<GetMetricSpecResponse>> {
        let specs = match Trigger::parse(request.get_ref())? {
            Trigger::Interceptors(spec) => stream::iter([spec.into()]).chain(stream::pending()).boxed(),
            Trigger::Route(trigger) => self.specs(trigger),
        };
        until_shutdown(specs.map(Ok), &self.shutdown)
    }
}

#[cfg(test)]
mod tests;
