//! KEDA's external scaler protocol.

mod activation;
mod measure;
mod trigger;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use activation::Activation;
use futures::{
    StreamExt,
    future::OptionFuture,
    stream::{self, BoxStream},
};
use rouse_api::route::Route;
use rouse_proto::external_scaler::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, ScaledObjectRef,
    external_scaler_server::ExternalScaler,
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use trigger::{RouteTrigger, Trigger};

use rouse_demand::state::State;

/// KEDA sets no deadline on its calls, so every wait here has one.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// A ScaledObject is often applied a moment before its route, and KEDA keeps a failed
/// `GetMetricSpec` until the object changes.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(2);

/// KEDA changes nothing while a call fails, whereas a zero would have it scale a busy workload down.
fn unknown_demand() -> Status {
    Status::unavailable(
        "the interceptors that would have these requests are not reporting, so demand is unknown",
    )
}

pub(crate) struct Service {
    state: Arc<State>,
    shutdown: CancellationToken,
}

impl Service {
    pub(crate) fn new(state: Arc<State>, shutdown: CancellationToken) -> Self {
        Self { state, shutdown }
    }

    async fn warm(&self) -> Result<(), Status> {
        let warm = timeout(START_TIMEOUT, self.state.warm.cancelled()).await;
        warm.map_err(|_| Status::unavailable("the scaler has not loaded its routes yet"))
    }

    /// The trigger's route, provided that its demand is known.
    async fn measurable(&self, trigger: &RouteTrigger) -> Result<Arc<Route>, Status> {
        self.warm().await?;
        let route = trigger.route(&self.state).ok_or_else(|| trigger.missing())?;
        if !self.state.read(|_, ledger| ledger.knows(&route.key)) {
            return Err(unknown_demand());
        }
        Ok(route)
    }

    /// The trigger's specs: at once if its route exists, and then each time that they change.
    fn specs(&self, trigger: Trigger) -> BoxStream<'static, GetMetricSpecResponse> {
        let trigger = match trigger {
            Trigger::Route(trigger) => trigger,
            Trigger::Interceptors(trigger) => {
                return stream::iter([trigger.specs()]).chain(stream::pending()).boxed();
            }
        };
        let start = (self.state.subscribe(trigger.key.clone()), self.state.clone(), trigger, None);
        let changes = stream::unfold(start, async |(mut subscription, state, trigger, sent)| {
            loop {
                match trigger.route(&state).map(|route| measure::specs(&route)) {
                    Some(specs) if sent.as_ref() != Some(&specs) => {
                        return Some((specs.clone(), (subscription, state, trigger, Some(specs))));
                    }
                    _ => subscription.changed().await,
                }
            }
        });
        changes.boxed()
    }

    /// An item for each time that KEDA should be told `true`. It waits for a route that is missing,
    /// because an error would make KEDA stay away for up to a minute.
    fn pushes(&self, trigger: RouteTrigger) -> BoxStream<'static, ()> {
        let start =
            (self.state.subscribe(trigger.key.clone()), self.state.clone(), trigger, Activation::default());
        let pushes = stream::unfold(start, async |(mut subscription, state, trigger, mut activation)| {
            loop {
                let (route, now) = (trigger.route(&state), state.now());
                let reading = state.read(|_, ledger| ledger.reading(&trigger.key));
                if activation.observe(
                    now,
                    measure::active_until(&reading, route.as_deref(), trigger.linger),
                    reading.need,
                ) {
                    return Some(((), (subscription, state, trigger, activation)));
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

    /// Ends a stream with OK on shutdown, which is the only thing that resets KEDA's backoff.
    fn until_shutdown<T: 'static>(
        &self,
        items: BoxStream<'static, T>,
    ) -> Response<BoxStream<'static, Result<T, Status>>> {
        Response::new(items.map(Ok).take_until(self.shutdown.clone().cancelled_owned()).boxed())
    }
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    type StreamIsActiveStream = BoxStream<'static, Result<IsActiveResponse, Status>>;
    type StreamMetricSpecStream = BoxStream<'static, Result<GetMetricSpecResponse, Status>>;

    async fn is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<IsActiveResponse>, Status> {
        let result = match Trigger::parse(request.get_ref())? {
            // With no interceptor, nothing could ever ask for one.
            Trigger::Interceptors(_) => true,
            Trigger::Route(trigger) => {
                let route = self.measurable(&trigger).await?;
                let reading = self.state.read(|_, ledger| ledger.reading(&trigger.key));
                // At zero, the floor would multiply the next wake.
                let is_floored =
                    route.burst && self.state.observed(&route.key).floor(SystemTime::now()).is_some();
                is_floored || self.state.now() < measure::active_until(&reading, Some(&route), trigger.linger)
            }
        };
        Ok(Response::new(IsActiveResponse { result }))
    }

    async fn stream_is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        let pushes = match Trigger::parse(request.get_ref())? {
            Trigger::Interceptors(_) => stream::iter([()]).chain(stream::pending()).boxed(),
            Trigger::Route(trigger) => self.pushes(trigger),
        };
        Ok(self.until_shutdown(pushes.map(|()| IsActiveResponse { result: true }).boxed()))
    }

    async fn get_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        let trigger = match Trigger::parse(request.get_ref())? {
            Trigger::Interceptors(trigger) => return Ok(Response::new(trigger.specs())),
            Trigger::Route(trigger) => trigger,
        };
        let missing = trigger.missing();
        let give_up = async {
            self.warm().await?;
            sleep(ROUTE_TIMEOUT).await;
            Err(missing)
        };
        let mut specs = self.specs(Trigger::Route(trigger));
        tokio::select! {
            Some(specs) = specs.next() => Ok(Response::new(specs)),
            failure = give_up => failure,
        }
    }

    async fn get_metrics(
        &self,
        request: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>, Status> {
        let GetMetricsRequest { scaled_object_ref, metric_name } = request.into_inner();
        let metric_values = match Trigger::parse(&scaled_object_ref.unwrap_or_default())? {
            Trigger::Interceptors(trigger) => {
                self.warm().await?;
                let total =
                    self.state.read(|_, ledger| ledger.has_data().then(|| ledger.total_concurrency()));
                vec![trigger.value(total.ok_or_else(unknown_demand)?)]
            }
            Trigger::Route(trigger) => {
                let route = self.measurable(&trigger).await?;
                let floor = self
                    .state
                    .observed(&route.key)
                    .floor(SystemTime::now())
                    .filter(|_| route.burst)
                    .unwrap_or(0);
                self.state
                    .read(|_, ledger| measure::values(&route, &metric_name, floor, ledger, self.state.now()))
            }
        };
        Ok(Response::new(GetMetricsResponse { metric_values }))
    }

    async fn stream_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamMetricSpecStream>, Status> {
        Ok(self.until_shutdown(self.specs(Trigger::parse(request.get_ref())?)))
    }
}

#[cfg(test)]
mod tests;
