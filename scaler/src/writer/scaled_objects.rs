//! The ScaledObjects that name routes, and what each allows us to do to its workload.

use std::collections::HashMap;

use kube::{Client, api::DynamicObject};
use parking_lot::Mutex;
use rouse_api::{
    ObjectKey,
    burst::{Leeway, Start},
    route::{RouteKind, decode_spec},
    scaled_object::{self, ScaledObjectSpec},
};
use rouse_platform::{
    cluster::{Scope, Watch},
    source::Feed,
};

#[derive(Default)]
pub(super) struct ScaledObjects(Mutex<HashMap<ObjectKey, Scaled>>);

struct Scaled {
    routes: Vec<(RouteKind, ObjectKey)>,
    leeway: Option<Leeway>,
    start: Option<Start>,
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
                match scaled {
                    Some(scaled) => objects.insert(key, scaled),
                    None => objects.remove(&key),
                };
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

    /// What KEDA would start for this route.
    pub(super) fn starts(&self, route: &ObjectKey) -> Vec<Start> {
        let objects = self.0.lock();
        let scaling = objects.values().filter(|scaled| scaled.routes.iter().any(|(_, key)| key == route));
        scaling.filter_map(|scaled| scaled.start.clone()).collect()
    }
}
