//! Does for one local workload what KEDA and an HPA do, through the same gRPC calls.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rouse_api::{
    ObjectKey,
    scaled_object::{DEFAULT_COOLDOWN_SECONDS, DEFAULT_MAX_REPLICAS, ScaledObjectSpec},
};
use rouse_proto::external_scaler::{
    GetMetricsRequest, ScaledObjectRef, external_scaler_client::ExternalScalerClient,
};
use tokio::time::{Instant, timeout};
use tonic::{Status, transport::Channel};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The linger time has to span two polls, which are far closer together here than in KEDA.
const DEFAULT_LINGER: &str = "1s";

pub(super) struct Autoscaler {
    client: ExternalScalerClient<Channel>,
    triggers: Vec<ScaledObjectRef>,
    pushes: BoxStream<'static, ()>,
    min_replicas: usize,
    max_replicas: usize,
    cooldown: Duration,
    /// The replica counts asked for within the cooldown. The first is the oldest and highest, and applies.
    recent: VecDeque<(Instant, usize)>,
}

impl Autoscaler {
    pub(super) fn new(scaler: Channel, key: &ObjectKey, spec: &ScaledObjectSpec, running: usize) -> Self {
        let client = ExternalScalerClient::new(scaler);
        let mut triggers = Vec::new();
        for trigger in &spec.triggers {
            let mut scaler_metadata = HashMap::from([("linger".into(), DEFAULT_LINGER.into())]);
            scaler_metadata.extend(trigger.metadata.clone());
            let namespace = key.namespace.to_string();
            triggers.push(ScaledObjectRef { name: key.name.to_string(), namespace, scaler_metadata });
        }
        // A stream is never reopened: the scaler is in this process, and polls make up for a broken one.
        let pushes = stream::select_all(triggers.iter().cloned().map(|trigger| {
            let mut client = client.clone();
            let opened = stream::once(async move { client.stream_is_active(trigger).await.ok() });
            opened.flat_map(|response| stream::iter(response).flat_map(tonic::Response::into_inner)).boxed()
        }));
        // Manifests with a negative value here have been refused.
        let count = |given: Option<i32>, default| given.unwrap_or(default).unsigned_abs() as usize;
        let min_replicas = count(spec.min_replica_count, 0);
        Self {
            client,
            triggers,
            pushes: pushes.filter_map(async |push| push.ok().map(drop)).chain(stream::pending()).boxed(),
            min_replicas,
            max_replicas: count(spec.max_replica_count, DEFAULT_MAX_REPLICAS).max(min_replicas),
            cooldown: Duration::from_secs(count(spec.cooldown_period, DEFAULT_COOLDOWN_SECONDS) as u64),
            recent: [(Instant::now(), running)].into(),
        }
    }

    /// Waits for a push or the next poll, and returns the number of processes to run.
    pub(super) async fn next(&mut self) -> usize {
        let desired = match timeout(POLL_INTERVAL, self.pushes.next()).await {
            Ok(_) => Some(1),
            // A poll that fails says nothing about demand, so the number of processes stays as it is.
            Err(_) => timeout(CALL_TIMEOUT, self.poll()).await.ok().and_then(Result::ok),
        };
        if let Some(desired) = desired {
            let now = Instant::now();
            self.recent
                .retain(|&(at, earlier)| earlier > desired && now - at < self.cooldown.max(POLL_INTERVAL));
            self.recent.push_back((now, desired));
        }
        self.recent.front().map_or(0, |&(_, desired)| desired).clamp(self.min_replicas, self.max_replicas)
    }

    pub(super) fn skip_cooldown(&mut self) {
        self.recent.clear();
    }

    async fn poll(&mut self) -> Result<usize, Status> {
        let mut desired = 0;
        for trigger in &self.triggers {
            if !self.client.is_active(trigger.clone()).await?.into_inner().result {
                continue;
            }
            desired = desired.max(1);
            for spec in self.client.get_metric_spec(trigger.clone()).await?.into_inner().metric_specs {
                let scaled_object_ref = Some(trigger.clone());
                let request = GetMetricsRequest { scaled_object_ref, metric_name: spec.metric_name };
                for value in self.client.get_metrics(request).await?.into_inner().metric_values {
                    desired =
                        desired.max((value.metric_value_float / spec.target_size_float).ceil() as usize);
                }
            }
        }
        Ok(desired)
    }
}
