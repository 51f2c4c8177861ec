//! Keeps the HPAs and the front proxy's rules up to date, and reports readiness.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::ConfigMap};
use kube::Client;
use rouse_api::ObjectKey;
use rouse_platform::{
    cluster::{Quota, Scope, Watch},
    source::Feed,
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{
    apiservice::{ApiService, front_proxy},
    autoscalers::Hpa,
};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(30);

enum Event {
    Hpa(ObjectKey, Option<Arc<Hpa>>),
    FrontProxy(Option<Box<ConfigMap>>),
}

pub(crate) async fn run(api: &ApiService, client: &Client, health: &HealthReporter) -> ! {
    let mut feed = Feed::default();
    let serves_apis = api.config.external || api.config.custom;
    if serves_apis {
        // Watching v2 is enough, because the API server converts an HPA from whichever version it was written in.
        let hpas = Watch::of::<HorizontalPodAutoscaler>(client).quota(Quota::others());
        hpas.feed(&mut feed, &api.config.interceptors.scope, |key, hpa| {
            Event::Hpa(key, hpa.and_then(Hpa::of))
        });
        let rules = Watch::of::<ConfigMap>(client).named(front_proxy::CONFIG_MAP);
        let scope = Scope::namespace(front_proxy::NAMESPACE);
        rules.feed(&mut feed, &scope, |_, object| Event::FrontProxy(object));
    }
    let mut upkeep = tokio::time::interval(UPKEEP_INTERVAL);
    loop {
        let is_warm = api.store.is_warm();
        if feed.is_synced() && is_warm {
            api.loaded.cancel();
        }
        let is_ready = api.loaded.is_cancelled() && (!serves_apis || api.front_proxy.is_configured());
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        health.set_service_status("readiness", status).await;
        tokio::select! {
            events = feed.next() => for event in events {
                match event {
                    Event::Hpa(key, hpa) => api.autoscalers.set(key, hpa),
                    Event::FrontProxy(object) => api.front_proxy.configure(object.map(|object| *object)),
                }
            },
            () = api.store.until_warm(), if !is_warm => {}
            _ = upkeep.tick() => {
                api.collectors.stop_idle_polls();
                api.autoscalers.repeat_warnings();
            }
        }
    }
}
