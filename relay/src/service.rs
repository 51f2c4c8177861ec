//! KEDA's five calls, passed on.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use rouse_api::registration::NAME_KEY;
use rouse_proto::external_scaler::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, ScaledObjectRef,
    external_scaler_client::ExternalScalerClient, external_scaler_server::ExternalScaler,
};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, Response, Status, Streaming, transport::Channel};

use super::{Relay, upstream::Upstream};

/// How often a stream checks that its registration still means the same scaler.
const STREAM_RECHECK: Duration = Duration::from_secs(2);

/// A scaler's replies are a few numbers, and all registrations share the relay's memory.
const MAX_REPLY_BYTES: usize = 32 * 1024;

type Client = ExternalScalerClient<Channel>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Service(pub(super) Arc<Relay>);

/// The registration that a call names.
struct Named {
    relay: Arc<Relay>,
    namespace: String,
    name: String,
}

impl Named {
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

    /// Keeps the code, which KEDA acts on.
    fn passed_on(&self, status: &Status) -> Status {
        self.error(status.code(), explain(status))
    }

    async fn upstream(&self) -> Result<Arc<Upstream>, Status> {
        let synced = timeout(self.relay.config.timeout, self.relay.synced.cancelled()).await;
        synced
            .map_err(|_| self.error(Code::Unavailable, "the relay has not loaded its registrations yet"))?;
        let entry = self
            .relay
            .directory
            .read()
            .resolve(&self.namespace, &self.name)
            .map(|entry| (entry.key.clone(), entry.registration.clone()));
        let (key, registration) = entry.ok_or_else(|| {
            self.error(Code::NotFound, format!("there is none for namespace {}", self.namespace))
        })?;
        let registration = registration.map_err(|fault| self.error(Code::FailedPrecondition, fault))?;
        self.relay
            .upstreams
            .get(&key, &registration)
            .await
            .map_err(|fault| self.error(Code::FailedPrecondition, fault))
    }

    /// Returns once the name means another scaler, or the same one with other settings.
    async fn superseded(self: Arc<Self>, upstream: Arc<Upstream>) {
        while self.upstream().await.is_ok_and(|current| Arc::ptr_eq(&current, &upstream)) {
            sleep(STREAM_RECHECK).await;
        }
    }
}

/// A transport's failure has its cause behind the message.
pub(super) fn explain(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

fn client(channel: &Channel) -> Client {
    Client::new(channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
}

fn completed(upstream: &Upstream, object: ScaledObjectRef) -> ScaledObjectRef {
    let scaler_metadata = upstream.registration.metadata_for(object.scaler_metadata).into_iter().collect();
    ScaledObjectRef { scaler_metadata, ..object }
}

impl Service {
    async fn call<T, F>(
        &self,
        object: ScaledObjectRef,
        call: impl FnOnce(Client, ScaledObjectRef) -> F,
    ) -> Result<Response<T>, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (named, limit) = (Named::new(&self.0, &object)?, self.0.config.timeout);
        let upstream = named.upstream().await?;
        let _room = upstream
            .room
            .try_acquire()
            .map_err(|_| named.error(Code::ResourceExhausted, "too many calls are waiting for it"))?;
        let reply = timeout(limit, call(client(&upstream.calls), completed(&upstream, object))).await;
        let reply = reply.map_err(|_| {
            named.error(Code::DeadlineExceeded, format!("the scaler did not answer within {limit:?}"))
        })?;
        reply.map(|reply| Response::new(reply.into_inner())).map_err(|status| named.passed_on(&status))
    }

    /// It ends with OK when it is superseded or we stop, since only that has KEDA come back promptly.
    async fn stream<T, F>(
        &self,
        object: ScaledObjectRef,
        open: impl FnOnce(Client, ScaledObjectRef) -> F,
        adapt: fn(Items<T>) -> Items<T>,
    ) -> Result<Response<Items<T>>, Status>
    where
        T: Send + 'static,
        F: Future<Output = Result<Response<Streaming<T>>, Status>> + Send + 'static,
    {
        let named = Arc::new(Named::new(&self.0, &object)?);
        let upstream = named.upstream().await?;
        // Not awaited here: a scaler may send no headers until it has something to say.
        let opened = stream::once(open(client(&upstream.streams), completed(&upstream, object)));
        let superseded = named.clone().superseded(upstream);
        let items =
            opened.map_ok(Response::into_inner).try_flatten().map_err(move |status| named.passed_on(&status));
        Ok(Response::new(
            adapt(items.boxed())
                .take_until(superseded)
                .take_until(self.0.shutdown.clone().cancelled_owned())
                .boxed(),
        ))
    }
}

/// Every ScaledObject is rewritten to a push trigger, also for a scaler that can only be polled.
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

    async fn is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<IsActiveResponse>, Status> {
        self.call(request.into_inner(), |mut scaler, object| async move { scaler.is_active(object).await })
            .await
    }

    async fn get_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        self.call(
            request.into_inner(),
            |mut scaler, object| async move { scaler.get_metric_spec(object).await },
        )
        .await
    }

    async fn get_metrics(
        &self,
        request: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>, Status> {
        let GetMetricsRequest { scaled_object_ref, metric_name } = request.into_inner();
        let call = |mut scaler: Client, object| async move {
            scaler.get_metrics(GetMetricsRequest { scaled_object_ref: Some(object), metric_name }).await
        };
        self.call(scaled_object_ref.unwrap_or_default(), call).await
    }

    async fn stream_is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        let open = |mut scaler: Client, object| async move { scaler.stream_is_active(object).await };
        self.stream(request.into_inner(), open, idle_if_unimplemented).await
    }

    async fn stream_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamMetricSpecStream>, Status> {
        let open = |mut scaler: Client, object| async move { scaler.stream_metric_spec(object).await };
        self.stream(request.into_inner(), open, |specs| specs).await
    }
}
