use rouse_api::route::RouteKind;
use rouse_proto::demand::{Report, RouteDemand};
use serde_json::json;
use tokio::time::Instant;
use tonic::Code;

use super::*;
use rouse_demand::ledger::{Fleet, Ledger};
use rouse_demand::replicas::burst_demand;

/// Asks for the specs of a route that appears after `route_at`, from a scaler that is warm after `warm_at`.
async fn ask(warm_at: Duration, route_at: Duration) -> (Result<i64, Code>, Duration) {
    let (state, start) = (Arc::new(State::new()), Instant::now());
    let service = Service::new(state.clone(), CancellationToken::new());
    let spec = json!({"scaleTargetRef": {"service": "web", "port": 80}, "targetPendingRequests": 7});
    let object = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
    let route =
        Route::from_object(RouteKind::HttpScaledObject, &serde_json::from_value(object).unwrap()).unwrap();
    let warm = state.warm.clone();
    tokio::spawn(async move {
        sleep(warm_at).await;
        warm.cancel();
    });
    tokio::spawn(async move {
        sleep(route_at).await;
        state.set_route(route.kind, &route.key.clone(), Some(Arc::new(route)), Default::default());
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
    let (seconds, never) = (Duration::from_secs, Duration::from_secs(3_600));
    assert_eq!(ask(seconds(0), seconds(1)).await, (Ok(7), seconds(1)));
    assert_eq!(ask(seconds(4), seconds(4)).await, (Ok(7), seconds(4)));
    assert_eq!(ask(seconds(0), never).await, (Err(Code::Unknown), ROUTE_TIMEOUT));
    assert_eq!(ask(never, never).await, (Err(Code::Unavailable), START_TIMEOUT));
}

#[test]
fn a_burst_goes_by_the_last_moments_and_its_floor_raises_both_metrics() {
    let metrics = json!({"concurrency": {"targetValue": 10}, "requestRate": {"targetValue": 100}});
    let spec = json!({"target": {"service": "web", "port": 80}, "scalingMetric": metrics});
    let object = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
    let route =
        Route::from_object(RouteKind::InterceptorRoute, &serde_json::from_value(object).unwrap()).unwrap();
    // Two seconds at 1,000 requests a second, 20 at a time.
    let (mut ledger, mut now) = (Ledger::default(), Duration::from_secs(600));
    for batch in 0..=10 {
        now += Duration::from_millis(200);
        let (namespace, name) = ("shop".into(), "web".into());
        let demand = RouteDemand {
            namespace,
            name,
            concurrency: 20,
            total: batch * 200,
            window_ms: 60_000,
            ..Default::default()
        };
        ledger.apply(Report { instance: 1, snapshot: false, routes: vec![demand] }, Fleet::Own, now);
    }
    let demand = burst_demand(&route, &ledger, now);
    assert!((7.0..=10.0).contains(&demand), "{demand}");
    let mut spiked = Ledger::default();
    for total in [0, 5_000] {
        let demand = RouteDemand {
            namespace: "shop".into(),
            name: "web".into(),
            total,
            window_ms: 60_000,
            ..Default::default()
        };
        spiked.apply(Report { instance: 1, snapshot: false, routes: vec![demand] }, Fleet::Own, now);
    }
    assert_eq!(burst_demand(&route, &spiked, now), 0.0);
    let values = |floor| {
        Vec::from_iter(
            measure::values(&route, "", floor, &ledger, now).iter().map(|value| value.metric_value),
        )
    };
    assert_eq!([values(0), values(1), values(8)], [[20, 34], [20, 100], [80, 800]]);
}
