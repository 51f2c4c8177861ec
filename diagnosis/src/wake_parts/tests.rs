use rouse_api::route::RouteKind;
use serde_json::{Value, from_value, json};

use super::*;

/// The request comes 400 ms after this second.
const REQUEST: i64 = 1_000;

fn at(second: i64) -> String {
    Timestamp::from_second(REQUEST + second).unwrap().to_string()
}

/// Divides a wake whose pod was created, scheduled and running at these seconds.
fn divided(
    [created, scheduled, running]: [i64; 3],
    millis: i64,
    container: Value,
    pulls: &[&str],
) -> WakeParts {
    let route = json!({
        "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"target": {"service": "web", "port": 80}, "scalingMetric": {"concurrency": {"targetValue": 1}}},
    });
    let route = Route::from_object(RouteKind::InterceptorRoute, &from_value(route).unwrap()).unwrap();
    let mut wake = Wake::now("GET".into(), "/".into(), String::new(), [192, 0, 2, 7].into());
    wake.time.0 = Timestamp::from_millisecond(REQUEST * 1_000 + 400).unwrap();
    wake.start_milliseconds = Some(millis);
    let pod = json!({
        "metadata": {"creationTimestamp": at(created)},
        "spec": {"containers": [container]},
        "status": {
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(scheduled)}],
            "containerStatuses": [{"state": {"running": {"startedAt": at(running)}}}],
        },
    });
    let pulls = pulls.iter().map(|text| Event { message: Some((*text).into()), ..Event::default() });
    divide(&route, &wake, &from_value(pod).unwrap(), &pulls.collect::<Vec<_>>()).unwrap()
}

#[test]
fn the_parts_follow_the_pods_timestamps_and_the_kubelets_messages() {
    let pulls = [
        r#"Successfully pulled image "a(b" in 40.1s (1m0.5s including waiting). Image size: 9 bytes."#,
        r#"Successfully pulled image "c" in 500ms (500ms including waiting)"#,
        r#"Container image "d" already present on machine"#,
    ];
    let parts = divided([1, 4, 70], 72_000, json!({}), &pulls);
    assert_eq!(
        describe(&parts),
        "KEDA 0.6s, scheduling 3.0s, pulling the image 61.0s, starting the container 5.0s, getting ready 2.4s. \
         To save most: Keep the image on the nodes, or make it smaller."
    );
}

#[test]
fn clocks_that_disagree_give_no_negative_part_and_the_same_sum() {
    let pull = ["(1h including waiting)"];
    for times in [[-60, -60, -60], [5, 2, 1], [0, 90, 99], [99, 0, 3], [0, 0, 2]] {
        let it = divided(times, 8_000, json!({}), &pull);
        let parts = [
            it.keda_milliseconds,
            it.scheduling_milliseconds,
            it.pulling_milliseconds,
            it.starting_milliseconds,
            it.readiness_milliseconds,
        ];
        assert!(parts.iter().all(|part| *part >= 0) && parts.iter().sum::<i64>() == 8_000, "{it:?}");
    }
}

#[test]
fn the_advice_is_for_the_longest_part() {
    let pull = ["(9s including waiting)"];
    let probe = |probe: Value| json!({ "readinessProbe": probe });
    let cases = [
        ([9, 9, 10], json!({}), &[][..], "--kube-api-qps"),
        ([0, 9, 10], json!({}), &[], "node with room"),
        ([0, 0, 10], json!({}), &pull, "make it smaller"),
        ([0, 0, 10], json!({"imagePullPolicy": "Always"}), &pull, "IfNotPresent"),
        ([0, 0, 10], json!({}), &[], "volumes"),
        ([0, 0, 1], probe(json!({"initialDelaySeconds": 10})), &[], "initialDelaySeconds"),
        ([0, 0, 1], probe(json!({"exec": {}})), &[], "exec probe"),
        ([0, 0, 1], probe(json!({"exec": {}, "periodSeconds": 1})), &[], "app itself"),
        ([0, 0, 1], probe(json!({"initialDelaySeconds": 1})), &[], "app itself"),
    ];
    for (times, container, pulls, expected) in cases {
        let advice = divided(times, 11_000, container, pulls).advice.unwrap();
        assert!(advice.contains(expected), "{advice} lacks {expected}");
    }
    assert_eq!(divided([0, 0, 1], 1_500, json!({}), &[]).advice, None);
}
