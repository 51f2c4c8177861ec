//! Watches the ScaledObjects that name routes, and keeps what each allows the scaler to do to its workload.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::{
    Client,
    api::{ApiResource, DynamicObject},
};
use parking_lot::{Mutex, MutexGuard};
use rouse_api::{
    ObjectKey,
    burst::{BurstLimits, Start, polling_interval},
    route::{RouteKind, decode_spec},
    scaled_object::{self, DEFAULT_MAX_REPLICAS, ScaledObjectSpec},
    workload::WorkloadId,
};
use rouse_platform::{
    cluster::{Quota, Scope, Watch, status},
    source::Feed,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(super) struct ScaledObjects {
    objects: Mutex<HashMap<ObjectKey, ScaledObject>>,
    synced: CancellationToken,
}

/// There may be thousands of these, so the large parts are kept out of line, where a reader can also share them.
pub(super) struct ScaledObject {
    pub(super) routes: Box<[(RouteKind, ObjectKey)]>,
    pub(super) burst_limits: Option<Arc<BurstLimits>>,
    start: Option<Arc<Start>>,
    pub(super) workload: WorkloadId,
    /// This is `None` until KEDA has found the workload's kind.
    pub(super) resource: Option<Arc<ApiResource>>,
    /// The replicas that the workload would have without Rouse.
    pub(super) usual_replicas: u64,
    /// The setting for which the workload must not be taken to zero.
    pub(super) held_up_by: Option<String>,
    /// The type of a trigger that names no route.
    pub(super) other_trigger: Option<String>,
    pub(super) polling_interval: Duration,
    /// KEDA is running, and holds the workload at the replicas of its `fallback`.
    pub(super) is_falling_back: bool,
    last_active_time: Option<Box<str>>,
    /// The time at which `last_active_time` was seen to change. It is on our own clock, since KEDA's may differ.
    pub(super) last_poll: Instant,
}

impl ScaledObject {
    fn new(key: &ObjectKey, object: &DynamicObject) -> Option<Self> {
        let spec = decode_spec::<ScaledObjectSpec>(object, drop).ok()?;
        let original = object.data["status"]["originalReplicaCount"].as_i64().unwrap_or(0);
        let original = original.min(spec.max_replica_count.unwrap_or(DEFAULT_MAX_REPLICAS).into());
        let named = spec.triggers.iter().filter_map(|trigger| trigger.route());
        let routes: Box<[_]> = named.map(|(kind, name)| (kind, key.sibling(name))).collect();
        (!routes.is_empty()).then(|| Self {
            routes,
            burst_limits: BurstLimits::of(object).ok().map(Arc::new),
            start: Start::of(object).map(Arc::new),
            workload: WorkloadId::new(key, &spec.scale_target_ref),
            resource: scaled_object::scaled_workload(object).map(|(resource, _)| Arc::new(resource)),
            usual_replicas: original.max(spec.min_replica_count.unwrap_or(0).into()).max(1).unsigned_abs(),
            held_up_by: scaled_object::held_up_by(object),
            other_trigger: spec.triggers.iter().find(|it| it.route().is_none()).map(|it| it.kind.clone()),
            polling_interval: polling_interval(object),
            is_falling_back: status::condition(object, "Fallback").is_some_and(|it| it["status"] == "True"),
            last_active_time: object.data["status"]["lastActiveTime"].as_str().map(Box::from),
            last_poll: Instant::now(),
        })
    }
}

impl ScaledObjects {
    pub(super) async fn follow(&self, client: &Client, scope: &Scope) -> ! {
        let mut feed = Feed::default();
        let watch = Watch::new(client, scaled_object::resource()).optional().quota(Quota::others());
        watch.feed(&mut feed, scope, |key, object| {
            let scaled = object.and_then(|object| ScaledObject::new(&key, &object));
            (key, scaled)
        });
        loop {
            let changes = feed.next().await;
            let mut objects = self.objects.lock();
            for (key, scaled) in changes {
                let before = objects.remove(&key);
                let Some(mut scaled) = scaled else { continue };
                if let Some(before) = before
                    && before.last_active_time == scaled.last_active_time
                {
                    scaled.last_poll = before.last_poll;
                }
                objects.insert(key, scaled);
            }
            if feed.is_synced() {
                self.synced.cancel();
            }
        }
    }

    pub(super) async fn until_synced(&self) {
        self.synced.cancelled().await;
    }

    /// Returns the ScaledObjects of an InterceptorRoute that allow a burst.
    pub(super) fn burst_limits(&self, route: &ObjectKey) -> Vec<(ObjectKey, Arc<BurstLimits>)> {
        let named = (RouteKind::InterceptorRoute, route.clone());
        let objects = self.objects.lock();
        let scaling = objects.iter().filter(|(_, scaled)| scaled.routes.contains(&named));
        scaling.filter_map(|(key, scaled)| Some((key.clone(), scaled.burst_limits.clone()?))).collect()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<ObjectKey, ScaledObject>> {
        self.objects.lock()
    }

    /// Returns the workloads that KEDA would start when this route turns active.
    pub(super) fn starts(&self, route: &ObjectKey) -> Vec<Arc<Start>> {
        let objects = self.objects.lock();
        let scaling = objects.values().filter(|scaled| scaled.routes.iter().any(|(_, key)| key == route));
        scaling.filter_map(|scaled| scaled.start.clone()).collect()
    }
}
