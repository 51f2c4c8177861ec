//! Forwards the five calls of KEDA's external scaler protocol to the scaler that each call names.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use rouse_api::registration::NAME_KEY;
use rouse_proto::external_scaler::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, Items, Reply,
    ScaledObjectRef, external_scaler_client::ExternalScalerClient, external_scaler_server::ExternalScaler,
    until_shutdown,
};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, Response, Status, Streaming, transport::Channel};

use crate::{state::Relay, upstream::Upstream};

/// An open stream checks this often that its registration still means the same scaler.
const STREAM_RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The limit is low because a scaler's replies are a few numbers, and all registrations share the relay's memory.
const MAX_REPLY_BYTES: usize = 32 * 1024;

type Client = ExternalScalerClient<Channel>;

pub(crate) struct Service(pub(crate) Arc<Relay>);

/// The registration that a call names.
struct Target {
    relay: Arc<Relay>,
    namespace: String,
    name: String,
}

impl Target {
    fn new(relay: &Arc<Relay>, object: &ScaledObjectRef) -> Result<Self, Status> {
        let name = object.scaler_metadata.get(NAME_KEY).filter(|_| !object.namespace.is_empty());
        let name = name.ok_or_else(|| {
            Status::invalid_argument("a call needs a namespace, and `registration` in its metadata")
        })?;
        Ok(Self { relay: relay.clone(), namespace: object.namespace.clone(), name: name.clone() })
    }

    fn error(&self, code: Code, cause: impl std::fmt::Display) -> Status {
        Status::new(code, format!("registration {:?}: {cause}", self.name))
    }

    /// Adds the registration's name to a scaler's error. The status code is kept, because KEDA acts on it.
    fn forwarded(&self, status: &Status) -> Status {
        self.error(status.code(), root_cause(status))
    }

    async fn upstream(&self) -> Result<Arc<Upstream>, Status> {
        let Relay { directory, upstreams, synced, config, .. } = &*self.relay;
        if timeout(config.timeout, synced.cancelled()).await.is_err() {
            return Err(self.error(Code::Unavailable, "the relay has not loaded its registrations yet"));
        }
        let missing =
            || self.error(Code::NotFound, format!("there is none for namespace {}", self.namespace));
        let (key, registration) = match directory.read().resolve(&self.namespace, &self.name) {
            Some(entry) => (entry.key.clone(), entry.registration.clone()),
            None => return Err(missing()),
        };
        let registration = registration.map_err(|fault| self.error(Code::FailedPrecondition, fault))?;
        upstreams.get(&key, &registration).await.map_err(|fault| self.error(Code::FailedPrecondition, fault))
    }

    /// Returns once the registration's name means another scaler, or the same scaler with other settings.
    async fn superseded(self: Arc<Self>, upstream: Arc<Upstream>) {
        while self.upstream().await.is_ok_and(|current| Arc::ptr_eq(&current, &upstream)) {
            sleep(STREAM_RECHECK_INTERVAL).await;
        }
    }
}

/// Returns the innermost cause of a transport failure, whose own message says little, or else the message.
pub(crate) fn root_cause(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

fn client(channel: &Channel) -> Client {
    Client::new(channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
}

/// Adds the registration's metadata to that of the call.
fn with_metadata(upstream: &Upstream, object: ScaledObjectRef) -> ScaledObjectRef {
    let scaler_metadata = upstream.registration.metadata_for(object.scaler_metadata).into_iter().collect();
    ScaledObjectRef { scaler_metadata, ..object }
}

impl Service {
    async fn call<T, F>(
        &self,
        object: ScaledObjectRef,
        call: impl FnOnce(Client, ScaledObjectRef) -> F,
    ) -> Reply<T>
    where
        F: Future<Output = Reply<T>>,
    {
        let target = Target::new(&self.0, &object)?;
        let limit = self.0.config.timeout;
        let upstream = target.upstream().await?;
        let permit = upstream.call_permits.try_acquire();
        let _permit =
            permit.map_err(|_| target.error(Code::ResourceExhausted, "too many calls are waiting for it"))?;
        let reply = timeout(limit, call(client(&upstream.calls), with_metadata(&upstream, object))).await;
        let reply = reply.map_err(|_| {
            target.error(Code::DeadlineExceeded, format!("the scaler did not answer within {limit:?}"))
        })?;
        reply.map(|reply| Response::new(reply.into_inner())).map_err(|status| target.forwarded(&status))
    }

    /// Forwards a stream. The stream ends with OK when its registration changes or the relay stops, because KEDA
    /// reconnects promptly only after OK.
    async fn stream<T, F>(
        &self,
        object: ScaledObjectRef,
        open: impl FnOnce(Client, ScaledObjectRef) -> F,
        adapt: fn(Items<T>) -> Items<T>,
    ) -> Reply<Items<T>>
    where
        T: Send + 'static,
        F: Future<Output = Reply<Streaming<T>>> + Send + 'static,
    {
        let target = Arc::new(Target::new(&self.0, &object)?);
        let upstream = target.upstream().await?;
        // The call is not awaited here, because a scaler may send no headers until it has something to say.
        let opened = stream::once(open(client(&upstream.streams), with_metadata(&upstream, object)));
        let superseded = target.clone().superseded(upstream);
        let items = opened.map_ok(Response::into_inner).try_flatten();
        let items = items.map_err(move |status| target.forwarded(&status));
        until_shutdown(adapt(items.boxed()).take_until(superseded), &self.0.shutdown)
    }
}

/// Keeps the stream open and silent if the scaler cannot push. The webhook makes every registered trigger a push
/// trigger, even for a scaler that can only be polled.
fn idle_if_unimplemented(pushes: Items<IsActiveResponse>) -> Items<IsActiveResponse> {
    let pushes = pushes.then(async |push| match push {
        Err(status) if status.code() == Code::Unimplemented => std::future::pending().await,
        push => push,
    });
    pushes.boxed()
}

#[tonic::async_trait]
impl ExternalScaler for Service {
    type StreamIsActiveStream = Items<IsActiveResponse>;
    type StreamMetricSpecStream = Items<GetMetricSpecResponse>;

    async fn is_active(&self, request: Request<ScaledObjectRef>) -> Reply<IsActiveResponse> {
        let call = |mut scaler: Client, object| async move { scaler.is_active(object).await };
        self.call(request.into_inner(), call).await
    }

    async fn get_metric_spec(&self, request: Request<ScaledObjectRef>) -> Reply<GetMetricSpecResponse> {
        let call = |mut scaler: Client, object| async move { scaler.get_metric_spec(object).await };
        self.call(request.into_inner(), call).await
    }

    async fn get_metrics(&self, request: Request<GetMetricsRequest>) -> Reply<GetMetricsResponse> {
        let GetMetricsRequest { scaled_object_ref, metric_name } = request.into_inner();
        let call = |mut scaler: Client, object| async move {
            scaler.get_metrics(GetMetricsRequest { scaled_object_ref: Some(object), metric_name }).await
        };
        self.call(scaled_object_ref.unwrap_or_default(), call).await
    }

    async fn stream_is_active(&self, request: Request<ScaledObjectRef>) -> Reply<Items<IsActiveResponse>> {
        let open = |mut scaler: Client, object| async move { scaler.stream_is_active(object).await };
        self.stream(request.into_inner(), open, idle_if_unimplemented).await
    }

    async fn stream_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Reply<Items<GetMetricSpecResponse>> {
        let open = |mut scaler: Client, object| async move { scaler.stream_metric_spec(object).await };
        self.stream(request.into_inner(), open, |specs| specs).await
    }
}
