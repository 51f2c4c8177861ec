//! The ScaledObjects that name routes, and what each allows us to do to its workload.

use std::{collections::HashMap, time::Duration};

use kube::{Client, api::DynamicObject};
use parking_lot::Mutex;
use rouse_api::{
    ObjectKey,
    burst::{Leeway, Start, polling_interval},
    route::{RouteKind, decode_spec},
    scaled_object::{self, ScaledObjectSpec},
};
use rouse_platform::{
    cluster::{Scope, Watch, status},
    source::Feed,
};
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct ScaledObjects(Mutex<HashMap<ObjectKey, Scaled>>);

struct Scaled {
    routes: Vec<(RouteKind, ObjectKey)>,
    leeway: Option<Leeway>,
    start: Option<Start>,
    polling_interval: Duration,
    /// KEDA is there, and holds the workload at its `fallback`.
    is_falling_back: bool,
    last_active_time: Option<String>,
    /// When `last_active_time` was seen to change. Our own clock is used, since KEDA's may differ.
    last_poll: Instant,
}

/// A ScaledObject whose workload may be grown, and how KEDA has been polling it.
pub(super) struct Polled {
    pub(super) key: ObjectKey,
    pub(super) routes: Vec<ObjectKey>,
    pub(super) leeway: Leeway,
    pub(super) last_poll: Instant,
    pub(super) interval: Duration,
}

impl Scaled {
    fn new(key: &ObjectKey, object: &DynamicObject) -> Option<Self> {
        let triggers = decode_spec::<ScaledObjectSpec>(object, drop).ok()?.triggers;
        let named = triggers.iter().filter_map(|trigger| trigger.route());
        let routes = Vec::from_iter(named.map(|(kind, name)| (kind, key.sibling(name))));
        (!routes.is_empty()).then(|| Self {
            routes,
            leeway: Leeway::of(object).ok(),
            start: Start::of(object),
            polling_interval: polling_interval(object),
            is_falling_back: status::condition(object, "Fallback").is_some_and(|it| it["status"] == "True"),
            last_active_time: object.data["status"]["lastActiveTime"].as_str().map(String::from),
            last_poll: Instant::now(),
        })
    }
}

impl ScaledObjects {
    pub(super) async fn follow(&self, client: &Client, scope: &Scope) -> ! {
        let mut feed = Feed::default();
        Watch::new(client, scaled_object::resource()).optional().feed(&mut feed, scope, |key, object| {
            let scaled = object.and_then(|object| Scaled::new(&key, &object));
            (key, scaled)
        });
        loop {
            let changes = feed.next().await;
            let mut objects = self.0.lock();
            for (key, scaled) in changes {
                let before = objects.remove(&key);
                let Some(mut scaled) = scaled else { continue };
                if let Some(before) =
                    before.filter(|before| before.last_active_time == scaled.last_active_time)
                {
                    scaled.last_poll = before.last_poll;
                }
                objects.insert(key, scaled);
            }
        }
    }

    /// The ScaledObjects of an InterceptorRoute that allow a burst.
    pub(super) fn leeways(&self, route: &ObjectKey) -> Vec<(ObjectKey, Leeway)> {
        let named = (RouteKind::InterceptorRoute, route.clone());
        let objects = self.0.lock();
        let scaling = objects.iter().filter(|(_, scaled)| scaled.routes.contains(&named));
        scaling.filter_map(|(key, scaled)| Some((key.clone(), scaled.leeway.clone()?))).collect()
    }

    pub(super) fn polled(&self) -> Vec<Polled> {
        let objects = self.0.lock();
        let polled =
            objects.iter().filter(|(_, scaled)| !scaled.is_falling_back).filter_map(|(key, scaled)| {
                Some(Polled {
                    leeway: scaled.leeway.clone()?,
                    key: key.clone(),
                    routes: scaled.routes.iter().map(|(_, route)| route.clone()).collect(),
                    last_poll: scaled.last_poll,
                    interval: scaled.polling_interval,
                })
            });
        polled.collect()
    }

    /// What KEDA would start for this route.
    pub(super) fn starts(&self, route: &ObjectKey) -> Vec<Start> {
        let objects = self.0.lock();
        let scaling = objects.values().filter(|scaled| scaled.routes.iter().any(|(_, key)| key == route));
        scaling.filter_map(|scaled| scaled.start.clone()).collect()
    }
}
