use rouse_api::route::{Route, RouteKind};
use rouse_platform::{
    settings::Settings,
    source::{Change, Feed},
};
use serde_json::json;
use tokio::time::Instant;
use tonic::Code;

use super::*;

/// Asks for the specs of a route that appears after `route_at`, from a scaler that is warm after `warm_at`.
async fn ask(warm_at: Duration, route_at: Duration) -> (Result<i64, Code>, Duration) {
    let store = Store::new();
    let start = Instant::now();
    let service = Service { store: store.clone(), shutdown: CancellationToken::new() };
    let spec = json!({"scaleTargetRef": {"service": "web", "port": 80}, "targetPendingRequests": 7});
    let object = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
    let route =
        Route::from_object(RouteKind::HttpScaledObject, &serde_json::from_value(object).unwrap()).unwrap();
    let flags = [("namespace", "keda"), ("service", "admin"), ("port", "9090")]
        .map(|(flag, value)| (format!("scaler-target-admin-{flag}"), value.to_owned()));
    let (config, _) = Settings::new(flags.into(), Default::default()).load().unwrap();
    let mut feed = Feed::default();
    let mut producer = feed.producer();
    tokio::spawn(rouse_demand::follow(store, feed, config, None));
    tokio::spawn(async move {
        sleep(warm_at).await;
        // The first batch lists no interceptor to wait for, so it makes the store warm.
        producer.send(Vec::new()).await;
        sleep(route_at - warm_at).await;
        let change = Change::Route(route.kind, route.key.clone(), Some(Arc::new(route)), Default::default());
        producer.send(vec![change]).await;
    });
    let scaler_metadata = [("httpScaledObject".into(), "web".into())].into();
    let trigger = ScaledObjectRef { name: "web".into(), namespace: "shop".into(), scaler_metadata };
    let result = service.get_metric_spec(Request::new(trigger)).await;
    (
        result.map(|specs| specs.get_ref().metric_specs[0].target_size).map_err(|status| status.code()),
        start.elapsed(),
    )
}

#[tokio::test(start_paused = true)]
async fn get_metric_spec_waits_briefly_for_the_cache_and_for_the_route() {
    let seconds = Duration::from_secs;
    let never = Duration::from_secs(3_600);
    assert_eq!(ask(seconds(0), seconds(1)).await, (Ok(7), seconds(1)));
    assert_eq!(ask(seconds(4), seconds(4)).await, (Ok(7), seconds(4)));
    assert_eq!(ask(seconds(0), never).await, (Err(Code::Unknown), ROUTE_TIMEOUT));
    assert_eq!(ask(never, never).await, (Err(Code::Unavailable), START_TIMEOUT));
}

#[test]
fn the_floor_of_a_burst_raises_both_metrics() {
    let metrics = json!({"concurrency": {"targetValue": 10}, "requestRate": {"targetValue": 100}});
    let spec = json!({"target": {"service": "web", "port": 80}, "scalingMetric": metrics});
    let object = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
    let route =
        Route::from_object(RouteKind::InterceptorRoute, &serde_json::from_value(object).unwrap()).unwrap();

    let values = |floor| {
        Vec::from_iter(
            measure::values(&route, "", floor, 20.0, |_| 33.334).iter().map(|value| value.metric_value),
        )
    };
    assert_eq!([None, Some(1), Some(8)].map(values), [[20, 34], [20, 100], [80, 800]]);
}
